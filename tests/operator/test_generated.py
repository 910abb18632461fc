from pathlib import Path

import pytest

from funcyard_operator.generate import COMMAND, generated_files

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", generated_files())
def test_committed_files_match_the_models(path):
    assert (ROOT / path).read_text(encoding="utf-8") == generated_files()[path], f"Run {COMMAND}"
