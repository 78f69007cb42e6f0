"""Recover the readable name of a hashed token from its offset in the message."""

import numpy as np

from ..jit import kernel
from .characters import (
    INVISIBLE,
    JOINER,
    SYLLABLE,
    align_to_character,
    decode_character,
    fold_character,
)
from .tokenizer import HEADER_PAIRS, HEADER_WORDS, MARKUP, PAIRS, TOKEN_DTYPE, WORDS, scan_words

_MAX_NAME_BYTES = 80
_LINE_SCAN_LIMIT_BYTES = 10_000


def format_token_name(text: bytes, group: int, offset: int) -> str:
    """Return the word or word pair at `offset`, prefixed with its header's name or "html:"."""
    name = _decode_name(text[offset : _find_token_end(text, offset, group)])
    if group == MARKUP:
        return f"html: {name}"
    if group not in (HEADER_WORDS, HEADER_PAIRS):
        return name
    header = find_header_name(text, offset)
    return f"{header} {name.removeprefix(header).removeprefix(header[:-1])}".strip()


def find_header_name(text: bytes, offset: int) -> str:
    """Return the name, with its colon, of the header whose line contains `offset`."""
    line_start = text.rfind(b"\n", max(offset - _LINE_SCAN_LIMIT_BYTES, 0), offset) + 1
    return _decode_name(text[line_start : line_start + _MAX_NAME_BYTES].partition(b":")[0]) + ":"


def _decode_name(raw: bytes) -> str:
    return " ".join(raw.decode(errors="ignore").lower().split())


@kernel
def _find_token_end(text: bytes, offset: int, group: int) -> int:
    """Return the end offset of the word or word pair that starts at `offset`."""
    is_pair = group in (PAIRS, HEADER_PAIRS)
    word_group = WORDS if group in (WORDS, PAIRS) else MARKUP  # markup is split as headers are
    limit = align_to_character(text, min(offset + _MAX_NAME_BYTES, len(text)))
    words = np.empty(limit - offset + 1, TOKEN_DTYPE)
    if is_pair and scan_words(text, offset, limit, word_group, words) > 1:
        offset = words[1].offset
    first_code_point, offset = decode_character(text, offset)
    while fold_character(first_code_point) > SYLLABLE and offset < limit:
        code_point, next_offset = decode_character(text, offset)
        folded = fold_character(code_point)
        is_joiner = folded == JOINER and word_group != WORDS
        if not (folded > SYLLABLE or folded == INVISIBLE or is_joiner):
            break
        offset = next_offset
    return offset
