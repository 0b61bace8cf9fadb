"""The regression gate: a paired experiment between two revisions."""
