"""kafka-python's named tuples, with the field types that it does not declare."""

from typing import TYPE_CHECKING, NamedTuple

__all__ = ["Headers", "Message", "OffsetAndMetadata", "RecordLocation", "TopicPartition"]

type Headers = list[tuple[str, bytes | None]]
#: A partition and an offset in it.
type RecordLocation = tuple[int, int]

if TYPE_CHECKING:

    class TopicPartition(NamedTuple):
        topic: str
        partition: int

    class OffsetAndMetadata(NamedTuple):
        offset: int
        metadata: str = ""
        #: -1 if unknown.
        leader_epoch: int = -1

    class Message(NamedTuple):
        """A consumed record. The size of an absent key, value or header list is -1."""

        topic: str
        partition: int
        leader_epoch: int
        offset: int
        timestamp: int
        timestamp_type: int
        key: bytes | None
        value: bytes | None
        headers: Headers
        checksum: int | None
        serialized_key_size: int
        serialized_value_size: int
        serialized_header_size: int

else:
    from kafka import OffsetAndMetadata, TopicPartition
    from kafka.consumer.fetcher import ConsumerRecord as Message
