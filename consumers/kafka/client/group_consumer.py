"""A consumer group member, for the input topic or the feedback topic."""

import contextlib
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

from kafka import errors
from kafka.admin import MemberToRemove

from .admin import Admin
from .factory import ClientFactory
from .settings import REQUEST_TIMEOUT_MS
from .types import Message, OffsetAndMetadata, TopicPartition

type Positions = dict[TopicPartition, OffsetAndMetadata]

log = logging.getLogger("streamgen.worker")

# Leaving is retried, because a coordinator that has just moved is still loading its groups.
_LEAVE_TIMEOUT_SECONDS = 3
_LEAVE_BACKOFF_SECONDS = 0.2


class GroupConsumer:
    """Consumes this worker's partitions of `topic`. It joins `group` at the first `poll`.

    It is a static member, so a worker that restarts after a crash gets its partitions back
    immediately, and the group does not wait for the old session to expire. The setting
    `group_instance_id` takes precedence over `instance_id`.
    """

    def __init__(
        self, clients: ClientFactory, admin: Admin, topic: str, group: str, instance_id: str
    ) -> None:
        self._instance_id = clients.settings.get("group_instance_id", instance_id)
        self._consumer = clients.create_consumer(
            group_id=group, group_instance_id=self._instance_id
        )
        self._consumer.subscribe([topic])
        self._starts_at_end = clients.settings.get("auto_offset_reset") == "latest"
        self._admin = admin
        self._topic = topic
        self._topic_id: str | None = None
        self._group = group
        #: The topic's partitions when the group was last found to have assigned them all.
        self._verified_partitions: set[int] = set()
        #: Where a new group starts, if not at the start of the topic.
        self._initial_positions: Positions = {}
        self._committed_positions: Positions = {}
        self._assignment: set[TopicPartition] = set()
        self._end_offsets: dict[int, int] = {}

    def initialize_offsets(self, is_new_subscription: bool) -> None:
        """Apply `auto_offset_reset="latest"`: commit the end offsets for a group that has none.

        `is_new_subscription` is False if the caller's checkpoint records that it has already
        consumed this topic in this group. A partition without a committed offset is then new, or
        its offset has expired, and starting at its end would skip inputs.
        """
        if not (self._starts_at_end and is_new_subscription) or self._fetch_committed_positions():
            return
        end_offsets = self._admin.get_topic_metadata(self._topic).get_end_offsets()
        self._initial_positions = {
            TopicPartition(self._topic, partition): OffsetAndMetadata(offset)
            for partition, offset in end_offsets.items()
        }
        # The request is rejected if the group has members, which have then made the same one.
        results = self._admin.alter_group_offsets(self._group, self._initial_positions)
        for error_type in results.values():
            if issubclass(error_type, errors.RetriableError):
                raise error_type(self._group)

    def close(self) -> None:
        """Close and leave the group. A static member would keep its partitions until it expires."""
        member_id = self._consumer.group_metadata().member_id
        self._consumer.close(autocommit=False, timeout_ms=REQUEST_TIMEOUT_MS)
        deadline = time.monotonic() + _LEAVE_TIMEOUT_SECONDS
        while member_id and time.monotonic() < deadline:
            try:
                member = MemberToRemove(member_id, self._instance_id)
                self._admin.remove_group_members(self._group, [member])
                return
            except errors.RetriableError:
                time.sleep(_LEAVE_BACKOFF_SECONDS)
            except errors.KafkaError:
                return

    def has_group_started(self) -> bool:
        """Return whether the group has members, or committed offsets in the topic."""
        with contextlib.suppress(errors.GroupIdNotFoundError):
            if self._describe_group()["members"]:
                return True
        return bool(self._fetch_committed_positions())

    @property
    def is_joined(self) -> bool:
        """Whether the consumer has a valid assignment, and no rebalance is due."""
        return self._consumer.is_joined

    @property
    def partitions(self) -> set[int]:
        """The partitions that were assigned at the last `poll`."""
        return {partition for _, partition in self._assignment}

    @property
    def lag(self) -> int:
        """The number of offsets after this consumer's last commit, in its partitions."""
        high_watermarks = self._consumer.get_high_watermarks()
        lag = 0
        for topic_partition, position in self._committed_positions.items():
            if topic_partition in self._assignment:
                end_offset = max(
                    high_watermarks.get(topic_partition, 0),
                    self._end_offsets.get(topic_partition.partition, 0),
                )
                lag += max(end_offset - position.offset, 0)
        return lag

    def make_committed_check(self) -> Callable[[], bool]:
        """Return a predicate: has the group committed every record that the topic holds now?"""
        metadata = self._admin.get_topic_metadata(self._topic)
        start_offsets, end_offsets = metadata.get_start_offsets(), metadata.get_end_offsets()

        def is_committed() -> bool:
            positions = self._fetch_committed_positions()
            offsets = {partition: position.offset for (_, partition), position in positions.items()}
            return all(
                max(offsets.get(partition, 0), start_offsets[partition]) >= end_offset
                for partition, end_offset in end_offsets.items()
            )

        return is_committed

    def poll(self, fetch: bool = True) -> list[Message]:
        """Return the next batch without blocking. If `fetch` is False, only keep the membership."""
        if not self.is_joined:
            self._consumer.advance_join()
            return []
        if self._assignment != self._consumer.assignment():
            self._assignment = self._consumer.assignment()
            log.info("reading partitions %s of %s", sorted(self.partitions), self._topic)
        if unpositioned := self._consumer.get_unpositioned_partitions():
            positions = self._initial_positions | self._fetch_committed_positions()
            for topic_partition in unpositioned:
                self._consumer.seek_with_epoch(topic_partition, positions.get(topic_partition))
        if not fetch:
            self._consumer.record_poll()
            return []
        try:
            return [message for batch in self._consumer.poll().values() for message in batch]
        except errors.OffsetOutOfRangeError as error:
            self._reset_positions(dict.fromkeys(error.args[0]), "no longer has the group's offset")
        except errors.LogTruncationError as error:
            self._reset_positions(error.divergent_offsets, "was truncated by a leader change")
        return []

    def commit(self, pending_offsets: Mapping[int, int] | None = None) -> None:
        """Commit everything that `poll` has returned.

        `pending_offsets` gives, by partition, the first offset that is not processed yet. The
        commit stops there.
        """
        positions = self._consumer.get_positions()
        for partition, offset in (pending_offsets or {}).items():
            topic_partition = TopicPartition(self._topic, partition)
            if position := positions.get(topic_partition):
                positions[topic_partition] = OffsetAndMetadata(min(offset, position.offset))
        if positions and positions != self._committed_positions and self._consumer.can_commit:
            # After a rebalance, the next owner of the partitions processes the last batch again.
            with contextlib.suppress(errors.CommitFailedError, errors.RebalanceInProgressError):
                self._consumer.commit(positions, timeout_ms=REQUEST_TIMEOUT_MS)
                self._committed_positions = positions

    def check_topic(self) -> None:
        """Handle a recreated topic and new partitions. Raise if an assigned one is unavailable."""
        metadata = self._admin.get_topic_metadata(self._topic)
        if self.is_joined:
            if self._topic_id not in (metadata.id, None):
                self._initial_positions = {}
                self._reset_positions(dict.fromkeys(self._consumer.assignment()), "was recreated")
            self._topic_id = metadata.id
            self._ensure_partitions_assigned(set(metadata.partitions))
        self._end_offsets = metadata.get_end_offsets(self.partitions & set(metadata.partitions))

    def _ensure_partitions_assigned(self, partitions: set[int]) -> None:
        """Request a rebalance if one of `partitions` is assigned to no member.

        The group leader normally does this, but a restarted static member is not told that it is
        the leader.
        """
        if partitions == self._verified_partitions:
            return
        description = self._describe_group()
        unassigned = partitions - {
            partition
            for member in description["members"]
            if member["member_assignment"]
            for assignment in member["member_assignment"]["assigned_partitions"]
            if assignment["topic"] == self._topic
            for partition in assignment["partitions"]
        }
        if unassigned:
            self._consumer.request_rebalance()
        # If the group cannot be described, rebalance only once.
        if description["error"] or not unassigned:
            self._verified_partitions = partitions

    def _describe_group(self) -> dict[str, Any]:
        return dict(self._admin.describe_groups([self._group])[self._group])

    def _fetch_committed_positions(self) -> Positions:
        return self._admin.get_group_offsets(self._group, self._topic)

    def _reset_positions(
        self, positions: Mapping[TopicPartition, OffsetAndMetadata | None], reason: str
    ) -> None:
        """Log `reason` and seek to `positions`. None stands for the start of a partition."""
        for topic_partition, position in positions.items():
            log.warning(
                "%s[%d] %s, so unprocessed records may have been deleted; resuming from %s",
                *topic_partition,
                reason,
                "its oldest record" if position is None else f"offset {position.offset}",
            )
            self._consumer.seek_with_epoch(topic_partition, position)
