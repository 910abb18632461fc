"""Errors whose text is for users: it names cause and remedy, and never a setting's value."""


class AppConfigError(Exception):
    """The app, or one function of it, cannot run as it is written or configured."""


class SourceUnavailable(Exception):
    """A queue, broker or storage account could not be reached, or refused."""
