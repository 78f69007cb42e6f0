"""A typed adapter for kafka-python, and the only code that uses its internals.

Other modules import from this package, and take only the exception classes from kafka-python.
The package imports nothing from the services that use it.

Because of the internals, kafka-python's version is pinned. The docstring of each override names
the fault that it fixes and the test that covers it, or the measured gain. The tests in
`tests/consumers/kafka/client/` also assert each fault with the override removed, so they fail
when a later version makes an override unnecessary. `python -m benchmarks.kafka_patches` measures
the overrides that exist for speed.
"""

from .admin import Admin, TopicMetadata
from .consumer import Consumer
from .error_messages import describe_kafka_error
from .factory import ClientFactory
from .group_consumer import GroupConsumer
from .partitioner import select_partition
from .producer import MAX_REQUEST_BYTES, PendingBatch, PendingRecord, Producer
from .record_batches import MAX_HEADERS
from .record_reader import RecordReader
from .settings import REQUEST_TIMEOUT_MS, read_settings
from .topic_consumer import TopicConsumer
from .topic_creation import ensure_topics
from .types import Message, OffsetAndMetadata, RecordLocation, TopicPartition

__all__ = [
    "MAX_HEADERS",
    "MAX_REQUEST_BYTES",
    "REQUEST_TIMEOUT_MS",
    "Admin",
    "ClientFactory",
    "Consumer",
    "GroupConsumer",
    "Message",
    "OffsetAndMetadata",
    "PendingBatch",
    "PendingRecord",
    "Producer",
    "RecordLocation",
    "RecordReader",
    "TopicConsumer",
    "TopicMetadata",
    "TopicPartition",
    "describe_kafka_error",
    "ensure_topics",
    "read_settings",
    "select_partition",
]
