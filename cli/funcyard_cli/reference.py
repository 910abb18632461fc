"""Writes docs/cli.md: `python -m funcyard_cli.reference > docs/cli.md`."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer

from funcyard_cli.__main__ import app

_PREFACE = """\
# The funcyard command

This page is generated from the command by `python -m funcyard_cli.reference > docs/cli.md`.

Results go to standard output, and progress and errors to standard error. The exit code is 0 for
success, 1 for a failure, 2 for a command line that is not valid, and 130 after Ctrl-C. `start`
and `dashboard` end with 0 on Ctrl-C. Colour needs a terminal, and `NO_COLOR` turns it off.
"""


def _sections(command: Any, name: str, parent: typer.Context | None) -> Iterator[str]:
    context = typer.Context(command, info_name=name, parent=parent)
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    yield f"## {context.command_path}\n\n```\n{usage}\n```\n\n{inspect.cleandoc(command.help)}\n"
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    rows = [(f"`{form}`", " ".join(text.split())) for form, text in records]
    if rows:
        lines = ("|".join(cell.replace("|", "\\|") for cell in row) for row in rows)
        yield "|Argument or option|Meaning|\n|-|-|\n" + "".join(f"|{line}|\n" for line in lines)
    for child_name, child in getattr(command, "commands", {}).items():
        yield from _sections(child, child_name, context)


def markdown() -> str:
    return "\n".join([_PREFACE, *_sections(typer.main.get_command(app), "funcyard", None)])


if __name__ == "__main__":
    print(markdown(), end="")
