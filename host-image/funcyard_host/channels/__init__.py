"""The ways in which the host talks to a language worker."""
