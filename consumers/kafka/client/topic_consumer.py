"""A consumer for explicitly assigned partitions of one topic, outside any consumer group."""

from collections.abc import Iterable

from kafka import errors

from .factory import ClientFactory
from .types import Message, TopicPartition


class TopicConsumer:
    """Reads committed records. It raises an error for an invalid position, and never resets it.

    `overrides` are kafka-python settings that take precedence over those of `clients`.
    """

    def __init__(self, clients: ClientFactory, topic: str, **overrides: object) -> None:
        self.topic = topic
        self._consumer = clients.create_consumer(group_id=None, group_instance_id=None, **overrides)

    def close(self) -> None:
        self._consumer.close()

    @property
    def partitions(self) -> set[int]:
        """The assigned partitions."""
        return {partition for _, partition in self._consumer.assignment()}

    def assign(self, partitions: Iterable[int]) -> None:
        """Replace the assignment. Retained partitions keep their positions; `seek` in new ones."""
        self._consumer.assign([TopicPartition(self.topic, partition) for partition in partitions])

    def seek(self, partition: int, offset: int) -> None:
        self._consumer.seek(TopicPartition(self.topic, partition), offset)

    def seek_to_divergence(self, error: errors.LogTruncationError) -> None:
        """Move each truncated partition to the offset where its log diverged, or to its start."""
        for topic_partition, position in error.divergent_offsets.items():
            self._consumer.seek_with_epoch(topic_partition, position)

    def poll(self, timeout_ms: int = 0) -> dict[int, list[Message]]:
        """Return the next messages by partition.

        Raise `OffsetOutOfRangeError` or `LogTruncationError` if a position is no longer valid.
        """
        batches = self._consumer.poll(timeout_ms)
        return {partition: messages for (_, partition), messages in batches.items()}

    def get_positions(self) -> dict[int, int]:
        """Return the next offset to read by partition. Transaction markers also advance it."""
        positions = self._consumer.get_positions()
        return {partition: position.offset for (_, partition), position in positions.items()}

    def get_high_watermarks(self) -> dict[int, int]:
        """Return each partition's high watermark as of its last fetch; 0 before the first."""
        high_watermarks = self._consumer.get_high_watermarks()
        return {partition: offset for (_, partition), offset in high_watermarks.items()}
