"""Dependencies between packages point one way."""

import ast
import graphlib
import importlib.util
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for directory in ("streamgen", "consumers")
    for path in ROOT.glob(f"{directory}/**/*.py")
}
#: For each package, the other packages under consumers/ that it may import.
ALLOWED_CONSUMER_IMPORTS = {
    "streamgen": set(),
    "consumers.io": set(),
    "consumers.pipeline": {"io"},
    "consumers.evaluation": {"io", "pipeline"},
    "consumers.runtime": {"io", "pipeline"},
    "consumers.kafka": {"io", "pipeline", "runtime"},
    "consumers.spamd": {"io", "pipeline", "runtime"},
    "consumers.demo": {"io", "pipeline", "runtime", "kafka"},
}


def iter_imports(path):
    """Yield the absolute name of each module that the file at `path` imports."""
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else module


IMPORTS = {name: set(iter_imports(path)) for name, path in MODULES.items()}


def is_within(module, *packages):
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def find_imports(package, within):
    """Return the modules under `within` that `package` imports from outside itself."""
    modules = [name for name in MODULES if is_within(name, package)]
    assert modules, package
    return {
        imported
        for name in modules
        for imported in IMPORTS[name]
        if is_within(imported, within) and not is_within(imported, package)
    }


def test_import_graph_has_no_cycle():
    graph = {name: MODULES.keys() & imported for name, imported in IMPORTS.items()}
    # These imports are lazy: every estimator class, and the return type of `load`.
    graph["streamgen.core.registry"].clear()
    graph["streamgen.persistence.model_file"].remove("streamgen.core.estimator")
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


@pytest.mark.parametrize(("package", "allowed"), ALLOWED_CONSUMER_IMPORTS.items())
def test_package_imports_only_earlier_stages(package, allowed):
    imported = {name.split(".")[1] for name in find_imports(package, "consumers")}
    assert imported - {"terminal"} <= allowed
    assert not find_imports(package, "streamgen.consumers")


def test_kafka_client_imports_nothing_else_from_kafka_package():
    assert not find_imports("consumers.kafka.client", "consumers.kafka")


@pytest.mark.parametrize(
    ("library", "package"), [("numba", "streamgen.jit"), ("kafka", "consumers.kafka")]
)
def test_library_is_imported_by_one_package(library, package):
    importers = [name for name in MODULES if any(is_within(m, library) for m in IMPORTS[name])]
    assert importers
    assert [name for name in importers if not is_within(name, package)] == []


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("streamgen.mail", ["streamgen.jit"]),
        ("streamgen.text", ["streamgen.jit", "streamgen.core", "streamgen.persistence"]),
    ],
)
def test_text_processing_does_not_import_estimators(package, allowed):
    imported = find_imports(package, "streamgen")
    assert [name for name in imported if not is_within(name, *allowed)] == []


def test_pyproject_lists_every_package():
    packages = {name for name, path in MODULES.items() if path.name == "__init__.py"}
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert {name.replace("streamgen.consumers", "consumers") for name in listed} == packages
