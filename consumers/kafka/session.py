"""One run of a service against a cluster: its clients, their retries, and its fatal errors."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from kafka import errors

from ..runtime.retry import Retrier, ShutdownRequested
from ..runtime.status import Status
from .client import Admin, ClientFactory, describe_kafka_error, ensure_topics


class WorkerError(OSError):
    """The worker has stopped because it cannot continue safely.

    It is raised when labels are missing from the labels topic, when that topic was recreated or
    truncated, and when Kafka returns an error that a retry cannot fix, such as a failed
    authentication. The message names the cause and how to recover.
    """


class _Closeable(Protocol):
    def close(self) -> None: ...


def create_retrier(status: Status) -> Retrier:
    """Return a retrier for Kafka's transient errors."""
    return Retrier(status, errors.RetriableError)


@dataclass
class Session:
    """Creates clients, waiting for the cluster if necessary, and closes them when it ends."""

    clients: ClientFactory
    retrier: Retrier
    status: Status
    _exit_stack: contextlib.ExitStack

    @cached_property
    def admin(self) -> Admin:
        return self.open_client(self.clients.create_admin)

    def open_client[T: _Closeable](self, create_client: Callable[[], T]) -> T:
        """Return the result of `create_client`. Clients are closed in reverse order."""
        client = self.retry_startup(create_client)
        self._exit_stack.callback(client.close)
        return client

    def retry_startup[T](self, step: Callable[[], T]) -> T:
        """Run a step of start-up until it succeeds, and return its result."""
        return self.retrier.retry_call("connecting", step)

    def ensure_topics(self, topics: Collection[str], labels_topic: str, create: bool) -> None:
        """Raise `ValueError` if one of `topics` does not exist, unless `create` is set."""
        admin = self.admin
        self.retry_startup(lambda: ensure_topics(admin, topics, labels_topic, create))


@contextlib.contextmanager
def open_session(clients: ClientFactory, retrier: Retrier, status: Status) -> Iterator[Session]:
    """Yield a session. A shutdown ends the block, and a Kafka error becomes a `WorkerError`."""
    try:
        with contextlib.suppress(ShutdownRequested), contextlib.ExitStack() as exit_stack:
            yield Session(clients, retrier, status, exit_stack)
    except errors.KafkaError as error:
        raise WorkerError(f"Kafka refused the worker: {describe_kafka_error(error)}") from error
    finally:
        status.scoring = False
