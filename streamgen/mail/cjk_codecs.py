"""A table-driven fast path to UTF-8 for the double-byte CJK encodings, whose codecs are slow."""

import functools
import itertools

import numpy as np
from numpy.typing import NDArray

from ..jit import Unsigned, kernel

#: The codecs in which a pair of high bytes always decodes to the same character.
STATELESS_CODECS = ("gb18030", "big5hkscs", "cp949", "euc_jp")

# The table covers the common characters, whose two bytes are both from 0xA1 to 0xFE.
_MIN_TABLE_BYTE = 0xA1
_TABLE_ROW_LENGTH = 94
_UINT8 = np.dtype(np.uint8)


def transcode_to_utf8(content: bytes, codec: str) -> bytes | None:
    """Convert `content` from `codec` to UTF-8. Return None if a character is not in the table."""
    output = np.empty(2 * len(content), _UINT8)
    size = _transcode_bytes(content, _build_table(codec), output)
    return output[:size].tobytes() if size >= 0 else None


@functools.cache
def _build_table(codec: str) -> NDArray[np.uint32]:
    """Return an entry for each byte pair: up to three UTF-8 bytes, then their count; or 0."""
    byte_range = range(_MIN_TABLE_BYTE, _MIN_TABLE_BYTE + _TABLE_ROW_LENGTH)
    pairs = map(bytes, itertools.product(byte_range, repeat=2))
    characters = (pair.decode(codec, "replace") for pair in pairs)
    sequences = (b"" if "\ufffd" in character else character.encode() for character in characters)
    entries = [int.from_bytes(utf8, "little") | len(utf8) << 24 for utf8 in sequences]
    return np.array([entry if entry >> 24 <= 3 else 0 for entry in entries], np.uint32)


@kernel
def _transcode_bytes(content: bytes, table: NDArray[np.uint32], output: NDArray[np.uint8]) -> int:
    """Write UTF-8 to `output`. Return its size, or -1 if a character is not in `table`."""
    offset = size = 0
    while offset < len(content):
        first_byte = content[Unsigned(offset)]
        if first_byte < 0x80:
            output[Unsigned(size)] = first_byte
            offset, size = offset + 1, size + 1
            continue
        second_byte = content[Unsigned(offset + 1)] if offset + 1 < len(content) else 0
        if not (_MIN_TABLE_BYTE <= first_byte < 0xFF and _MIN_TABLE_BYTE <= second_byte < 0xFF):
            return -1
        row, column = first_byte - _MIN_TABLE_BYTE, second_byte - _MIN_TABLE_BYTE
        entry = int(table[Unsigned(row * _TABLE_ROW_LENGTH + column)])
        if not entry:
            return -1
        for index in range(3):
            output[Unsigned(size + index)] = entry >> 8 * index & 0xFF
        offset, size = offset + 2, size + (entry >> 24)
    return size
