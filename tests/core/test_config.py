"""Durations and `%settings%`, as Azure reads them."""

import pytest

from funcyard_core.config import Settings, integer, timespan_s
from funcyard_core.errors import AppConfigError

DAY_S = 86_400
# What TimeSpan.Parse gives in .NET 10, and whether that is a surprise.
DURATIONS = {
    "23:59:59": (DAY_S - 1, False),
    "10:30": (37_800, False),
    " 000:005:000 ": (300, False),
    "00:00:01.5": (1.5, False),
    "0:0:.5": (0.5, False),
    "0": (0, False),
    "1.00:00:00": (DAY_S, False),
    "1:00:00:00": (DAY_S, False),
    "1.2:03": (93_780, False),
    "1:02:03:04.5": (93_784.5, False),
    "24:00:00": (24 * DAY_S, True),
    "48:12:30": (4_192_200, True),
    "100:00:00": (100 * DAY_S, True),
    "5": (5 * DAY_S, True),
}
REFUSED = "48:30:00 24:00 00:90:00 00:00:60 1.24:00:00 1.5 24:00:00.5 00:00:01. +00:00:01 1.2:03.5"


@pytest.mark.parametrize("text", DURATIONS)
def test_a_duration_is_read_as_dotnet_does_with_a_warning_where_that_surprises(text, caplog):
    assert (timespan_s(text, f"The test's {text}"), bool(caplog.messages)) == DURATIONS[text]


@pytest.mark.parametrize("text", REFUSED.split())
def test_what_dotnet_refuses_is_refused(text):
    with pytest.raises(AppConfigError, match="up to 23:59:59"):
        timespan_s(text, "It")


def test_settings_cannot_be_repeated_into_a_huge_text():
    with pytest.raises(AppConfigError, match="more than 64 KiB"):
        Settings({"A": "a" * 1000}).resolve("%A%" * 100)


def test_the_escapes_of_a_pasted_signature_are_not_quoted_as_a_name():
    with pytest.raises(AppConfigError, match="between two % signs") as caught:
        Settings({}).resolve("https://shop.test/in?sig=abc%2Bdef%3D")
    assert "2Bdef" not in str(caught.value)


def test_a_whole_number_may_be_written_with_a_point():
    assert integer(20.0, "It", 1) == 20
    with pytest.raises(AppConfigError, match="whole number"):
        integer(20.5, "It", 1)
