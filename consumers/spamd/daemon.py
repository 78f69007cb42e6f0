"""The daemon's life cycle: warm up, listen, serve and shut down."""

import contextlib
import gc
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ..runtime.backend import ModelBackend
from ..runtime.status import Status
from .handler import RequestHandler
from .server import Server
from .sockets import open_listener
from .warmup import warm_up

# Each socket call releases the GIL. While another thread is busy, reacquiring it takes one switch
# interval, which is 5 ms by default.
_SWITCH_INTERVAL_SECONDS = 0.0002


class Daemon:
    """Runs the spamd server on the calling thread, and `backend` on another."""

    def __init__(self, backend: ModelBackend, status: Status, *, allow_tell: bool) -> None:
        self._backend = backend
        self._server = Server(RequestHandler(backend, status, allow_tell).handle_request, status)

    def run(self, addresses: Sequence[str]) -> None:
        """Serve on `addresses` until `stop` is called. Raise any error that ends the backend."""
        warm_up()
        gc.collect()
        gc.freeze()  # otherwise each full collection pauses all threads to scan numba's objects
        sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(1, "streamgen-backend") as pool:
            listeners = [stack.enter_context(open_listener(address)) for address in addresses]
            backend_result = pool.submit(self._backend.run)
            backend_result.add_done_callback(lambda _: self.stop())
            try:
                self._server.run(listeners)
            finally:
                self._backend.stop()
            backend_result.result()

    def stop(self) -> None:
        """Make `run` finish its open requests, save and return. Safe in a signal handler."""
        self._server.stop()
