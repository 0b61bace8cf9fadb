"""What users could take instead, adapted with as little work as possible to the same loss."""
