"""Services as subprocesses, which tests can monitor, suspend and kill."""

import contextlib
import re
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from http.client import HTTPResponse
from pathlib import Path
from typing import Self

from prometheus_client.parser import text_string_to_metric_families

import streamgen
from tests.support.streams import TopicSet
from tests.support.waiting import TIMEOUT_SECONDS, find_free_port, wait_until

STREAMGEN_COMMAND = [sys.executable, "-c", "from streamgen.consumers.cli import main; main()"]


class ServiceProcess:
    """A context manager that starts `streamgen COMMAND PATH OPTIONS...`, and kills it on exit."""

    def __init__(self, command: str, path: Path, options: Sequence[str]) -> None:
        self.path = path
        self._arguments = [command, str(path), *options]
        self._log_path = path.with_suffix(".log")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.kill()

    @property
    def log(self) -> str:
        """The output of all runs so far."""
        return self._log_path.read_text()

    def start(self) -> None:
        #: The metrics port, which changes with each start.
        self.port = find_free_port()
        command = [*STREAMGEN_COMMAND, *self._arguments, "--metrics-port", str(self.port)]
        with open(self._log_path, "ab") as log_file:
            self.process = subprocess.Popen(command, stdout=log_file, stderr=log_file)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def terminate(self) -> int:
        """Send SIGTERM, and return the exit code."""
        self.process.terminate()
        return self.process.wait(TIMEOUT_SECONDS)

    def get_metrics(self) -> dict[str, float]:
        """Return the metrics by name, without the prefix; empty until the service listens."""
        if self.process.poll() is not None:
            raise RuntimeError(f"the service has exited:\n{self.log}")
        try:
            with fetch_url(self.port, "/metrics") as response:
                families = text_string_to_metric_families(response.read().decode())
        except OSError:
            return {}
        samples = (sample for family in families for sample in family.samples)
        return {sample.name.removeprefix("streamgen_"): sample.value for sample in samples}

    def wait_for_metrics(self, **minimums: float) -> dict[str, float]:
        """Return all metrics once each named one has reached its minimum."""

        def get_metrics_if_reached() -> dict[str, float] | None:
            metrics = self.get_metrics()
            is_reached = all(metrics.get(name, -1) >= value for name, value in minimums.items())
            return metrics if is_reached else None

        return wait_until(get_metrics_if_reached, f"{self.path.name} to reach {minimums}")


class WorkerProcess(ServiceProcess):
    """`streamgen serve` on the topics of `stream`."""

    def __init__(self, stream: TopicSet, path: Path, *options: str) -> None:
        kafka_options = ["--bootstrap-servers", stream.address, "--group", stream.group]
        for role, topic in vars(stream.topics).items():
            kafka_options += [f"--{role.replace('_', '-')}", topic]
        super().__init__("serve", path, [*kafka_options, *options])

    def wait_for_saved_offset(self, offset: int) -> None:
        """Wait until the model file has reached `offset` in the labels topic."""
        wait_until(
            lambda: self.get_metrics() and read_saved_offset(self.path) >= offset,
            f"{self.path.name} to save offset {offset}",
        )


@contextlib.contextmanager
def suspend_workers(workers: Sequence[ServiceProcess]) -> Iterator[None]:
    for worker in workers:
        worker.process.send_signal(signal.SIGSTOP)
    yield
    for worker in workers:
        worker.process.send_signal(signal.SIGCONT)


def fetch_url(port: int, path: str) -> HTTPResponse:
    """Send a GET request to a loopback port, bypassing any proxy."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    response: HTTPResponse = opener.open(f"http://127.0.0.1:{port}{path}", timeout=TIMEOUT_SECONDS)
    return response


def read_saved_offset(path: Path) -> int:
    """Return the sum of the label offsets in a model file; -1 if the file does not exist."""
    if not path.exists():
        return -1
    offsets_by_topic = streamgen.load(path).metadata.get("offsets", {})
    return sum(sum(offsets.values()) for offsets in offsets_by_topic.values())


def get_peak_memory_bytes(process: subprocess.Popen[bytes]) -> int:
    """Return the peak resident memory of `process` on Linux; 0 if it has exited."""
    time.sleep(0.01)
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return 1024 * int(match[1]) if match else 0
