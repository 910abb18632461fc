import os
import subprocess
import sys
from pathlib import Path

import pytest

from funcyard_cli import log_lines, reference
from funcyard_cli.output import table
from tests.support.local import funcyard

SLOW = {"aiohttp", "asyncio", "kubernetes", "msgspec", "pydantic", "rich", "watchfiles", "yaml"}


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "funcyard_cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & SLOW
    assert "dashboard" in result.stdout


def test_the_reference_is_current():
    page = Path(__file__).parents[2] / "docs/cli.md"
    assert page.read_text() == reference.markdown(), (
        "python -m funcyard_cli.reference > docs/cli.md"
    )


def test_a_shell_can_complete_commands():
    words = {"_FUNCYARD_COMPLETE": "complete_bash", "COMP_WORDS": "funcyard sta", "COMP_CWORD": "1"}
    assert funcyard(env=os.environ | words).stdout.split() == ["start", "status"]


def test_a_failure_is_one_line_and_exit_code_1(tmp_path):
    result = funcyard("start", tmp_path / "absent")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ")
    assert result.stderr.count("\n") == 1


def test_bad_usage_is_exit_code_2():
    assert funcyard("status", "-o", "xml").returncode == 2


def test_a_log_line_shows_where_it_comes_from():
    line = (
        '{"time": "2030-01-01T00:00:01.250Z", "level": "Warning", "message": "one\\ntwo", '
        '"instance": "a-1", "function": "hello", "invocationId": "0000-00000000002a"}'
    )
    shown = log_lines.render(log_lines.parse(line))
    assert shown.endswith(":01.250 warn  a-1 hello 0000002a  one\n    two")


@pytest.mark.parametrize("line", ["plain", '{"message": 1}', "[1]", "[" * 100_000], ids=range(4))
def test_other_output_is_kept_as_it_is(line):
    assert log_lines.parse(line + "\n") == {"message": line}


def test_users_text_cannot_drive_the_terminal():
    hostile = "a\x1b[2J\x9b\rb\ud800"
    for shown in (log_lines.render({"message": hostile, "function": hostile}), table([[hostile]])):
        assert shown.isprintable()
        assert r"a\x1b[2J" in shown
