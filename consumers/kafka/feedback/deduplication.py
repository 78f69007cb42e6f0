"""The last feedback applied to each id. It is part of the checkpoint, so replicas agree on it."""

import hashlib
import struct
from itertools import islice
from typing import NamedTuple

from streamgen.core.validation import Label

from ...io.records import normalize_name
from ...runtime.checkpoint import DeduplicationState
from ..client import RecordLocation
from .header import FeedbackPosition

#: The store retains at least this number of the most recent ids, and evicts a tenth at a time.
RETAINED_ID_COUNT = 200_000
_KEY_BYTES = 8
# Stored layout: the key; the feedback's partition, offset and timestamp; the input's partition and
# offset; the label's index.
_ENTRY = struct.Struct("<8siqqiqi")


class AppliedFeedback(NamedTuple):
    position: FeedbackPosition
    input_location: RecordLocation
    #: None once it has been unlearned.
    label: Label


def compute_deduplication_key(record_id: object, user: object) -> bytes:
    """Hash an id with its input's user, because each user has a separate label for an id."""
    text = f"{record_id}\0{normalize_name(str(user))}".encode(errors="replace")
    return hashlib.blake2b(text, digest_size=_KEY_BYTES).digest()


class DeduplicationStore:
    def __init__(self, state: DeduplicationState | None = None) -> None:
        labels, packed = state or DeduplicationState(labels=(None,), entries=b"")
        self._labels: list[Label] = list(labels)
        starts = range(0, len(packed), _ENTRY.size)
        entries = (packed[start : start + _ENTRY.size] for start in starts)
        #: Packed entries by key, least recently updated first.
        self._entries = {entry[:_KEY_BYTES]: entry for entry in entries}

    def export_state(self) -> DeduplicationState | None:
        """Return the state for a checkpoint; None if no feedback has been applied."""
        if not self._entries:
            return None
        return DeduplicationState(tuple(self._labels), b"".join(self._entries.values()))

    def get_feedback(self, key: bytes) -> AppliedFeedback | None:
        if (entry := self._entries.get(key)) is None:
            return None
        _, *position, partition, offset, label_index = _ENTRY.unpack(entry)
        label = self._labels[label_index]
        return AppliedFeedback(FeedbackPosition(*position), (partition, offset), label)

    def put_feedback(self, key: bytes, feedback: AppliedFeedback) -> None:
        if feedback.label not in self._labels:
            self._labels.append(feedback.label)
        label_index = self._labels.index(feedback.label)
        entry = _ENTRY.pack(key, *feedback.position, *feedback.input_location, label_index)
        self._entries.pop(key, None)
        self._entries[key] = entry
        if len(self._entries) > RETAINED_ID_COUNT + RETAINED_ID_COUNT // 10:
            evicted_count = len(self._entries) - RETAINED_ID_COUNT
            self._entries = dict(islice(self._entries.items(), evicted_count, None))
