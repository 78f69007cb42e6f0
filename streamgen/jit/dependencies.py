"""The source files that a kernel depends on, and their digest.

numba compiles a kernel's callees and global constants into its machine code, but checks only the
kernel's own file before it uses the cache. A constant does not record the module that defined it,
so the dependencies are found from the import statements in the source, transitively.
"""

import functools
import hashlib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

_LIBRARY_DIRECTORY = os.path.dirname(os.path.dirname(__file__))
_LIBRARY_NAME = __name__.partition(".")[0]
# Every kernel depends on how it is compiled.
_COMPILER_PATH = os.path.join(_LIBRARY_DIRECTORY, "jit", "__init__.py")
# These import every estimator class, lazily, and define no value that a kernel can use. If their
# imports were followed, a change to one estimator would recompile all of them.
_INDEX_PATHS = {
    os.path.join(_LIBRARY_DIRECTORY, "__init__.py"),
    os.path.join(_LIBRARY_DIRECTORY, "core", "registry.py"),
}

# For GDA's dependencies this takes 10 ms at start-up, and `ast.parse` 120 ms. A false match, as in
# a docstring, only adds a dependency.
_IMPORT_STATEMENT = re.compile(
    r"\n[ \t]*(?:lazy +)?(?:from +(\.*)([\w.]*) +)?import +(\((?:#.*|[^)#])*\)|(?:.*\\\n)*.*)"
)
_IMPORTED_NAME = re.compile(r"#.*|\bas +\w+|([\w.]+)")


class _SourceFile(NamedTuple):
    digest: bytes
    imported_paths: frozenset[str]


@functools.cache
def compute_source_digest(path: str) -> bytes:
    """Return a digest of the module at `path`, the compiler, and all their dependencies."""
    digests = sorted(_read_source(dependency).digest for dependency in find_dependencies(path))
    return hashlib.sha256(b"".join(digests)).digest()


def find_dependencies(path: str) -> set[str]:
    """Return `path` and the paths of the modules that it or the compiler imports, transitively.

    Third-party packages and the standard library are not included.
    """
    dependencies: set[str] = set()
    pending_paths = {path, _COMPILER_PATH}
    while pending_paths:
        dependencies.add(dependency := pending_paths.pop())
        if dependency not in _INDEX_PATHS:
            pending_paths |= _read_source(dependency).imported_paths - dependencies
    return dependencies


@functools.cache
def _read_source(path: str) -> _SourceFile:
    with open(path, "rb") as file:
        source = file.read()
    imported_paths = _iter_imported_paths(os.path.dirname(path), source.decode(errors="replace"))
    digest = hashlib.sha256(os.fsencode(os.path.basename(path)) + source).digest()
    return _SourceFile(digest, frozenset(imported_paths))


def _iter_imported_paths(directory: str, source: str) -> Iterator[str]:
    """Yield the paths of the modules that `source`, a module in `directory`, imports directly."""
    for dots, module, names in _IMPORT_STATEMENT.findall("\n" + source):
        # A name may be a submodule. `_iter_module_paths` stops at the first part that is not one.
        for name in filter(None, _IMPORTED_NAME.findall(names) or ["*"]):
            parts = [part for part in f"{module}.{name}".split(".") if part]
            if dots:
                package_directory = directory
                for _ in dots[1:]:
                    package_directory = os.path.dirname(package_directory)
                yield from _iter_module_paths(package_directory, parts)
            elif parts[:1] == [_LIBRARY_NAME]:
                yield from _iter_module_paths(_LIBRARY_DIRECTORY, parts[1:])
            elif parts and _is_file(sibling_path := f"{directory}{os.sep}{parts[0]}.py"):
                yield sibling_path  # a script imports the modules beside it by absolute name


def _iter_module_paths(package_directory: str, parts: list[str]) -> Iterator[str]:
    """Yield the path of each package and module along a dotted name, from `package_directory`."""
    if _is_file(package_path := f"{package_directory}{os.sep}__init__.py"):
        yield package_path
    if parts:
        stem = f"{package_directory}{os.sep}{parts[0]}"
        if _is_file(f"{stem}.py"):
            yield f"{stem}.py"
        else:
            yield from _iter_module_paths(stem, parts[1:])


_is_file = functools.cache(os.path.isfile)
