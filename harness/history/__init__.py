"""History over commits: the asv suite, and the report on what it has recorded."""
