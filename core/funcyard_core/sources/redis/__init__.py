"""Redis lists, streams, pub/sub and commands."""
