"""The daemon's listening sockets: TCP and Unix domain."""

import contextlib
import errno
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path

from ..runtime.logs import log

_TCP_ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[^\]/]+)\]|(?P<host>[^:/]*)):)?(?P<port>\d+)")
_DEFAULT_HOST = "127.0.0.1"
_BACKLOG_CONNECTIONS = 1024  # a mail server that flushes its queue opens many connections at once


@contextlib.contextmanager
def open_listener(address: str) -> Iterator[socket.socket]:
    """Yield a socket that listens on `address`: HOST:PORT, a loopback port, or a Unix socket path.

    On exit the socket is closed, and a Unix socket's file is removed.
    """
    tcp_address = _TCP_ADDRESS.fullmatch(address)
    if not tcp_address and "/" not in address and not address.endswith((".sock", ".socket")):
        raise ValueError(
            f"--listen must be HOST:PORT, a port, or a path such as ./{address}; got {address!r}"
        )
    try:
        if tcp_address:
            host = tcp_address["ipv6"] or tcp_address["host"] or _DEFAULT_HOST
            listener = _create_tcp_listener(host, int(tcp_address["port"]))
        else:
            listener = _create_unix_listener(Path(address))
    except (OSError, OverflowError) as error:
        reason = getattr(error, "strerror", None) or error
        raise OSError(f"cannot listen on {address}: {reason}") from None
    bound_address = listener.getsockname()
    log.info("listening on %s", "{}:{}".format(*bound_address) if tcp_address else bound_address)
    try:
        yield listener
    finally:
        listener.close()
        if not tcp_address:
            Path(address).unlink(missing_ok=True)


def _create_tcp_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=_BACKLOG_CONNECTIONS)


def _create_unix_listener(path: Path) -> socket.socket:
    """Listen on `path` with mode 0666, so that its directory's permissions control access.

    Like a loopback port, the socket is otherwise open to every local user.
    """
    with socket.socket(socket.AF_UNIX) as probe:
        if path.is_socket() and probe.connect_ex(os.fspath(path)) == errno.ECONNREFUSED:
            path.unlink()  # a stale socket, left by a daemon that was killed
    listener = socket.create_server(
        os.fspath(path), family=socket.AF_UNIX, backlog=_BACKLOG_CONNECTIONS
    )
    path.chmod(0o666)
    return listener
