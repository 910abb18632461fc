"""Who may call what."""

from funcyard_core import keys as names


def presented_key(headers: dict[str, str], query: dict[str, str]) -> str:
    """A wrong header is not rescued by a right `code`."""
    if (key := headers.get("x-functions-key")) is not None:
        return key
    return next((value for name, value in query.items() if name.lower() == "code"), "")


def accepted_keys(keys: dict[str, str], level: str, function: str = "") -> frozenset[str] | None:
    """None means that no key is needed.

    Looking a key up in the set shows nothing by its timing: the hash has a secret seed.
    """
    if level == "anonymous":
        return None
    accepted = {keys.get(names.MASTER, "")}
    if level == "function":
        accepted.update(names.named(keys, names.HOST_PREFIX).values())
        accepted.update(names.named(keys, names.function_prefix(function)).values())
    elif level == "system":
        accepted.update(names.named(keys, names.SYSTEM_PREFIX).values())
    return frozenset(accepted - {""})
