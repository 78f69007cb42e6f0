"""A local Kafka-compatible broker for the demo, the examples and the tests."""

import contextlib
import importlib.util
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self

_HOST = "127.0.0.1"
_TIMEOUT_SECONDS = 60  # to start or stop; the broker then loads or saves all of its data
_MAX_LOG_EXCERPT_LENGTH = 500


class LocalBroker:
    """A context manager that runs a Kafka-compatible broker (noida-db) on a free loopback port.

    The topics are stored in memory and in a temporary directory, which is deleted on exit.

    Attributes
    ----------
    address : str
        The broker's `HOST:PORT`, to pass as `bootstrap_servers`.

    Raises
    ------
    FileNotFoundError
        If the `demo` extra, which provides the broker, is not installed.
    OSError
        On entry, if the broker does not start.
    """

    def __init__(self) -> None:
        spec = importlib.util.find_spec("noida_db")
        if spec is None or spec.origin is None:
            raise FileNotFoundError(
                "the local broker is not installed; in a checkout of streamgen, "
                "run: pip install '.[demo]'"
            )
        # The package's console script is a wrapper; terminating it leaves the server running.
        name = "noida-db.exe" if os.name == "nt" else "noida-db"
        self._executable = Path(spec.origin).with_name(name)
        with socket.create_server((_HOST, 0)) as listener:
            self._port: int = listener.getsockname()[1]
        self.address: str = f"{_HOST}:{self._port}"

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory("-streamgen")))
            self.start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._cleanup:
            self._kill_process()  # the data is deleted next, so there is nothing to save

    def start(self) -> None:
        """Restart the broker after `stop`, with the same address and topics.

        Raises
        ------
        OSError
            If the broker exits, or does not accept connections within 60 seconds.
        """
        if not os.access(self._executable, os.X_OK):
            self._executable.chmod(0o755)
        command = [str(self._executable), "start", "--only", "kafka", "--host", _HOST]
        command += ["--kafka-port", str(self._port), "--data-dir", str(self._directory / "data")]
        with open(self._directory / "log", "wb") as log_file:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,  # Ctrl-C must not stop it while its clients are closing
            )
        try:
            self._wait_for_port()
        except BaseException:
            self._kill_process()
            raise

    def stop(self) -> None:
        """Shut the broker down cleanly, and keep its topics for `start`.

        Raises
        ------
        subprocess.TimeoutExpired
            If the broker does not exit within 60 seconds.
        """
        self._process.terminate()
        self._process.wait(_TIMEOUT_SECONDS)

    def _kill_process(self) -> None:
        self._process.kill()
        self._process.wait()

    def _wait_for_port(self) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection((_HOST, self._port), 1):
                return
            time.sleep(0.01)
        output = (self._directory / "log").read_text(errors="replace").strip()
        raise OSError(f"the local broker did not start: {output[-_MAX_LOG_EXCERPT_LENGTH:]}")
