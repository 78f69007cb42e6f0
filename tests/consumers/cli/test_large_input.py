"""Input that is built to exhaust memory is read or rejected within a memory limit."""

import json
import subprocess
import sys

import pytest

from tests.support.cli import run_cli_ok, write_records
from tests.support.processes import STREAMGEN_COMMAND, get_peak_memory_bytes

pytestmark = pytest.mark.slow

MAX_MEMORY_BYTES = 10**9
MEBI = 2**20
VALID_LINE = b'{"t": 1, "label": "a"}\n'
MAIL = b"From a\nSubject: hello\n\nlunch?\n"
WIDE_LINE = json.dumps({"t": 1} | {f"f{n}": n for n in range(60_000)}).encode() + b"\n"
#: By file name, the file's chunks and the expected number of predictions.
CASES = {
    "unknown fields.jsonl": ([VALID_LINE * 255, WIDE_LINE, VALID_LINE * 255], 511),
    "empty lists.jsonl": ([b'{"t": [', *[b"[]," * MEBI] * 30, b"[]]}\n", VALID_LINE], 1),
    "empty lists.json": ([b'[{"t": [', *[b"[]," * MEBI] * 30, b"[]]}]"], 0),
    "long line.jsonl": ([b'{"t": "', *[b"x" * MEBI] * 200, b'"}\n', VALID_LINE], 1),
    "open quote.csv": ([b't,label\n1,"a\n', *[b"2.5,b\n" * MEBI] * 40], 0),
    "short lines.mbox": ([MAIL, MAIL, *[b"x\n" * MEBI] * 150, MAIL], 2),
}


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.parametrize("file_name", CASES)
def test_score_stays_within_memory_limit(tmp_path, file_name):
    chunks, expected_count = CASES[file_name]
    model, data = tmp_path / "model", tmp_path / file_name
    with open(data, "wb") as file:
        file.writelines(chunks)
    is_mail = file_name.endswith("mbox")
    record = {"text": "hi", "label": "ham"} if is_mail else json.loads(VALID_LINE)
    training_data = write_records(tmp_path / "training.jsonl", [record])
    run_cli_ok("train", model, training_data)
    run_cli_ok("score", model, training_data)  # compiles the kernels

    command = [*STREAMGEN_COMMAND, "score", model, data, "--skip-bad"]
    with open(tmp_path / "stdout", "w") as stdout, open(tmp_path / "stderr", "w") as stderr:
        process, peak_bytes = subprocess.Popen(command, stdout=stdout, stderr=stderr), 0
        while process.poll() is None:
            peak_bytes = max(peak_bytes, get_peak_memory_bytes(process))
    data.unlink()
    assert 0 < peak_bytes < MAX_MEMORY_BYTES
    assert (tmp_path / "stdout").read_text().count("\n") == expected_count
    assert (process.returncode == 0) == bool(expected_count)
    assert "Traceback" not in (tmp_path / "stderr").read_text()
