"""Feature extractors for text: a record's text fields as a message, or as token counts."""

import re
import unicodedata
from collections import Counter

import msgspec

from streamgen.core.validation import format_value
lazy from streamgen.spam.mail import message_text

from ..io.records import RAW_MAIL_FIELD, RawRecord, RecordError, normalize_name
from .column_mapping import ColumnMapping
from .extractors import FeatureExtractor, build_no_features_error, build_non_numeric_error
from .inference import BODY_FIELDS, TEXT, FieldProfile
from .record import Sample
from .schema import SchemaChanges
from .values import parse_number

#: Text, raw mail, or texts by the name of their part.
type _Message = str | bytes | dict[str, str]

_TOKEN = re.compile(r"\b\w[\w\-]+\b")
# A record with more fields may be a table of token counts, in which "text" is just one token.
_MAX_MESSAGE_FIELDS = 20
# A stream may have a new text field in every record, so the schema lists no more than this many.
_MAX_TEXT_FIELDS = 100


class MessageExtractor(FeatureExtractor[SchemaChanges]):
    """Passes on text or raw mail, for a model that tokenizes it."""

    field_types = (TEXT,)

    def extract_sample(
        self, columns: ColumnMapping, raw_record: RawRecord, learning: bool
    ) -> tuple[Sample, SchemaChanges]:
        message = _extract_message(columns, raw_record)
        if (changes := self._cache.get(columns)) is None:
            changes = self._register_text_fields(columns)
        return message, changes if learning else {}

    def _register_text_fields(self, columns: ColumnMapping) -> SchemaChanges:
        """Mark the text fields as used; cache and return the profiles that the schema lacks."""
        fields = self._schema.fields
        self._mark_used(columns.text_parts)
        changes = self._cache[columns] = {
            normalize_name(key): FieldProfile(key.strip(), TEXT, is_active=True)
            for key in columns.text_parts
            if normalize_name(key) not in fields
            and len(fields) + len(columns.text_parts) < _MAX_TEXT_FIELDS
        }
        return changes


class TokenCountExtractor(MessageExtractor):
    """Counts a message's tokens. In a record without a message, each field is a token's count.

    Those fields are in the model's vocabulary, and not in the schema.
    """

    def extract_sample(
        self, columns: ColumnMapping, raw_record: RawRecord, learning: bool
    ) -> tuple[Sample, SchemaChanges]:
        if _has_message(columns, raw_record):
            message, changes = super().extract_sample(columns, raw_record, learning)
            return _count_tokens(message), changes  # type: ignore[arg-type]
        keys = columns.feature_keys.values()
        if not keys:
            raise build_no_features_error(raw_record, "a message or a count")
        self._mark_used(keys)
        values = {key.strip(): columns.mask_missing(key, raw_record[key]) for key in keys}
        counts = {}
        for token, value in values.items():
            if (count := parse_number(value)) is None:
                raise build_non_numeric_error(token, value)
            if count == count:  # NaN is a missing value
                counts[token] = count
        return counts, {}


def _extract_message(columns: ColumnMapping, raw_record: RawRecord) -> _Message:
    single_key = columns.single_text_key
    if single_key is not None and type(text := raw_record[single_key]) is str:
        return text
    texts: dict[str, str] = {}
    for key, part in columns.text_parts.items():
        value = raw_record[key]
        if part == RAW_MAIL_FIELD:
            if value:
                return value if isinstance(value, bytes) else _decode_base64(value)
            continue
        if isinstance(value, int | float) and columns.selected_paths:
            value = str(value)
        if isinstance(value, str):
            texts[part] = f"{texts[part]}\n{value}" if part in texts else value
        elif value is not None:
            raise RecordError(
                f"the field {format_value(key)} must be a string; got {type(value).__name__}"
            )
    if not texts and columns.text_parts:
        first_key = next(iter(columns.text_parts))
        raise RecordError(f"the field {format_value(first_key)} is null or empty")
    if not texts:
        raise build_no_features_error(
            raw_record, f"a message, such as 'text' or {RAW_MAIL_FIELD!r}"
        )
    return next(iter(texts.values())) if len(texts) == 1 else texts


def _decode_base64(value: object) -> bytes:
    """Decode with msgspec, which is four times as fast as `binascii` but rejects line breaks."""
    try:
        if isinstance(value, str) and ("\n" in value or "\r" in value):
            value = value.replace("\n", "").replace("\r", "")
        return msgspec.convert(value, bytes)
    except msgspec.ValidationError, UnicodeError:
        raise RecordError(f"the field {RAW_MAIL_FIELD!r} is not valid base64") from None


def _has_message(columns: ColumnMapping, raw_record: RawRecord) -> bool:
    """Return whether a record holds a message, as opposed to token counts."""
    is_narrow = len(columns.feature_keys) <= _MAX_MESSAGE_FIELDS
    return any(
        parse_number(raw_record[key]) is None
        or (is_narrow and part in BODY_FIELDS and isinstance(raw_record[key], str | None))
        for key, part in columns.text_parts.items()
    )


def _count_tokens(message: _Message) -> dict[str, int]:
    """Count a message's tokens, as river's `BagOfWords` does by default."""
    if isinstance(message, bytes):
        text = message_text(message)
    else:
        text = "\n".join(message.values()) if isinstance(message, dict) else message
    if not text.isascii():
        decomposed = unicodedata.normalize("NFKD", text)
        text = "".join(char for char in decomposed if not unicodedata.combining(char))
    return Counter(_TOKEN.findall(text.lower()))
