"""Checks that topics exist, and creates missing ones with durable settings."""

from collections.abc import Collection, Mapping
from typing import Any

from kafka import errors

from .admin import Admin

# The smallest replication factor at which writes stay durable and available with one broker down.
_MIN_REPLICATION_FACTOR = 3
_BROKER_DEFAULT = -1
# A new worker needs every label, regardless of the cluster's defaults.
_LABELS_TOPIC_CONFIG = {
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "unclean.leader.election.enable": "false",
}
_REPLICATION_FACTOR_ERRORS = errors.InvalidReplicationFactorError, errors.PolicyViolationError


def ensure_topics(admin: Admin, topics: Collection[str], labels_topic: str, create: bool) -> None:
    """Create the missing `topics` if `create` is set; otherwise raise `ValueError` for them.

    `labels_topic` is created with unlimited retention, and with one partition, so that all workers
    learn its labels in the same order.
    """
    missing = [topic for topic in dict.fromkeys(topics) if not _has_topic(admin, topic)]
    if missing and not create:
        raise ValueError(
            f"the cluster has no topic {', '.join(map(repr, missing))}; "
            "check the name, or pass --create-topics"
        )
    for topic in missing:
        if topic == labels_topic:
            _create_topic(admin, topic, partition_count=1, config=_LABELS_TOPIC_CONFIG)
        else:
            _create_topic(admin, topic, partition_count=_BROKER_DEFAULT, config={})
    admin.wait_for_topics(missing)


def _has_topic(admin: Admin, topic: str) -> bool:
    try:
        admin.get_topic_metadata(topic)
    except errors.UnknownTopicOrPartitionError:
        return False
    return True


def _create_topic(
    admin: Admin, topic: str, partition_count: int, config: Mapping[str, str]
) -> None:
    """Lower the replication factor until the cluster accepts it.

    Metadata cannot give the limit, because the cluster also counts brokers that are down.
    """

    def request_creation(replication_factor: int, validate_only: bool = False) -> dict[str, Any]:
        defaults = {"cleanup.policy": "delete"}
        if replication_factor >= _MIN_REPLICATION_FACTOR:
            defaults["min.insync.replicas"] = str(replication_factor // 2 + 1)
        specification = {
            "num_partitions": partition_count,
            "replication_factor": replication_factor,
            "configs": {**defaults, **config},
        }
        response = admin.create_topics(
            {topic: specification}, validate_only=validate_only, raise_errors=False
        )
        return dict(response["topics"][0])

    dry_run = request_creation(_BROKER_DEFAULT, validate_only=True)
    max_factor = max(dry_run.get("replication_factor") or 0, _MIN_REPLICATION_FACTOR)
    for replication_factor in [*range(max_factor, 0, -1), _BROKER_DEFAULT]:
        result = request_creation(replication_factor)
        error_type = errors.for_code(result["error_code"])
        # Another worker may have created the topic concurrently.
        if error_type in (errors.NoError, errors.TopicAlreadyExistsError):
            return
        if error_type not in _REPLICATION_FACTOR_ERRORS:
            break
    raise error_type(f"cannot create the topic {topic!r}: {result.get('error_message')}")
