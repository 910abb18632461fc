import math
import random
from datetime import UTC, datetime

import pytest
from croniter import croniter

from funcyard_core.config import Settings
from funcyard_core.errors import AppConfigError
from funcyard_core.schedule import parse_schedule


def ticks(text, start, count, **settings):
    schedule = parse_schedule(text, Settings(settings))
    time_s, found = datetime.fromisoformat(start).timestamp(), []
    for _ in range(count):
        time_s = schedule.next_after(time_s)
        found.append(datetime.fromtimestamp(time_s, schedule.zone))
    return found


# From Friday 1 January 2027, 00:00:00 UTC.
NEXT = {
    "*/20 * * * * *": ["01-01 00:00:20", "01-01 00:00:40", "01-01 00:01:00"],
    "30 9 * * *": ["01-01 09:30:00", "01-02 09:30:00"],
    " 0  0\t20/3 * * * ": ["01-01 20:00:00", "01-01 23:00:00"],
    "0 0 22-2 * * *": ["01-01 02:00:00", "01-01 03:00:00"],
    "0 0 1-10/4,23 * * *": ["01-01 01:00:00", "01-01 05:00:00", "01-01 09:00:00", "01-01 23:00:00"],
    "0 0 0 13 * Fri": ["08-13 00:00:00"],
    "0 0 0 * * 0": ["01-03 00:00:00"],
    "0 0 0 1 FEBRUARY,de mon-we": ["02-01 00:00:00", "12-01 00:00:00"],
    "0 0 0 31 * *": ["01-31 00:00:00", "03-31 00:00:00"],
    "00:00:45": ["01-01 00:00:45", "01-01 00:01:30"],
    "2": ["01-03 00:00:00"],
    "1.12:00:00": ["01-02 12:00:00"],
}


@pytest.mark.parametrize("text", NEXT)
def test_next_ticks(text):
    found = ticks(text, "2027-01-01T00:00Z", len(NEXT[text]))
    assert [f"{tick:%m-%d %T}" for tick in found] == NEXT[text]


def test_a_day_that_never_comes_parks_the_timer_and_a_rare_one_does_not():
    assert parse_schedule("0 0 0 31 2 *", Settings({})).next_after(0) == math.inf
    assert ticks("0 0 0 29 2 Mon", "2017-01-01T00:00Z", 1)[0].year == 2044


BACK, FORWARD = "2027-11-07T00:45-04:00", "2027-03-14T01:15-05:00"
CLOCK_CHANGES = {
    "a fixed time fires once in a repeated hour": ("0 30 1,3 * * *", BACK, "01:30EDT 03:30EST"),
    "also if asked in its second round": ("0 30 1,3 * * *", "2027-11-07T01:10-05:00", "03:30EST"),
    "a step goes on through it": (
        "0 */30 * * * *",
        BACK,
        "01:00EDT 01:30EDT 01:00EST 01:30EST 02:00EST",
    ),
    "a skipped time fires an hour on": ("0 30 2,5 * * *", FORWARD, "03:30EDT 05:30EDT 02:30EDT"),
    "and only once": ("0 30 2,3 * * *", FORWARD, "03:30EDT 02:30EDT"),
    "a step passes over it": ("0 */30 * * * *", FORWARD, "01:30EST 03:00EDT 03:30EDT 04:00EDT"),
    "an interval ignores the clocks": ("01:00:00", FORWARD, "03:15EDT"),
}


@pytest.mark.parametrize("text, start, expected", CLOCK_CHANGES.values(), ids=list(CLOCK_CHANGES))
def test_daylight_saving(text, start, expected):
    found = ticks(text, start, len(expected.split()), TZ="America/New_York")
    assert " ".join(f"{tick:%H:%M%Z}" for tick in found) == expected


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Tokyo Standard Time", " asia/tokyo", ":Japan"])
def test_time_zone_names(zone):
    [tick] = ticks("%When%", "2027-01-01T00:00Z", 1, WHEN="0 0 12 * * *", WEBSITE_TIME_ZONE=zone)
    assert tick.astimezone(UTC).hour == 3


ERRORS = {
    "": "no schedule",
    "* * * *": "six fields",
    "0 0 0 * * 7": "bad weekday. Use 0 to 6",
    "0 0 0 ? * *": "bad day",
    "0 0 0 L * *": "bad day",
    "0 0 0 * * 1#2": "bad weekday",
    "60 * * * * *": "bad second",
    "0 1,,2 * * * *": "bad minute",
    "0 0 ² * * *": "bad hour",
    "00:00:00": "from one second",
    "a:b": "duration",
    "%Missing%": "'Missing' is not set",
    "1," * 600 + "1 * * * *": "longer than",
}


@pytest.mark.parametrize("text", ERRORS, ids=lambda text: text[:20])
def test_a_bad_schedule_names_its_fault(text):
    with pytest.raises(AppConfigError, match=ERRORS[text]):
        parse_schedule(text, Settings({}))


@pytest.mark.parametrize("zone", ["Mars/Olympus", "../../etc/passwd"])
def test_an_unknown_time_zone_is_refused(zone):
    with pytest.raises(AppConfigError, match="TZ is not a time zone"):
        parse_schedule("0 0 0 * * *", Settings({"TZ": zone}))


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Antarctica/Troll"])
def test_every_tick_of_a_range_is_found_while_the_clocks_go_back(zone):
    schedule = parse_schedule("0 10-12,40 * * * *", Settings({"TZ": zone}))

    def local(time_s):
        return datetime.fromtimestamp(time_s, schedule.zone)

    start_s = 1_798_761_600
    change_s = next(s for s in range(start_s, start_s + 366 * 86_400, 1800) if local(s).fold)
    minutes = range(change_s - 3 * 3600, change_s + 4 * 3600, 60)
    expected = [s for s in minutes if local(s).minute in (10, 11, 12, 40)]
    for time_s in minutes[:-60]:
        assert schedule.next_after(time_s) == next(s for s in expected if s > time_s)


def test_it_agrees_with_croniter_where_cron_and_ncrontab_agree():
    chance = random.Random(0)

    def field(low, high):
        first, last = sorted(chance.sample(range(low, high + 1), 2))
        return chance.choice(["*", f"{first}", f"{first},{last}", f"{first}-{last}/2", "*/3"])

    for _ in range(200):
        ranges = [(0, 59), (0, 59), (0, 23), (1, 28), (1, 12), (0, 6)]
        text, start_s = " ".join(field(*each) for each in ranges), chance.randrange(2_000_000_000)
        other = croniter(text, start_s, day_or=False, second_at_beginning=True)
        assert parse_schedule(text, Settings({})).next_after(start_s) == other.get_next(), text
