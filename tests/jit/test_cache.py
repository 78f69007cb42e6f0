"""The kernel cache is used when it is valid, and is rebuilt when it is stale or corrupt."""

import os
import subprocess
import sys
from typing import NamedTuple

import pytest

pytestmark = pytest.mark.slow

HEADER = "from streamgen.jit import kernel\n"


class KernelRun(NamedTuple):
    result: int
    has_compiled: bool


def run_kernel(directory, module, call):
    """Evaluate `call` from `module` in a new process, with the kernel cache in `directory`."""
    script = f"import logging; logging.basicConfig(level='INFO'); from {module} import *; "
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    process = subprocess.run(
        [sys.executable, "-Bc", f"{script}print({call})"],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return KernelRun(int(process.stdout), "compiling" in process.stderr)


def test_kernel_is_recompiled_when_callee_changes(tmp_path):
    (tmp_path / "caller.py").write_text(
        f"{HEADER}from callee import get_value\n@kernel\ndef scale():\n    return 2 * get_value()\n"
    )
    for value, has_compiled in [(1, True), (1, False), (5, True)]:
        (tmp_path / "callee.py").write_text(
            f"{HEADER}@kernel\ndef get_value():\n    return {value}\n"
        )
        assert run_kernel(tmp_path, "caller", "scale()") == (2 * value, has_compiled)


def test_kernel_is_recompiled_only_when_constant_in_dependency_changes(tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "__init__.py").touch()
    (package / "derived.py").write_text("from .limits import LIMIT\nDOUBLE_LIMIT = 2 * LIMIT\n")
    (package / "kernels.py").write_text(
        f"{HEADER}from .derived import DOUBLE_LIMIT\n"
        "@kernel\ndef get_limit():\n    return DOUBLE_LIMIT\n"
    )
    for limit, unrelated, has_compiled in [(3, 0, True), (3, 1, False), (4, 1, True)]:
        (package / "limits.py").write_text(f"LIMIT = {limit}\n")
        (package / "unrelated.py").write_text(f"VALUE = {unrelated}\n")
        assert run_kernel(tmp_path, "package.kernels", "get_limit()") == (2 * limit, has_compiled)


def test_cache_that_references_moved_module_is_not_unpickled(tmp_path):
    for module_name in ("old", "new"):
        module = tmp_path / f"{module_name}.py"
        module.write_text("from collections import namedtuple\nPair = namedtuple('Pair', 'a b')\n")
        (tmp_path / "sums.py").write_text(
            f"{HEADER}from {module_name} import Pair\n"
            "@kernel\ndef sum_pair(pair):\n    return pair.a + pair.b\n"
        )
        assert run_kernel(tmp_path, "sums", "sum_pair(Pair(1, 2))") == (3, True)
        module.unlink()


def flip_middle_byte(contents):
    middle = len(contents) // 2
    return contents[:middle] + bytes([contents[middle] ^ 0xFF]) + contents[middle + 1 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "corrupt",
    [lambda contents: b"", lambda contents: contents[:-20], flip_middle_byte],
    ids=["empty", "truncated", "flipped"],
)
def test_corrupt_cache_file_is_recompiled_and_replaced(tmp_path, suffix, corrupt):
    (tmp_path / "squares.py").write_text(f"{HEADER}@kernel\ndef square(x):\n    return x * x\n")
    assert run_kernel(tmp_path, "squares", "square(7)") == (49, True)
    (path,) = tmp_path.glob(f"__pycache__/*.{suffix}")
    path.write_bytes(corrupt(path.read_bytes()))
    assert run_kernel(tmp_path, "squares", "square(7)") == (49, True)
    assert run_kernel(tmp_path, "squares", "square(7)") == (49, False)
