"""Partitioning of published records. Kafka preserves order only within a partition."""

import hashlib

from ..io.formats import json
from ..io.records import RecordError
from ..pipeline.fields import UNLEARN_FIELD, Fields, index_by_path
from ..pipeline.values import parse_number
from .client import select_partition


class LabelPartitioner:
    """Selects the same partition for a label and for its corrections.

    The partition is explicit, and records get no key: in a compacted topic, a label would delete
    the earlier labels with its key.
    """

    def __init__(self, fields: Fields, partition_count: int) -> None:
        self._id_path = fields.id_path
        self._label_path = fields.label_path
        self._partition_count = partition_count

    def select_partition(self, value: bytes) -> int | None:
        """Return the partition for a label's id, or else its features; None for other records."""
        if self._partition_count == 1:
            return 0
        try:
            record = index_by_path(json.decode_json(value))
        except RecordError:
            return None
        if record.pop(self._label_path, None) is None:
            return None
        record.pop(UNLEARN_FIELD, None)
        record_id = record.pop(self._id_path, None)
        if record_id is None or not (key := str(record_id).strip().encode(errors="replace")):
            features = sorted((name, _normalize_value(field)) for name, field in record.items())
            present_features = [(name, text) for name, text in features if text != "nan"]
            key = hashlib.sha256(ascii(present_features).encode()).digest()
        return select_partition(key, self._partition_count)


def _normalize_value(value: object) -> str:
    """Return the same text for 1, 1.0 and "1", and "nan" for every missing value."""
    number = parse_number(value)
    return str(value if number is None else number)
