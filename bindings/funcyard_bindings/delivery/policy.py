"""What becomes of an event."""

MAX_ATTEMPTS = 5
