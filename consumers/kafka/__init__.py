"""The Kafka worker as a library. `streamgen serve` runs the same worker."""

from ..pipeline.fields import Fields
from ..pipeline.record import Record
from ..runtime.status import Status
from .local_broker import LocalBroker
from .publisher import publish
from .session import WorkerError
from .topics import Topics
from .worker import Worker

__all__ = [
    "Fields",
    "LocalBroker",
    "Record",
    "Status",
    "Topics",
    "Worker",
    "WorkerError",
    "publish",
]
