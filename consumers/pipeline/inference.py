"""Field type inference: from a field's name, and from its values in labeled records."""

import math
import re
from typing import Final, Literal, Self

import msgspec
from msgspec.structs import replace

from streamgen.core.validation import FeatureName

from ..io.records import RAW_MAIL_FIELD, normalize_name

#: These strings are stored in model files, and shown by `inspect`.
type FieldType = Literal["number", "category", "text", "row number"]
NUMBER: Final = "number"
CATEGORY: Final = "category"
TEXT: Final = "text"
ROW_NUMBER: Final = "row number"

#: The fields that hold a message's content.
BODY_FIELDS = frozenset({RAW_MAIL_FIELD, "text", "body", "message", "content", "subject", "title"})
#: The fields that make up a message. The three added names are common for other data too.
TEXT_FIELDS = BODY_FIELDS | {"from", "sender", "to"}

#: A field's type is fixed once this many labeled records have had a value for it.
TYPE_INFERENCE_LABEL_COUNT = 50
# A field with this many distinct numbers and no text value is not a status code.
_STRICT_DISTINCT_COUNT = 3
# The outlier threshold is this multiple of an accepted magnitude, and a value is an outlier at this
# multiple of the threshold: a million times as large as the values before it.
_OUTLIER_FACTOR = 1e3
# Instruments report an overload as a value near the largest float32.
_OVERLOAD_MAGNITUDE = 1e30
# This many distinct outliers of similar magnitude are a change of scale, and are learned.
_SCALE_CHANGE_OUTLIER_COUNT = 10

# Names of identifiers, timestamps and origins, without spaces and punctuation.
_METADATA_NAME = re.compile(
    r"unnamed\d+|index(?:level\d+)?|idx|udi|uid|seq|sequence|fcnt(?:up)?|device|deveui|devaddr"
    r"|(?:row|line|record|seq|sequence|serial|frame|sample)(?:no|nr|num|number|index|counter)"
    r"|row|rownames?|slno|sno|counter|framecount|datetime|(?:created|updated|received)at"
    r"|(?:device|sensor|product|user|customer|machine|record|sample|message|msg|row|node"
    r"|station|session|passenger|patient|order|unit|event|request|trace)id"
)
_METADATA_SUFFIXES = frozenset({"id", "uuid", "guid", "eui", "imei", "timestamp", "ts", "date"})
_NAME_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]+")


def get_leaf_name(path: str) -> str:
    """Return the last component of `path` that is not an array index."""
    components = path.split(".")
    return next((name for name in reversed(components) if not name.isdecimal()), components[-1])


def is_metadata_field(key: str) -> bool:
    """Return whether `key` names a record's identifier, timestamp or origin."""
    path = normalize_name(key)
    tokens = [normalize_name(token) for token in _NAME_TOKEN.findall(get_leaf_name(key))]
    return bool(
        path in ("", "#")
        or _METADATA_NAME.fullmatch("".join(filter(str.isalnum, path)))
        or _METADATA_NAME.fullmatch("".join(tokens))
        or _METADATA_SUFFIXES.intersection(tokens[-1:])
        or "timestamp" in path.split(".")
    )


class FieldProfile(msgspec.Struct, frozen=True):
    """Statistics of one field over the labeled records, and the type that follows from them.

    Each `observe_*` method returns the profile after one more value. It returns `self` if the value
    cannot change anything, so callers detect a change by identity.
    """

    #: The field's name as the model has it, not normalized.
    name: FeatureName
    field_type: FieldType = NUMBER
    #: Whether the field has been passed to the model.
    is_active: bool = False
    #: The type at activation. A model's feature cannot change type, so another gets another name.
    initial_type: FieldType = NUMBER
    #: The labeled records that had a value for it, up to `TYPE_INFERENCE_LABEL_COUNT`.
    label_count: int = 0
    #: The first `_STRICT_DISTINCT_COUNT` distinct numbers.
    distinct_numbers: tuple[float, ...] = ()
    has_text_value: bool = False
    #: Whether a non-numeric value is an error. Otherwise it is a missing value.
    is_strict: bool = False
    #: The last number, as long as each has been one more than the previous one.
    last_sequence_value: float | None = None
    #: Magnitudes up to this need no outlier check. In a labeled record, a magnitude that is still
    #: above it after `observe_number` is masked as missing.
    outlier_threshold: float = _OUTLIER_FACTOR
    #: The most recent masked magnitudes.
    outliers: tuple[float, ...] = ()

    @property
    def is_type_fixed(self) -> bool:
        return self.label_count >= TYPE_INFERENCE_LABEL_COUNT

    @property
    def feature_name(self) -> FeatureName:
        """The name under which the field is passed to the model."""
        if self.field_type == self.initial_type:
            return self.name
        return f"{self.name} ({self.field_type})"

    def observe_category(self) -> Self:
        if self.is_type_fixed:
            return self
        return replace(
            self, field_type=CATEGORY, label_count=self.label_count + 1, last_sequence_value=None
        )

    def observe_text(self) -> Self:
        if self.has_text_value or self.is_strict or self.is_type_fixed:
            return self
        field_type = NUMBER if len(self.distinct_numbers) > 1 else CATEGORY
        return replace(self, field_type=field_type, has_text_value=True)

    def observe_number(self, value: float) -> Self:
        if self.field_type == ROW_NUMBER or not math.isfinite(value):
            return self
        numbers = self.distinct_numbers
        if self.field_type == CATEGORY and value in numbers:
            return self
        profile = self
        if abs(value) > self.outlier_threshold:
            profile = self._observe_magnitude(abs(value))
        if self.is_type_fixed:
            return profile
        if value not in numbers:
            numbers = (*numbers, value)[:_STRICT_DISTINCT_COUNT]
        is_numeric = len(numbers) == _STRICT_DISTINCT_COUNT and not self.has_text_value
        is_sequential = (
            self.last_sequence_value == value - 1 if self.label_count else value.is_integer()
        )
        return replace(
            profile,
            field_type=CATEGORY if self.has_text_value and len(numbers) < 2 else NUMBER,
            label_count=self.label_count + 1,
            distinct_numbers=numbers,
            is_strict=self.is_strict or is_numeric,
            last_sequence_value=value if is_sequential else None,
        )

    def _observe_magnitude(self, magnitude: float) -> Self:
        """Record a magnitude above `outlier_threshold` as an outlier, or raise the threshold."""
        limit = max(
            _OUTLIER_FACTOR * self.outlier_threshold,
            0 if self.is_type_fixed else _OVERLOAD_MAGNITUDE,
        )
        similar_outliers = [
            outlier
            for outlier in self.outliers
            if magnitude / _OUTLIER_FACTOR < outlier < magnitude * _OUTLIER_FACTOR
        ]
        outliers = tuple(dict.fromkeys([*similar_outliers, magnitude]))
        if magnitude > limit and len(outliers) < _SCALE_CHANGE_OUTLIER_COUNT:
            return replace(self, outliers=outliers)
        return replace(self, outlier_threshold=_OUTLIER_FACTOR * magnitude, outliers=())
