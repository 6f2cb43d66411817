"""Raw tables: reading files and cells, and turning columns into a network's inputs."""
