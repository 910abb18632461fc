"""Set-Cookie as Azure sends it: parsed by Python's rules, then written out one cookie a header."""

import re
from datetime import datetime, timezone
from email.utils import format_datetime, parsedate_to_datetime
from http.cookies import CookieError, Morsel, SimpleCookie

from funcyard_worker import logs

# Attributes that Python's parser refuses, or takes for another cookie.
_NEWER_ATTRIBUTES = re.compile(r";\s*(partitioned|priority=\w+)\s*(?=;|$)", re.IGNORECASE)


def split(header: str) -> list[str]:
    cookies = SimpleCookie()
    try:
        cookies.load(_NEWER_ATTRIBUTES.sub("", header))
    except CookieError:
        cookies.clear()
    if header and not cookies:
        name = header.partition("=")[0][:64] if "=" in header else ""
        logs.emit(
            logs.WARNING,
            f"The cookie {name!r} is malformed and, as on Azure, was not sent. "
            "Encode its value and check its attributes.",
        )
    newer = _NEWER_ATTRIBUTES.findall(header)
    return ["; ".join(_parts(cookie) + newer) for cookie in cookies.values()]


def _parts(cookie: "Morsel[str]") -> list[str]:
    parts = [f"{cookie.key}={cookie.coded_value}"]
    if cookie["expires"]:
        parts.append(f"expires={_date(cookie.key, cookie['expires'])}")
    parts += [f"{name}={cookie[name]}" for name in ("max-age", "domain", "path") if cookie[name]]
    if cookie["secure"]:
        parts.append("secure")
    if cookie["samesite"]:
        parts.append(f"samesite={cookie['samesite'].lower()}")
    if cookie["httponly"]:
        parts.append("httponly")
    return parts


def _date(name: str, text: str) -> str:
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        try:
            moment = parse(text.replace("Z", "+00:00"))
        except ValueError:
            continue
        moment = moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
        return format_datetime(moment.astimezone(timezone.utc), usegmt=True)
    if any(character.isdigit() for character in text):
        return text  # Azure reads many more forms of date; the browser may too
    raise ValueError(f"The Expires of cookie {name!r} is {text!r}, which is not a date.")
