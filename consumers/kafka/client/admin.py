"""The admin client: topic metadata, offsets and configuration, and consumer group offsets."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource
from kafka.protocol.consumer import OffsetSpec

from .network import NetworkClient
from .types import OffsetAndMetadata, TopicPartition

# How long an offset lookup follows a leader change. The caller then reports the failure.
_OFFSET_LOOKUP_TIMEOUT_MS = 1_000


class Admin(KafkaAdminClient):  # type: ignore[misc]
    """`KafkaAdminClient` with typed queries. Any thread may use it."""

    def __init__(self, **configs: Any) -> None:
        super().__init__(**configs, kafka_client=NetworkClient)

    def get_topic_metadata(self, topic: str) -> TopicMetadata:
        """Request the metadata of `topic`. Raise `UnknownTopicOrPartitionError` if it is absent."""
        (description,) = self.describe_topics([topic])
        error_type = errors.for_code(description["error_code"])
        if error_type is errors.UnknownTopicOrPartitionError:
            raise error_type(f"the topic {topic!r} does not exist; create it again")
        if error_type is not errors.NoError:
            raise error_type(topic)
        return TopicMetadata(self, topic, description)

    def get_topic_config(self, topic: str) -> dict[str, str | None]:
        """Return the configuration of `topic`, with defaults. This requires DescribeConfigs."""
        response = self.describe_configs([ConfigResource("topic", topic)], config_filter="all")
        entries = response.get("topic", {}).get(topic, {})
        return {name: entry.get("value") for name, entry in entries.items()}

    def get_group_offsets(self, group: str, topic: str) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return the offsets that `group` has committed in `topic`; empty for an unknown group."""
        try:
            offsets = self.list_group_offsets(group)[group]
        except errors.GroupIdNotFoundError:
            return {}
        return {
            topic_partition: position
            for topic_partition, position in offsets.items()
            if topic_partition.topic == topic and position.offset >= 0
        }

    async def _find_coordinator_ids(self, *args: Any, **kwargs: Any) -> Any:
        """kafka-python caches a group's coordinator, and still uses it after it has moved.

        Test: `test_admin_looks_up_moved_coordinator`.
        """
        self._manager.cluster._coordinators.clear()
        return await super()._find_coordinator_ids(*args, **kwargs)

    async def _send_request_to_controller(self, *args: Any, **kwargs: Any) -> Any:
        """kafka-python caches the controller, and still uses it after it has left the cluster.

        Test: `test_admin_looks_up_moved_controller`.
        """
        self._controller_id = None
        return await super()._send_request_to_controller(*args, **kwargs)


class TopicMetadata:
    """One broker's metadata for a topic, which may briefly lag behind the cluster.

    The offset methods send a request on each call, and return offsets by partition.
    """

    def __init__(self, admin: Admin, name: str, description: Mapping[str, Any]) -> None:
        self._admin = admin
        self.name = name
        #: None on brokers without topic ids.
        self.id = str(description["topic_id"]) if description.get("topic_id") else None
        entries = {entry["partition_index"]: entry for entry in description["partitions"]}
        self.partitions: list[int] = sorted(entries)
        #: By partition; an epoch increases with each leader change.
        self.leader_epochs: dict[int, int | None] = {
            partition: entry.get("leader_epoch") for partition, entry in entries.items()
        }
        self._leaderless_partitions = {
            partition for partition, entry in entries.items() if entry["leader_id"] < 0
        }

    def get_start_offsets(self) -> dict[int, int]:
        """Return the offsets of the oldest retained records."""
        return self._list_offsets(OffsetSpec.EARLIEST, self.partitions)

    def get_end_offsets(self, partitions: Iterable[int] | None = None) -> dict[int, int]:
        """Return the last stable offsets, which precede any open transaction."""
        return self._list_offsets(
            OffsetSpec.LATEST, self.partitions if partitions is None else partitions
        )

    def get_high_watermarks(self) -> dict[int, int]:
        """Return the offsets after the last acknowledged records, open transactions included."""
        return self._list_offsets(OffsetSpec.LATEST, self.partitions, "read_uncommitted")

    def _list_offsets(
        self,
        offset_spec: int,
        partitions: Iterable[int],
        isolation_level: Literal["read_committed", "read_uncommitted"] = "read_committed",
    ) -> dict[int, int]:
        request = {TopicPartition(self.name, partition): offset_spec for partition in partitions}
        for _, partition in request:
            if partition in self._leaderless_partitions:
                raise errors.LeaderNotAvailableError(f"{self.name}[{partition}] has no leader")
        response = self._admin.list_partition_offsets(
            request, isolation_level, _OFFSET_LOOKUP_TIMEOUT_MS
        )
        return {partition: result.offset for (_, partition), result in response.items()}
