"""The source files whose changes invalidate a cached kernel."""

import ast
import importlib.util
from pathlib import Path

import pytest

import streamgen
from streamgen.jit.dependencies import find_dependencies

LIBRARY_DIRECTORY = Path(streamgen.__file__).parent
INDEX_PATHS = {LIBRARY_DIRECTORY / "__init__.py", LIBRARY_DIRECTORY / "core" / "registry.py"}


def find_dependency_paths(path):
    return set(map(Path, find_dependencies(str(path))))


def iter_imported_paths(path):
    """Yield the library files that `path` imports, according to Python's parser."""
    package = ".".join(path.relative_to(LIBRARY_DIRECTORY.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_bytes())):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [module, *(f"{module}.{alias.name}" for alias in node.names)]
        for name in names:
            stem = LIBRARY_DIRECTORY.parent.joinpath(*name.split("."))
            if stem.is_relative_to(LIBRARY_DIRECTORY):
                yield from filter(Path.is_file, [stem.with_suffix(".py"), stem / "__init__.py"])


def test_dependencies_include_every_library_import():
    for path in set(LIBRARY_DIRECTORY.rglob("*.py")) - INDEX_PATHS:
        assert set(iter_imported_paths(path)) <= find_dependency_paths(path), path


def test_gda_depends_on_core_constants_but_not_on_other_estimators():
    paths = find_dependency_paths(LIBRARY_DIRECTORY / "gaussian" / "gda.py")
    assert LIBRARY_DIRECTORY / "core" / "validation.py" in paths
    packages = {path.parent.name for path in paths}
    assert packages == {"streamgen", "core", "gaussian", "jit", "persistence"}


@pytest.mark.parametrize(
    "statement",
    [
        "from .limits import LIMIT",
        "from .limits import *",
        "from ..package.limits import LIMIT as MAXIMUM",
        "from . import other, limits",
        "from . import other as alias, \\\n    limits",
        "from . import (\n    other,  # see (1)\n    limits,\n)",
        "lazy from . import limits",
        "try:\n    from .limits import LIMIT\nexcept ImportError:\n    pass",
        "import math, limits",
    ],
)
def test_import_statement_adds_dependency(tmp_path, statement):
    (package := tmp_path / "package").mkdir()
    for name in ("__init__", "limits", "other", "unused"):
        (package / f"{name}.py").touch()
    (package / "kernels.py").write_text(statement + "\n")
    paths = find_dependency_paths(package / "kernels.py")
    assert package / "limits.py" in paths
    assert package / "unused.py" not in paths
