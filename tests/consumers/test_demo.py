"""`streamgen demo` as a process: its output, and its cleanup on every kind of exit."""

import os
import re
import signal
import socket
import subprocess

import pytest

from tests.support.processes import STREAMGEN_COMMAND
from tests.support.waiting import TIMEOUT_SECONDS

pytestmark = pytest.mark.slow


@pytest.fixture
def start_demo(tmp_path):
    """Start the demo with an empty working and temporary directory, which must stay empty."""
    directory = tmp_path / "empty"
    directory.mkdir()

    def start_process(*arguments):
        return subprocess.Popen(
            [*STREAMGEN_COMMAND, "demo", *map(str, arguments)],
            cwd=directory,
            env={**os.environ, "TMPDIR": str(directory)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    yield start_process
    assert list(directory.iterdir()) == []


def wait_for_exit(process, expected_exit_code=0, earlier_output=""):
    """Return the demo's output, after checking its exit code and that its broker has stopped."""
    output = earlier_output + process.communicate(timeout=3 * TIMEOUT_SECONDS)[0]
    assert process.returncode == expected_exit_code, output
    broker_port = int(re.search(r"127.0.0.1:(\d+)", output)[1])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", broker_port))
    return output


@pytest.mark.parametrize(
    ("arguments", "title", "count"),
    [((), "generated mail", "20,000"), (("sensor",), "Shuttle", "49,097")],
)
def test_demo_learns_builtin_stream_and_cleans_up(start_demo, arguments, title, count):
    output = wait_for_exit(start_demo(*arguments))
    assert title in output
    assert re.search(
        rf"Predictions +{count} of {count}\s+Labels learned +{count}\s+Dead letters +0", output
    )
    assert re.search(r'last feedback: {"id":\S+,"label":"\w+"}', output)
    match = re.search(r"Prequential accuracy: ([\d.]+)% .*baseline: ([\d.]+)%", output)
    model_percent, baseline_percent = map(float, match.groups())
    assert 100 - model_percent < (100 - baseline_percent) / 4


def test_demo_learns_data_file_and_reports_invalid_row(start_demo, tmp_path):
    data_path = tmp_path / "room.csv"
    rows = [f"{10 * (i % 2) + i % 3},{'hot' if i % 2 else 'cold'}" for i in range(50)]
    data_path.write_text("\n".join(["t,state", *rows, "warm,hot"]))
    output = wait_for_exit(start_demo("--data", data_path, "--label-field", "state"))
    assert "25 cold, 25 hot" in output
    assert re.search("dead letter: record 51, .*'warm'", output)


@pytest.mark.parametrize(
    ("signal_number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_demo_cleans_up_after_signal(start_demo, signal_number, exit_code):
    process = start_demo("sensor")
    first_lines = process.stdout.readline() + process.stdout.readline()
    process.send_signal(signal_number)
    assert "Traceback" not in wait_for_exit(process, exit_code, first_lines)
