"""The raw records that every decoder returns, their limits, and the errors of decoding."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

#: Enough for the largest message that the spam filter takes (64 MiB) in base64, and other fields.
MAX_RECORD_BYTES = 96 * 2**20
#: Far deeper than real records, and far below Python's recursion limit.
MAX_DEPTH = 32
#: The number of features that the widest model takes.
MAX_FIELDS = 100_000
#: A longer name, label or id is a mistake, such as a message in the wrong field.
MAX_NAME_LENGTH = 1_000

#: The field that holds a complete mail message, as bytes or in base64.
RAW_MAIL_FIELD = "raw_b64"
#: The types of the values that contain further fields.
NESTED_TYPES = frozenset({dict, list, tuple})

_MAX_CACHED_NAME_LENGTH = 99
_SURROGATE = re.compile("[\ud800-\udfff]")

#: A record's values by field name, as decoded and not yet interpreted.
type RawRecord = dict[str, Any]
#: The line on which a record starts (0 if it is an entire file), and the record or its error.
type DecodedRecord = tuple[int, RawRecord | RecordError]


class RecordError(ValueError):
    """One record is invalid. The message gives the reason, and quotes no mail content."""


class FormatError(ValueError):
    """The rest of a file cannot be read. `line` is 0 if the error has no line."""

    def __init__(self, reason: str, line: int = 0) -> None:
        super().__init__(reason)
        self.line = line


def parse_each[ItemT, ResultT](
    parse: Callable[[ItemT], ResultT], items: Iterable[ItemT]
) -> list[ResultT | RecordError]:
    """Return for each item the result of `parse`, or the `RecordError` that it raised."""
    results: list[ResultT | RecordError] = []
    for item in items:
        try:
            results.append(parse(item))
        except RecordError as error:
            results.append(error.with_traceback(None))  # its frames would keep the record alive
    return results


def build_size_error() -> RecordError:
    return RecordError(f"the record is larger than the limit of {MAX_RECORD_BYTES:,} bytes")


def normalize_name(name: object) -> str:
    """Return the form in which names are compared: NFKC, stripped and case-folded."""
    text = str(name)
    if len(text) <= _MAX_CACHED_NAME_LENGTH:
        return _normalize_text(text)
    return _normalize_text.__wrapped__(text)


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates by U+FFFD. JSON can encode one, but strict parsers reject it."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


@lru_cache(2**14)
def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()
