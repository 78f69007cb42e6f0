"""The consumer's fetcher: sends fetch requests, and unpacks the committed records."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from kafka import errors
from kafka.consumer import fetcher

from .record_batches import read_messages
from .types import Message, TopicPartition

_MESSAGE_FORMAT = 2


class Fetcher(fetcher.Fetcher):  # type: ignore[misc]
    """kafka-python's fetcher, with a byte limit on each poll and the parser of `record_batches`."""

    def fetched_records(self, *args: Any, **kwargs: Any) -> Any:
        """Limit a poll to `fetch_max_bytes` of decompressed records.

        kafka-python limits only the record count, whatever the records' size.
        Test: `test_poll_limits_decompressed_bytes`.
        """
        self._remaining_bytes = self.config["fetch_max_bytes"]
        return super().fetched_records(*args, **kwargs)

    def _append(self, drained: Any, records: Any, max_records: int, update_offsets: bool) -> int:
        """Share the byte limit of `fetched_records` among the partitions of one poll."""
        records.remaining_bytes = self._remaining_bytes
        record_count: int = super()._append(drained, records, max_records, update_offsets)
        self._remaining_bytes = records.remaining_bytes
        return record_count if self._remaining_bytes > 0 else max_records  # this ends the poll

    def send_fetches(self) -> Any:
        """Return immediately if there is nothing to request.

        kafka-python waits for the network thread in every poll. Measured: a poll that returns no
        records takes 15% to 40% less CPU time.
        """
        busy_nodes = self._nodes_with_pending_fetch_requests
        nodes = map(self._select_read_replica, self._fetchable_partitions())
        if all(node in busy_nodes for node in nodes):
            return []
        return super().send_fetches()

    def _parse_fetched_data(self, completed_fetch: Any) -> Any:
        """Keep the position's leader epoch after an empty fetch response.

        kafka-python resets it, and then cannot detect log truncation.
        Test: `test_empty_fetch_keeps_leader_epoch`.
        """
        records = super()._parse_fetched_data(completed_fetch)
        if records is not None:
            position = self._subscriptions.assignment[records.topic_partition].position
            records.leader_epoch = position.leader_epoch
        return records

    class PartitionRecords(fetcher.Fetcher.PartitionRecords):  # type: ignore[misc]
        """The fetched records of one partition. kafka-python looks this class up by name."""

        #: The bytes that the current poll may still return.
        remaining_bytes = 0
        next_fetch_offset: int

        def _maybe_skip_record(self, record: Message) -> bool:
            return False  # `_unpack_records` omits the records before the fetch offset

        def take(self, max_records: int) -> list[Message]:
            """Return up to `max_records` records; the last may exceed `remaining_bytes`."""
            messages, remaining_bytes = [], self.remaining_bytes
            for message in self.record_iterator:
                messages.append(message)
                remaining_bytes -= message[-1] + message[-2] + message[-3]  # the three sizes
                if len(messages) == max_records or remaining_bytes <= 0:
                    break
            self.remaining_bytes = remaining_bytes
            if messages:
                self.bytes_read = 1  # moves this partition to the end of the next fetch request
                self.next_fetch_offset = max(self.next_fetch_offset, messages[-1].offset + 1)
            return messages

        def _unpack_records(
            self, topic_partition: TopicPartition, batches: Any, *deserializers: Any
        ) -> Iterator[Message]:
            """Yield the committed records.

            kafka-python raises `RuntimeError` on the empty control batches that compaction leaves.
            Test: `test_poll_skips_empty_control_batch`.
            """
            for batch in batches:
                self._validate_batch(topic_partition, batch)
                self.leader_epoch = batch.leader_epoch
                self._consume_aborted_transactions_up_to(batch.last_offset)
                if batch.is_control_batch:
                    if any(marker.abort for marker in batch):
                        self.aborted_producer_ids.discard(batch.producer_id)
                elif not self._is_batch_aborted(batch):
                    yield from chain.from_iterable(
                        read_messages(batch, topic_partition, self.fetch_offset)
                    )
                self.next_fetch_offset = batch.next_offset
            self.drain()

        def _validate_batch(self, topic_partition: TopicPartition, batch: Any) -> None:
            topic, partition = topic_partition
            if self.check_crcs and not batch.validate_crc():
                raise errors.CorruptRecordError(
                    f"a record batch of {topic}[{partition}] has an invalid checksum"
                )
            if batch.magic < _MESSAGE_FORMAT:
                raise errors.UnsupportedForMessageFormatError(
                    f"{topic}[{partition}] has records in message format {batch.magic}; format "
                    f"{_MESSAGE_FORMAT} (Kafka 0.11 or later) is required, so copy them to a "
                    "new topic"
                )
