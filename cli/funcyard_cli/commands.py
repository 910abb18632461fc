"""The commands that need no cluster."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

Paths = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[PATH]...",
        show_default=False,
        help="App folders or manifests. By default, this folder.",
    ),
]
