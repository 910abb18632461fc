"""What the route constraint `datetime` takes: .NET's DateTime.TryParse, in the invariant culture.

That is a date, a time or both. A date is two or three numbers, one of which may be a month's name.
"""

import re
from datetime import date
from itertools import permutations

_MAX_CHARS = 100
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_MONTH, _WEEKDAY = (
    {form: number for number, name in enumerate(names.split(), 1) for form in (name, name[:3])}
    for names in (_MONTHS, _WEEKDAYS)
)
_TIME = re.compile(
    r"(?<![\w:])(?P<hour>\d\d?)"
    r"(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:[.,]\d+)?)?|(?= *[ap]m))"
    r" *(?P<half>[ap]m)? *(?:z|gmt|[-+](?:0?\d|1[0-4])(?::?[0-5]\d)?)?(?![\w:])",
    re.ASCII,
)
_ISO_DATE = re.compile(r"^( *\d{4}-\d\d?-\d\d?)t(?=\d\d:\d\d)")
_DATE = re.compile(r"[ ,]*(?:[a-z\d]+(?:(?: *[-/.] *|[ ,]+)[a-z\d]+)*[ ,.]*)?", re.ASCII)
_WORD = re.compile(r"[a-z]+|\d+")


def is_datetime(text: str) -> bool:
    if len(text) > _MAX_CHARS:
        return False
    text = _ISO_DATE.sub(r"\1 ", text.lower())
    if time := _TIME.search(text):
        last_hour = 12 if time["half"] == "am" else 23
        if int(time["hour"]) > last_hour:
            return False
        if int(time["minute"] or 0) > 59 or int(time["second"] or 0) > 59:
            return False
        text = f"{text[: time.start()]} {text[time.end() :]}"
    else:
        text = re.sub(r"(?<=\d) *(?:z|gmt)$", "", text)
    if not _DATE.fullmatch(text):
        return False
    if not (words := _WORD.findall(text)):
        return time is not None
    weekdays = {_WEEKDAY[word] for word in words if word in _WEEKDAY}
    day = _read_date([word for word in words if word not in _WEEKDAY], timed=time is not None)
    return day is not None and weekdays <= {day.isoweekday()}


def _read_date(words: list[str], *, timed: bool) -> date | None:
    if not 2 <= len(words) <= 3:
        return None
    for order in _orders(words):
        if timed and "d" not in order:
            continue
        parts = dict(zip(order, words, strict=True))
        month, day, year = parts["m"], parts.get("d", "1"), parts.get("y", str(date.today().year))
        if len(day) > 2 or (len(month) > 2 and month not in _MONTH):
            continue
        try:
            century = 2000 if len(year) <= 2 else 0
            return date(century + int(year), _MONTH.get(month) or int(month), int(day))
        except (ValueError, OverflowError):
            continue
    return None


def _orders(words: list[str]) -> list[str]:
    """The orders in which these words may be year, month and day, the likeliest first."""
    named = any(word in _MONTH for word in words)
    long_year = any(word.isdecimal() and len(word) > 2 for word in words)
    if len(words) == 2:
        return ["ym", "my"] if long_year else ["md", "dm", "ym"] if named else ["md"]
    if named:
        return ["".join(order) for order in permutations("dmy")]
    return ["mdy", "ymd", "myd"] if long_year else ["mdy"]
