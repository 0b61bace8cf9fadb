"""Runs many cells: here or on a cluster, with a journal to resume from."""
