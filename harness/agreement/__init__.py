"""Is it right? Judging outcomes, naming their faults, and finding small failing inputs."""
