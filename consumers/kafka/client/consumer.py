"""The low-level consumer under `TopicConsumer` and `GroupConsumer`."""

import time
from typing import Any

from kafka import KafkaConsumer, errors
from kafka.protocol.consumer import HeartbeatRequest
from kafka.structs import MemberState

from .fetcher import Fetcher
from .network import NetworkClient
from .types import OffsetAndMetadata, TopicPartition


class Consumer(KafkaConsumer):  # type: ignore[misc]
    """`KafkaConsumer` whose `poll` only fetches.

    The caller joins the group with `advance_join`, and sets the position of each partition.
    """

    def __init__(self, **configs: Any) -> None:
        super().__init__(**configs, kafka_client=NetworkClient)
        self._fetcher = Fetcher(self._client, self._subscription, **self.config)
        self._join_future: Any = None
        self._is_fenced = False
        self._manager.set_response_listener(HeartbeatRequest, self._detect_fencing)

    @property
    def can_commit(self) -> bool:
        """Whether the last join's assignment is still valid, although a rebalance may be due."""
        is_stable = self._coordinator.state is MemberState.STABLE
        return is_stable and self._join_future is None and not self._is_fenced

    @property
    def is_joined(self) -> bool:
        """Whether the consumer has a valid assignment, and no rebalance is due."""
        return self.can_commit and not self._coordinator.need_rejoin()

    def advance_join(self) -> None:
        """Start joining the group, or check the join in progress, without blocking.

        kafka-python joins inside `poll`, and discards a join that completes between two polls.
        Here the join is one task on the network thread, which runs to completion.
        Test: `test_consumer_keeps_join_completed_between_polls`.
        """
        if self._is_fenced:
            raise errors.FencedInstanceIdError
        self.record_poll()
        if self._join_future is None:
            self.request_rebalance()
            self._join_future = self._manager.call_soon(self._coordinator.ensure_active_group_async)
        elif self._join_future.is_done:
            error, self._join_future = self._join_future.exception, None
            if error is not None:
                raise error

    def record_poll(self) -> None:
        """Reset the `max_poll_interval_ms` timer without fetching."""
        self._coordinator.poll_heartbeat()

    def request_rebalance(self) -> None:
        self._coordinator.request_rejoin()

    def get_positions(self) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return the known fetch positions. Unlike `position`, this never blocks or raises."""
        return {
            topic_partition: state.position
            for topic_partition, state in list(self._subscription.assignment.items())
            if state.position is not None
        }

    def get_high_watermarks(self) -> dict[TopicPartition, int]:
        """Return the high watermarks of the last fetches. Unlike `highwater`, this never raises."""
        return {
            topic_partition: state.highwater or 0
            for topic_partition, state in list(self._subscription.assignment.items())
        }

    def get_unpositioned_partitions(self) -> set[TopicPartition]:
        return set(self._subscription.missing_fetch_positions())

    def seek_with_epoch(
        self, topic_partition: TopicPartition, position: OffsetAndMetadata | None
    ) -> None:
        """Seek to `position`, or to the start of the partition if it is None.

        kafka-python's `seek` drops the leader epoch, which is needed to detect log truncation.
        Test: `test_seek_with_epoch_keeps_leader_epoch`.
        """
        if position is None:
            self.seek_to_beginning(topic_partition)
        else:
            self._subscription.seek(topic_partition, position)

    def _poll_once(self, timer: Any, max_records: int, update_offsets: bool = True) -> Any:
        """Run kafka-python's poll without its group join and its lookup of committed offsets.

        `advance_join` replaces the join. The lookup drops the leader epoch, and can apply an
        outdated response after a rebalance. Test: `test_poll_does_not_load_committed_offsets`.
        """
        if self.config["group_id"] is not None:
            self.record_poll()
            if not self.is_joined:
                return {}
        self._fetcher.reset_offsets_if_needed()
        self._fetcher.maybe_validate_positions()
        self._fetcher.validate_offsets_if_needed()
        timeout_ms = timer.timeout_ms
        messages, is_idle = self._fetcher.fetch_records(max_records, update_offsets, timeout_ms)
        if is_idle and timeout_ms > 0:  # no fetch is in flight, so nothing else would block
            time.sleep(min(timeout_ms, self.config["retry_backoff_ms"]) / 1000)
        return messages

    def _detect_fencing(self, request: Any, response: Any) -> None:
        """After fencing, kafka-python only stops its heartbeats, and continues to consume.

        Test: `test_fenced_consumer_raises`.
        """
        if getattr(response, "error_code", None) == errors.FencedInstanceIdError.errno:
            self._is_fenced = True
