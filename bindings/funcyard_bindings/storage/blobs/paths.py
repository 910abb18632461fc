"""Reading a blob binding's path as a container and a name."""

from urllib.parse import unquote, urlsplit

from funcyard_bindings.storage.queue_client import checked_name
from funcyard_core.errors import AppConfigError

MAX_NAME_LENGTH = 1024


def split_path(path: str) -> tuple[str, str]:
    container, _, name = path.partition("/")
    if container not in ("$root", "$web", "$logs"):
        checked_name(container, "container")
    return container, name


def blob_prefix(path: str, account_url: str) -> tuple[str, str]:
    """The container and the rest of a path, which may also be a URL, as Event Grid gives it."""
    if path.lower().startswith(("http://", "https://")):
        path = path_in_url(path, account_url)
    container, name = split_path(path)
    return container, name.lstrip("/")


def blob_path(path: str, account_url: str) -> tuple[str, str]:
    """As `blob_prefix`, for a path that must name one blob."""
    container, name = blob_prefix(path, account_url)
    if not name:
        raise AppConfigError("A blob binding's path must be a container, a slash and a name.")
    if name.endswith(("/", ".")) or "\\" in name or len(name) > MAX_NAME_LENGTH:
        raise AppConfigError(
            f"{name[:100]!r} cannot name a blob. A name has up to {MAX_NAME_LENGTH} characters, "
            "has no backslash, and does not end with a slash or a dot."
        )
    return container, name


def path_in_url(url: str, account_url: str) -> str:
    """A blob URL's `container/name`. As on Azure, the URL's host is ignored."""
    path = unquote(urlsplit(url).path)
    # An emulator has its account's name at the start of the path.
    return path.removeprefix(urlsplit(account_url).path + "/").removeprefix("/")
