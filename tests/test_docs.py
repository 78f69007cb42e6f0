"""The code in the manual and in examples/ runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
ENVIRONMENT = os.environ | {
    "MPLBACKEND": "Agg",
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


def extract_code_blocks(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def run_command(command, working_directory):
    result = subprocess.run(
        command, cwd=working_directory, env=ENVIRONMENT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "language"),
    [
        (page, language)
        for page in PAGES
        for language in ("python", "bash")
        if extract_code_blocks(page, language)
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_page_code_runs(page, language, tmp_path):
    """Blocks marked `sh` need a cluster or a user's own files, and are not run."""
    shell = [sys.executable, "-c"] if language == "python" else ["bash", "-euo", "pipefail", "-c"]
    run_command([*shell, extract_code_blocks(page, language)], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in list_anchors(path), f"{target}#{anchor}"


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example_prints_output_or_saves_plot(example, tmp_path):
    assert run_command([sys.executable, example], tmp_path) or list(tmp_path.glob("*.png"))
