"""The .NET apps of tests/dotnet/apps, as `dotnet publish` leaves them.

DOTNET_TEST_APPS may name a folder that has each of them built already. Otherwise they are built
here, which needs the .NET SDK and NuGet. `.ci/dotnet` prints the environment for either.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[1] / "dotnet/apps"
# So that one runtime serves every app, whatever older one it was built for.
ROLL_FORWARD = {"DOTNET_ROLL_FORWARD": "Major"}


def skip_unless_wanted(config):
    """In CI a missing runtime fails the tests, unless `.ci/dotnet` found that there can be none."""
    if reason := os.environ.get("DOTNET_TESTS_NOT_RUN"):
        pytest.skip(f"The .NET tests were NOT run: {reason}")
    named = os.environ.get("DOTNET_TEST_APPS") or "dotnet" in config.getoption("markexpr")
    if not named and not os.environ.get("CI"):
        pytest.skip("needs .NET: run with -m dotnet, or CI=1")


def published(name, folder):
    """Puts the built app in a new folder, and returns that."""
    assert shutil.which("dotnet"), "There is no `dotnet` on the PATH. See .ci/dotnet."
    if built := os.environ.get("DOTNET_TEST_APPS"):
        return shutil.copytree(Path(built, name), folder)
    project = shutil.copytree(SOURCES / name, folder.with_name(f"{folder.name}-project"))
    subprocess.run(["dotnet", "publish", "-c", "Release", "-o", folder], cwd=project, check=True)
    return folder
