"""New topics for one test or benchmark, with methods to write and read them."""

import contextlib
import json
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kafka import KafkaConsumer, TopicPartition, errors

from streamgen.consumers.kafka import Topics, publish
from streamgen.consumers.kafka.client import Admin, ClientFactory, Message
from tests.support.waiting import wait_until

# Each metadata request goes to a random broker, so this many usually reach them all.
_METADATA_SAMPLE_COUNT = 5


def create_admin(bootstrap_servers: str) -> Admin:
    """Return an admin client whose timeout suits a busy machine."""
    return ClientFactory(bootstrap_servers, {"request_timeout_ms": 30_000}).create_admin()


class TopicSet:
    """A worker's four topics and its group, with unique names so that tests can share a broker.

    `partitions` applies to the input topic. The others have one partition.
    """

    def __init__(self, address: str, partitions: int = 1) -> None:
        self.address = address
        self.group = name = f"streamgen-{uuid.uuid4().hex[:12]}"
        self.topics = Topics(f"{name}-in", f"{name}-labels", f"{name}-out", f"{name}-dead")
        for topic in vars(self.topics).values():
            self.create_topic(topic, partitions if topic == self.topics.input else 1)

    def create_admin(self) -> Admin:
        return create_admin(self.address)

    def create_topic(
        self, topic: str, partitions: int = 1, broker_ids: Sequence[int] = (), **configs: str
    ) -> None:
        """Create `topic` with a replica on each of `broker_ids`; by default, on every broker."""
        specification: dict[str, Any]
        with self.create_admin() as admin:
            if broker_ids:
                assignments = {partition: list(broker_ids) for partition in range(partitions)}
                specification = {"assignments": assignments}
            else:
                # noida-db does not support DescribeCluster.
                broker_count = len(admin._manager.cluster.brokers())
                specification = {"num_partitions": partitions, "replication_factor": broker_count}
                configs = {"min.insync.replicas": str(broker_count // 2 + 1), **configs}
            admin.create_topics({topic: {**specification, "configs": configs}})
        self._wait_for_partition_count(topic, partitions)

    def delete_topic(self, topic: str) -> None:
        with self.create_admin() as admin:
            admin.delete_topics([topic])
        self._wait_for_partition_count(topic, 0)

    def recreate_topic(self, topic: str, *args: Any, **kwargs: Any) -> None:
        """Delete `topic`, and create it with the arguments of `create_topic`."""
        self.delete_topic(topic)
        self.create_topic(topic, *args, **kwargs)

    def set_partition_count(self, topic: str, partition_count: int) -> None:
        with self.create_admin() as admin:
            admin.create_partitions({topic: partition_count})
        self._wait_for_partition_count(topic, partition_count)

    def publish_records(self, topic: str, records: Iterable[Mapping[str, Any] | bytes]) -> int:
        return publish(records, bootstrap_servers=self.address, topic=topic)

    @contextlib.contextmanager
    def open_consumer(self, topic: str) -> Iterator[KafkaConsumer]:
        """Yield an unpatched consumer, so that our client is checked against another one."""
        with KafkaConsumer(
            bootstrap_servers=self.address, auto_offset_reset="earliest", max_poll_records=10_000
        ) as consumer:
            partitions = consumer.partitions_for_topic(topic)
            consumer.assign([TopicPartition(topic, partition) for partition in partitions])
            yield consumer

    def read_messages(self, topic: str) -> list[Message]:
        """Return all messages that `topic` currently holds."""
        messages = []
        with self.open_consumer(topic) as consumer:
            end_offsets = consumer.end_offsets(list(consumer.assignment()))
            while any(consumer.position(partition) < end for partition, end in end_offsets.items()):
                messages += [message for batch in consumer.poll(100).values() for message in batch]
        return messages

    def read_values(self, topic: str) -> list[Any]:
        """Return the decoded JSON values of all messages in `topic`."""
        return [json.loads(message.value or b"") for message in self.read_messages(topic)]

    def sum_committed_offsets(self, group_suffix: str = "") -> int:
        """Return the sum of the committed offsets of the group named `group + group_suffix`."""
        group = self.group + group_suffix
        while True:
            with contextlib.suppress(errors.RetriableError), self.create_admin() as admin:
                positions = admin.list_group_offsets(group)[group]
                return sum(position.offset for position in positions.values())

    def _wait_for_partition_count(self, topic: str, partition_count: int) -> None:
        def is_propagated() -> bool:
            with self.create_admin() as admin:
                return all(
                    len(admin.describe_topics([topic])[0]["partitions"]) == partition_count
                    for _ in range(_METADATA_SAMPLE_COUNT)
                )

        wait_until(is_propagated, f"{topic} to have {partition_count} partitions on every broker")
