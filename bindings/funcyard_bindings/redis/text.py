"""Bytes that are not UTF-8, where Azure's extension gives a function text with U+FFFD for them."""

import functools
from typing import Any

import msgspec

from funcyard_bindings.delivery.running import log


def original_bytes(source: str, original: Any) -> dict[str, Any]:
    """The metadata that carries the original bytes beside such a text."""
    _warn_once(source)
    return {"Base64": msgspec.to_builtins(original)}


@functools.cache
def _warn_once(source: str) -> None:
    log.warning(
        "%s holds bytes that are not UTF-8. As on Azure, the function gets U+FFFD in their place. "
        "The bytes are in the trigger's metadata, as Base64.",
        source,
    )
