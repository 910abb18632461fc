"""The `funcyard` command."""
