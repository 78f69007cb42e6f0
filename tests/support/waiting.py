"""Polling for conditions in other processes, and free ports for those processes."""

import contextlib
import itertools
import random
import socket
import time
from collections.abc import Callable

TIMEOUT_SECONDS = 180  # enough to compile every kernel on a busy machine
_POLL_INTERVAL_SECONDS = 0.05
_PORT_RANGE = range(20_000, 32_768)  # below Linux's ephemeral ports
_ports = itertools.cycle(random.SystemRandom().sample(_PORT_RANGE, len(_PORT_RANGE)))


def wait_until[ResultT](
    condition: Callable[[], ResultT | None], description: str = "a condition"
) -> ResultT:
    """Call `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {TIMEOUT_SECONDS} s waiting for {description}")
        time.sleep(_POLL_INTERVAL_SECONDS)
    return result


def find_free_port() -> int:
    """Return an unused loopback port that no outgoing connection can take."""
    while True:
        port = next(_ports)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
