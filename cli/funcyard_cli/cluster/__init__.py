"""The commands that work on a cluster, and their way to it."""
