"""The spamd daemon as a subprocess, and a minimal client for it."""

import socket
from pathlib import Path

from tests.support.processes import ServiceProcess
from tests.support.waiting import TIMEOUT_SECONDS, find_free_port, wait_until


def build_request(
    command: str, message: bytes = b"", version: str = "1.5", **headers: str
) -> bytes:
    """Return a spamd request. Underscores in the names of `headers` become hyphens."""
    lines = [f"{command} SPAMC/{version}", f"Content-length: {len(message)}"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "\r\n"]).encode() + message


def build_tell_request(message: bytes, is_spam: bool, **headers: str) -> bytes:
    message_class = "spam" if is_spam else "ham"
    return build_request("TELL", message, Set="local", Message_class=message_class, **headers)


class Spamd(ServiceProcess):
    """`streamgen spamd` on a loopback port. `start` returns once it answers requests."""

    def __init__(self, path: Path, *options: str) -> None:
        port = find_free_port()
        self.address = "127.0.0.1", port
        super().__init__("spamd", path, ["--listen", str(port), *options])

    def start(self) -> None:
        super().start()
        wait_until(lambda: self.get_metrics() and self._is_responding(), "the daemon to start")

    def connect(self) -> socket.socket:
        return socket.create_connection(self.address, TIMEOUT_SECONDS)

    def send_request(self, data: bytes) -> bytes:
        """Send `data` on a new connection, and return the complete response."""
        with self.connect() as connection:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()

    def _is_responding(self) -> bool:
        try:
            return b"PONG" in self.send_request(build_request("PING"))
        except ConnectionError:
            return False
