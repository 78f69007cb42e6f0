"""A model and the service state that is saved with it, in one atomic write.

The state is stored under these keys of `model.metadata`. Other keys belong to the user.

    schema         the pipeline's schema
    offsets        the next offset in each partition of the labels topic
    labels_topic   that topic's id, its record digests and its skipped ranges
    feedback       the deduplication state of feedback
    journal        the sequence number of the last journal entry that the model has learned
    inputs         the input topic and consumer group that a worker has started on

Stored keys never change. They are spelled out here, and are independent of attribute names.
"""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from streamgen.core.estimator import Estimator
from streamgen.core.validation import Label
from streamgen.persistence import model_file

from .label_offsets import DigestHistory, LabelOffsets, OffsetRange, RecordDigest

type _JsonObject = dict[str, Any]

_RESERVED_KEYS = frozenset({"schema", "offsets", "labels_topic", "feedback", "journal", "inputs"})


class DeduplicationState(NamedTuple):
    """The serialized form of the store that makes feedback exactly-once."""

    #: The distinct labels, which `entries` refer to by index.
    labels: tuple[Label, ...]
    #: Fixed-size records, oldest first.
    entries: bytes


class InputGroup(NamedTuple):
    """An input topic, and the consumer group whose initial offsets in it have been set."""

    topic: str
    group: str


@dataclass(frozen=True)
class Checkpoint:
    """A model with the state that a service needs to resume from it.

    A field is None if the model has no such state, or if the program that writes the checkpoint
    does not manage it. Writing leaves the stored value of such a field unchanged, so `train`
    preserves a worker's offsets.
    """

    model: Estimator
    #: The result of `ModelPipeline.export_schema`.
    schema: _JsonObject | None = None
    label_offsets: LabelOffsets | None = None
    deduplication: DeduplicationState | None = None
    journal_position: int | None = None
    input_group: InputGroup | None = None

    @classmethod
    def from_model(cls, model: Estimator) -> Self:
        """Return the checkpoint in `model.metadata`. Raise `ValueError` if it is malformed."""
        metadata = model.metadata

        def decode_key[T](key: str, decode: Callable[[Any], T]) -> T | None:
            try:
                return decode(metadata[key]) if metadata.get(key) else None
            except (ValueError, TypeError, LookupError, AttributeError) as error:
                raise ValueError(
                    f"model.metadata[{key!r}] is reserved for streamgen's services, and its "
                    f"value is malformed ({type(error).__name__}: {error})"
                ) from error

        topic_state = metadata.get("labels_topic", {})
        return cls(
            model,
            schema=metadata.get("schema"),
            label_offsets=decode_key("offsets", lambda value: _decode_offsets(value, topic_state)),
            deduplication=decode_key("feedback", _decode_deduplication),
            journal_position=decode_key("journal", int),
            input_group=decode_key("inputs", _decode_input_group),
        )

    def has_started_group(self, input_group: InputGroup) -> bool:
        """Return whether a worker has run this model with `input_group`."""
        if self.input_group is None:  # format 1 has offsets, and does not name the group
            return self.label_offsets is not None
        return self.input_group == input_group

    def get_user_metadata(self) -> dict[str, Any]:
        """Return the items of `model.metadata` that are not part of a checkpoint."""
        items = self.model.metadata.copy().items()  # another thread may add a key
        return {key: value for key, value in items if key not in _RESERVED_KEYS}

    def serialize(self) -> list[bytes | memoryview]:
        """Update `model.metadata`, and return the chunks of the model file.

        The chunks are views of the model, and are valid until it is next updated.
        """
        self.model.metadata.update(self._encode_metadata())
        return model_file.serialize_model_chunks(self.model)

    def _encode_metadata(self) -> _JsonObject:
        metadata: _JsonObject = {}
        if self.input_group is not None:
            metadata["inputs"] = {"topic": self.input_group.topic, "group": self.input_group.group}
        if self.label_offsets is not None:
            metadata["offsets"] = self.label_offsets.export_offsets()
            metadata["labels_topic"] = _encode_topic_state(self.label_offsets)
        if self.deduplication is not None:
            metadata["feedback"] = {
                "labels": list(self.deduplication.labels),
                "entries": np.frombuffer(self.deduplication.entries, np.uint8),
            }
        if self.schema is not None:
            metadata["schema"] = self.schema
        if self.journal_position is not None:
            metadata["journal"] = self.journal_position
        return metadata


def _encode_topic_state(offsets: LabelOffsets) -> _JsonObject:
    return {
        "id": offsets.topic_id,
        "last_records": {
            str(partition): {"offset": record.offset, "digest": record.digest}
            for partition, record in sorted(offsets.last_records.items())
        },
        "trails": {
            str(partition): _encode_history(history)
            for partition, history in sorted(offsets.histories.items())
        },
        "skipped": [str(skipped) for skipped in sorted(offsets.skipped_ranges)],
    }


def _decode_offsets(offsets_by_topic: _JsonObject, topic_state: _JsonObject) -> LabelOffsets:
    ((topic, next_offsets),) = offsets_by_topic.items()
    last_records = {
        int(partition): RecordDigest(offset=record["offset"], digest=record["digest"])
        for partition, record in topic_state.get("last_records", {}).items()
    }
    # Format 1 stores no histories, so only their record counts are known.
    histories = {
        partition: DigestHistory(record_count=record.offset + 1)
        for partition, record in last_records.items()
    }
    for partition, history in topic_state.get("trails", {}).items():
        histories[int(partition)] = _decode_history(history)
    return LabelOffsets(
        topic=topic,
        topic_id=topic_state.get("id"),
        next_offsets={int(partition): offset for partition, offset in next_offsets.items()},
        last_records=last_records,
        histories=histories,
        skipped_ranges=set(map(OffsetRange.from_string, topic_state.get("skipped", []))),
    )


def _encode_history(history: DigestHistory) -> _JsonObject:
    return {
        "count": history.record_count,
        "first": base64.b64encode(history.first_digests).decode(),
        "latest": base64.b64encode(history.recent_digests).decode(),
        "awaited": base64.b64encode(history.pending_digests).decode(),
        "epoch": history.leader_epoch,
    }


def _decode_history(stored: _JsonObject) -> DigestHistory:
    return DigestHistory(
        record_count=stored["count"],
        first_digests=base64.b64decode(stored["first"]),
        recent_digests=base64.b64decode(stored["latest"]),
        pending_digests=base64.b64decode(stored["awaited"]),
        leader_epoch=stored["epoch"],
    )


def _decode_deduplication(stored: _JsonObject) -> DeduplicationState:
    return DeduplicationState(labels=tuple(stored["labels"]), entries=bytes(stored["entries"]))


def _decode_input_group(stored: _JsonObject) -> InputGroup:
    return InputGroup(topic=stored["topic"], group=stored["group"])
