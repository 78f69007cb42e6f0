"""Random access to the records of a topic by offset."""

import contextlib
import time
from collections.abc import Iterable, Iterator

from kafka import errors

from .admin import Admin
from .factory import ClientFactory
from .settings import REQUEST_TIMEOUT_MS
from .topic_consumer import TopicConsumer
from .types import Message, RecordLocation

_POLL_TIMEOUT_MS = 50  # a poll that fetches only transaction markers blocks for this long
# Reading through up to this many records is faster than a fetch from another offset.
_MAX_SCAN_RECORDS = 500
# A lookup may need only one record of a fetch, so fetches are small and return immediately.
_LOOKUP_SETTINGS = {
    "fetch_max_wait_ms": 5,
    "max_partition_fetch_bytes": 2**17,
    "max_poll_records": 100,
}


class RecordReader:
    """Reads with its own consumers, so other consumers of `topic` keep their prefetched records.

    `read_record` and `read_range` connect on each call, so they never return records that were
    fetched before the topic was recreated or truncated. `read_records` is called often, and keeps
    its consumer until `close`.
    """

    def __init__(self, clients: ClientFactory, admin: Admin, topic: str) -> None:
        self._clients = clients
        self._admin = admin
        self._topic = topic
        self._lookup_consumer: TopicConsumer | None = None

    def close(self) -> None:
        if self._lookup_consumer is not None:
            self._lookup_consumer.close()

    def read_record(self, partition: int, offset: int) -> Message | None:
        """Return the record at `offset`; None if it is a marker, aborted or compacted."""
        batches = list(self.read_range(partition, offset, offset + 1, max_partition_fetch_bytes=1))
        return batches[0][0] if batches else None

    def read_range(
        self, partition: int, start: int, end: int, **overrides: int
    ) -> Iterator[list[Message]]:
        """Yield the records with `start <= offset < end`, in non-empty lists."""
        with contextlib.closing(TopicConsumer(self._clients, self._topic, **overrides)) as consumer:
            consumer.assign([partition])
            consumer.seek(partition, start)
            position = start
            while position < end:
                messages, position = _poll_past(consumer, partition, position)
                if messages := [message for message in messages if message.offset < end]:
                    yield messages

    def read_records(
        self, locations: Iterable[RecordLocation]
    ) -> Iterator[tuple[RecordLocation, Message | None]]:
        """Yield each location, in sorted order, with its record; None if the topic has none."""
        metadata = self._admin.get_topic_metadata(self._topic)
        start_offsets, end_offsets = metadata.get_start_offsets(), metadata.get_end_offsets()
        if self._lookup_consumer is None:
            self._lookup_consumer = TopicConsumer(self._clients, self._topic, **_LOOKUP_SETTINGS)
        consumer = self._lookup_consumer
        current_partition, position = -1, 0
        messages_by_offset: dict[int, Message] = {}
        for partition, offset in sorted(locations):
            if not start_offsets.get(partition, 0) <= offset < end_offsets.get(partition, 0):
                yield (partition, offset), None
                continue
            if partition != current_partition or offset > position + _MAX_SCAN_RECORDS:
                consumer.assign([partition])
                consumer.seek(partition, offset)
                current_partition, position = partition, offset
            while position <= offset:
                messages, position = _poll_past(consumer, partition, position)
                messages_by_offset = {message.offset: message for message in messages}
            yield (partition, offset), messages_by_offset.get(offset)


def _poll_past(consumer: TopicConsumer, partition: int, position: int) -> tuple[list[Message], int]:
    """Poll until `consumer` moves past `position`. Return the messages and the new position."""
    deadline = time.monotonic() + REQUEST_TIMEOUT_MS / 1000
    while time.monotonic() < deadline:
        try:
            messages = consumer.poll(_POLL_TIMEOUT_MS).get(partition, [])
        except errors.OffsetOutOfRangeError, errors.LogTruncationError:
            raise errors.StaleMetadata(f"{consumer.topic} changed while it was read") from None
        if (new_position := consumer.get_positions()[partition]) > position:
            return messages, new_position
    raise errors.KafkaTimeoutError(
        f"cannot read {consumer.topic}[{partition}] at offset {position} "
        f"within {REQUEST_TIMEOUT_MS} ms"
    )
