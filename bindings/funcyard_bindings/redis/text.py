"""Where Azure's extension gives a function text, in which bytes that are not UTF-8 are U+FFFD."""

import functools
from typing import Any

import msgspec

from funcyard_bindings.delivery.running import log


def original_bytes(source: str, original: Any) -> dict[str, Any]:
    """Metadata that carries what such text has lost."""
    _warn_once(source)
    return {"Base64": msgspec.to_builtins(original)}


@functools.cache
def _warn_once(source: str) -> None:
    log.warning(
        "%s holds bytes that are not UTF-8. As on Azure, the function gets U+FFFD in their place. "
        "The bytes are in the trigger's metadata, as Base64.",
        source,
    )
