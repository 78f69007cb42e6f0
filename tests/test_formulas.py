"""The page of formulas names functions that exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ROWS = re.findall(r"\| (`\w+/.+`) \| (`.+`) \|$", (ROOT / "docs/formulas.md").read_text(), re.M)


@pytest.mark.parametrize(("files", "functions"), ROWS)
def test_listed_functions_exist_in_listed_files(files, functions):
    paths = [ROOT / "streamgen" / name for name in re.findall("`(.+?)`", files)]
    source = "".join(path.read_text() for path in paths)
    assert all(f"def {name}(" in source for name in re.findall("`(.+?)`", functions))
