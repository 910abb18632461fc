"""How a command fails."""


class CommandError(Exception):
    """Shown as `error: TEXT` on standard error, with exit code 1. It names cause and remedy."""
