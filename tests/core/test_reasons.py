import re
from pathlib import Path

import msgspec

from funcyard_controller.reports import bounded_report
from funcyard_core.reasons import INTERNAL, Reason
from funcyard_core.resources import Condition
from funcyard_core.wire.control import HostReport

PAGE = Path(__file__).parents[2] / "docs" / "troubleshooting.md"
SHOWN = set(Reason) - INTERNAL


def documented():
    """The words in the first column of every table whose first column is Reason."""
    tables = re.findall(r"^\|Reason\|.*\n((?:\|.*\n)+)", PAGE.read_text(), re.MULTILINE)
    cells = (row.split("|")[1] for table in tables for row in table.splitlines())
    return {word for cell in cells for word in re.findall(r"`([^`]+)`", cell)}


def test_troubleshooting_explains_every_reason_that_users_see():
    assert SHOWN - documented() == set()


def test_troubleshooting_explains_no_reason_that_users_cannot_see():
    assert documented() - SHOWN == set()


def test_a_reason_is_written_as_its_plain_value():
    report = HostReport(phase="failed", reason=Reason.BAD_PACKAGE)
    stored = Condition(type="Ready", status="False", reason=report.reason, last_transition_time="")
    assert b'"reason":"BadPackage"' in msgspec.json.encode(report)
    assert '"reason":"BadPackage"' in stored.model_dump_json()


def test_a_reason_from_another_version_passes():
    report = msgspec.json.decode(
        msgspec.json.encode(HostReport(phase="failed", reason="NewInTheNextRelease")),
        type=HostReport,
    )
    reason = bounded_report(report).reason
    stored = Condition(type="Ready", status="False", reason=reason, last_transition_time="")
    assert stored.reason == "NewInTheNextRelease"
