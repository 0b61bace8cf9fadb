"""Subprocesses that run the code under test, so that it cannot take the harness down."""
