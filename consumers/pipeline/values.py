"""Parsers of a single field value: a number, a category, a boolean or an identifier.

The parameter `description` names the value in error messages, such as "the label".
"""

import math
import re
from decimal import Decimal
from uuid import UUID

from streamgen.core.validation import Label

from ..io.records import MAX_NAME_LENGTH, RecordError, normalize_name, replace_surrogates

# Strings that stand for a missing value in any field.
_MISSING_STRINGS = frozenset({"", "null", "nan", "na", "n/a", "#n/a", "<na>", "?"})
# The added strings are valid categories, but missing values in a numeric field.
_MISSING_NUMBER_STRINGS = _MISSING_STRINGS | {"none", "nil", "missing", "-", "--", "–", "—", "."}
_BOOLEANS = {"true": True, "false": False}
_NUMBER_KEYWORDS = dict.fromkeys(_MISSING_NUMBER_STRINGS, math.nan) | {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.ASCII)
_CANONICAL_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(\.\d+)?", re.ASCII)
_FULL_WIDTH_TO_ASCII = str.maketrans("０１２３４５６７８９．－＋−", "0123456789.-+-")


def parse_number(value: object) -> float | None:
    """Return `value` as a float, NaN if it is missing, or None if it is not numeric."""
    if isinstance(value, str):
        text = value.strip().lower()
        if not text.isascii():  # full-width digits are numeric, but x² and ½ are not
            text = text.translate(_FULL_WIDTH_TO_ASCII)
        return float(text) if _NUMBER.fullmatch(text) else _NUMBER_KEYWORDS.get(text)
    if isinstance(value, int | float | Decimal):
        return float(value) if not isinstance(value, int) or abs(value) < 1e308 else math.inf
    return math.nan if value is None else None


def parse_category(value: object, description: str) -> Label:
    """Return a label or a category, or None if it is missing.

    The result is the same for JSON and CSV: 1, 1.0 and "1" all give 1.
    """
    if isinstance(value, str):
        value = value.strip()
        if len(value) > MAX_NAME_LENGTH:
            raise RecordError(f"{description} is longer than {MAX_NAME_LENGTH:,} characters")
        match = _CANONICAL_NUMBER.fullmatch(value)
        if not match:
            text = value.lower()
            if text in _MISSING_STRINGS:
                return None
            return _BOOLEANS.get(text, replace_surrogates(value))
        value = float(value) if match[1] else int(value)
    if isinstance(value, float | Decimal):
        value = float(value)
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, dict | list | bytes):
        raise RecordError(
            f"{description} must be a string, a number or a boolean; got {type(value).__name__}"
        )
    return str(value)  # such as a date


def normalize_category(value: object) -> str | None:
    """Return a category as a case-insensitive string, whatever its type; None if it is missing."""
    if isinstance(value, bytes) or (isinstance(value, str) and len(value) > MAX_NAME_LENGTH):
        value = str(value[:MAX_NAME_LENGTH])[:MAX_NAME_LENGTH]
    category = parse_category(value, "a category")
    if isinstance(category, str):
        return normalize_name(category)
    return None if category is None else str(category + 0)  # adding 0 converts True to 1


def parse_boolean(value: object, field_name: str) -> bool:
    """Return the value of a boolean field. A missing value is false."""
    category = parse_category(value, f"the field {field_name!r}")
    if category not in (None, True, False):
        raise RecordError(f"the field {field_name!r} must be true or false")
    return bool(category)


def parse_identifier(value: object, description: str = "the id") -> str | int | None:
    """Return an id or a user, or None if the field is empty."""
    if isinstance(value, str):
        if len(value) > MAX_NAME_LENGTH:
            raise RecordError(f"{description} is longer than {MAX_NAME_LENGTH:,} characters")
        return value.strip() or None
    if value is None or type(value) is int:
        return value
    if isinstance(value, UUID):
        return str(value)
    raise RecordError(f"{description} must be a string or an integer; got {type(value).__name__}")
