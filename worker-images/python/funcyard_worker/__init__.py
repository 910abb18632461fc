"""The Python language worker."""
