"""Decoding of a Kafka message's value and headers into one raw record."""

from collections.abc import Callable, Collection, Iterable

from ..records import RAW_MAIL_FIELD, RawRecord, RecordError, normalize_name
from . import json
from .mailboxes import is_mail

type Headers = Iterable[tuple[str, bytes | None]]
type RegistryDecoder = Callable[[bytes], RawRecord]

#: A schema registry's wire format starts with a zero byte and a four-byte schema id.
REGISTRY_PREFIX_BYTES = 5


def decode_message(
    value: bytes | None,
    headers: Headers,
    header_names: Collection[str],
    decode_registry_value: RegistryDecoder | None,
) -> RawRecord:
    """Decode JSON, a schema registry's wire format or raw mail, or raise `RecordError`.

    A header whose normalized name is in `header_names` becomes a field, unless the value has it.
    """
    if not value or value.isspace():
        raise RecordError("the record has no value")
    header_fields = _decode_headers(headers, header_names) if headers else {}
    if value[0] == 0:
        raw_record = (decode_registry_value or _decode_without_registry)(value)
    elif value[0] != ord("{") and not json.is_json(value) and (header_fields or is_mail(value)):
        return {RAW_MAIL_FIELD: value, **header_fields}
    else:
        raw_record = json.decode_json(value)
    if header_fields:
        paths = set(map(normalize_name, raw_record))
        raw_record.update({path: text for path, text in header_fields.items() if path not in paths})
    return raw_record


def _decode_without_registry(value: bytes) -> RawRecord:
    """Decode a value in the wire format, which is possible without its schema only for JSON."""
    if not json.is_json(value[REGISTRY_PREFIX_BYTES:]):
        raise RecordError(
            "the record has the prefix of Avro or Protobuf from a schema registry; "
            "set the registry's URL with --schema-registry"
        )
    return json.decode_json(value[REGISTRY_PREFIX_BYTES:])


def _decode_headers(headers: Headers, header_names: Collection[str]) -> dict[str, str]:
    try:
        return {
            path: value.decode()
            for name, value in headers
            if value is not None and (path := normalize_name(name)) in header_names
        }
    except UnicodeDecodeError:
        raise RecordError("the id or label header is not UTF-8") from None
