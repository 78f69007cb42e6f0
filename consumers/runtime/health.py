"""Liveness and readiness of a service."""

import math
import time
from dataclasses import dataclass, field

from .logs import log

_WARNING_INTERVAL_SECONDS = 60
# Longer than any batch, compilation or request. Kafka's max.poll.interval.ms has the same default.
_LIVENESS_TIMEOUT_SECONDS = 300


@dataclass(kw_only=True)
class HealthState:
    """Whether a service is alive and ready, and its active errors. Any thread may read it."""

    #: Whether start-up is complete: a worker has caught up on labels and has joined its group.
    scoring: bool = False
    #: The message of each active error, by the operation that is failing. The dict is replaced
    #: on each change, so a reader may iterate over it.
    troubles: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        #: The `time.monotonic` of the main loop's last iteration.
        self.last_heartbeat = time.monotonic()
        self._last_warning_times: dict[str, float] = {}

    @property
    def ready(self) -> bool:
        """Whether the service is scoring and has no active error."""
        return self.scoring and not self.troubles

    @property
    def is_alive(self) -> bool:
        """Whether the main loop has run in the last five minutes."""
        return time.monotonic() - self.last_heartbeat < _LIVENESS_TIMEOUT_SECONDS

    def record_heartbeat(self) -> None:
        self.last_heartbeat = time.monotonic()

    def log_throttled_warning(self, key: str, message: str) -> None:
        """Log `message`, unless a warning with the same `key` was logged in the last minute."""
        now = time.monotonic()
        if now - self._last_warning_times.get(key, -math.inf) >= _WARNING_INTERVAL_SECONDS:
            self._last_warning_times[key] = now
            log.warning("%s", message)

    def set_error(self, operation: str, message: str) -> None:
        """Log that `operation` is failing. The service is not ready until `clear_error`."""
        self.log_throttled_warning(operation, message)
        self.troubles = {**self.troubles, operation: message}

    def clear_error(self, operation: str) -> None:
        """Record that `operation` has succeeded, and log it if it was failing."""
        if operation in self.troubles:
            self.troubles = {key: text for key, text in self.troubles.items() if key != operation}
            del self._last_warning_times[operation]
            log.info("%s has recovered", operation)
