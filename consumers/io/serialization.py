"""JSON encoding of predictions and raw records."""

import base64
import json
import math
import re
from collections.abc import Collection, Mapping, Sequence

import msgspec

from .records import normalize_name, replace_surrogates

_encode_lines = msgspec.json.Encoder().encode_lines
# Digits with a leading zero, or more digits than a float holds, are a code and remain a string.
_NUMBER = re.compile(
    r"\s*(?!0\d|\d{16})[+-]?(?:(\d+)|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*", re.I | re.A
)
# JSON allows these unescaped, but they control a terminal or change the direction of its text.
_UNSAFE_CHARACTER = re.compile("[\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2060-\u206f\ufeff]")


def encode_json(data: object) -> bytes:
    """Encode plain data as one line of JSON that strict parsers accept."""
    try:
        return msgspec.json.encode(data)
    except UnicodeEncodeError:
        return replace_surrogates(json.dumps(data, ensure_ascii=False)).encode()


def encode_json_lines(items: Sequence[object]) -> bytes:
    """Encode each item as a line of JSON that is safe to print on a terminal."""
    try:
        lines = _encode_lines(items)
    except UnicodeEncodeError:
        lines = b"".join(encode_json(item) + b"\n" for item in items)
    if lines.isascii():
        return lines
    return _UNSAFE_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", lines.decode()).encode()


def encode_record(raw_record: Mapping[str, object], string_fields: Collection[str]) -> bytes:
    """Encode a raw record as JSON.

    Bytes become base64. Numeric strings become numbers and blank strings become null, except in
    the fields whose normalized names are in `string_fields`.
    """

    def convert_value(name: str, value: object) -> object:
        if isinstance(value, bytes):
            return base64.b64encode(value).decode()
        if isinstance(value, float) and math.isinf(value):  # JSON has no infinity
            return str(value)
        if isinstance(value, str) and normalize_name(name) not in string_fields:
            if (match := _NUMBER.fullmatch(value)) and math.isfinite(float(value)):
                return int(value) if match[1] else float(value)
            return value if value.strip() else None
        return value

    return encode_json({name: convert_value(name, value) for name, value in raw_record.items()})
