"""The `table` input and output."""
