"""Unlimited retries of transient failures, which end when the service is shut down."""

import math
import time
from collections.abc import Callable

from .health import HealthState

_BACKOFF_SECONDS = 0.5  # about the duration of a Kafka leader election
_SHUTDOWN_GRACE_SECONDS = 5  # for work in progress; supervisors send SIGKILL after 10 s or more


class ShutdownRequested(Exception):
    """The service was stopped during a retry or a long operation."""


class Retrier:
    """Retries operations that raise `retriable_error`, and reports their failures to `health`.

    `operation` names the work in messages and in `health.troubles`, such as "reading labels".
    """

    def __init__(self, health: HealthState, retriable_error: type[Exception]) -> None:
        self._health = health
        self._retriable_error = retriable_error
        self._shutdown_deadline = math.inf  # not an Event: a signal handler must not take a lock

    def request_shutdown(self) -> None:
        """Start the grace period. This is safe in a signal handler."""
        deadline = time.monotonic() + _SHUTDOWN_GRACE_SECONDS
        self._shutdown_deadline = min(self._shutdown_deadline, deadline)

    @property
    def is_shutting_down(self) -> bool:
        return self._shutdown_deadline < math.inf

    def retry_call[T](
        self,
        operation: str,
        function: Callable[[], T],
        retriable_error: type[Exception] | None = None,
    ) -> T:
        """Call `function` until it succeeds, and return its result.

        `retriable_error` overrides the constructor's. A failure during shutdown raises
        `ShutdownRequested` with no grace period, because no work in progress is lost.
        """
        retriable_error = retriable_error or self._retriable_error
        while True:
            try:
                result = function()
            except retriable_error as error:
                self.back_off(operation, str(error))
                if self.is_shutting_down:
                    raise ShutdownRequested from None
            else:
                self._health.clear_error(operation)
                return result

    def try_once(self, operation: str, function: Callable[[], object]) -> None:
        """Call `function` once. A retriable failure stays active until a later call succeeds."""
        try:
            function()
        except self._retriable_error as error:
            self._health.set_error(operation, f"{operation} failed ({error})")
        else:
            self._health.clear_error(operation)

    def back_off(self, operation: str, reason: str) -> None:
        """Report a failure and sleep. Raise `ShutdownRequested` after the grace period."""
        self._health.set_error(operation, f"waiting: {operation} failed ({reason})")
        self._health.record_heartbeat()
        if time.monotonic() > self._shutdown_deadline:
            raise ShutdownRequested
        time.sleep(_BACKOFF_SECONDS)

    def check_shutdown(self) -> None:
        """Record a heartbeat during a long operation. Raise `ShutdownRequested` if stopped."""
        self._health.record_heartbeat()
        if self.is_shutting_down:
            raise ShutdownRequested
