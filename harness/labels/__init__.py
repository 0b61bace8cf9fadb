"""Counts the classes in users' tables, arrays, folders and masks."""
