"""The losses. Importing one loads its own framework and nothing else."""
