"""A URL's escapes and its query, as ASP.NET Core reads them."""

import re
from urllib.parse import unquote

_ESCAPES = re.compile(r"(?:%[0-9A-Fa-f]{2})+")


def percent_decode(text: str) -> str:
    """An escape that is no part of a UTF-8 character, such as Latin-1's `%E9`, stays as it is."""
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return _ESCAPES.sub(_decode_what_is_utf8, text)


def _decode_what_is_utf8(escapes: re.Match[str]) -> str:
    text, parts, start = escapes[0], [], 0
    for char in unquote(text, errors="surrogateescape"):
        end = start + 3 * len(char.encode(errors="surrogateescape"))
        parts.append(text[start:end] if "\udc80" <= char <= "\udcff" else char)
        start = end
    return "".join(parts)


def parse_query(text: str, *, last_wins: bool = False) -> dict[str, str]:
    """Keys ignore case and take their last spelling. Repeats are joined, but for empty ones.

    Binding data takes only the last of a key's values, which `last_wins` gives.
    """
    repeats: dict[str, list[str]] = {}
    spellings: dict[str, str] = {}
    encoded = "%" in text or "+" in text
    for pair in text.split("&"):
        name, _, value = pair.partition("=")
        if not name:
            continue
        if encoded:
            name = percent_decode(name.replace("+", " "))
            value = percent_decode(value.replace("+", " "))
        values = repeats.setdefault(key := name.lower(), [])
        spellings[key] = name
        if last_wins:
            values.clear()
        if value:
            values.append(value)
    return {spellings[key]: ",".join(values) for key, values in repeats.items()}
