"""UTF-8 decoding, and lookup tables of each code point's case folding and shape."""

import unicodedata

import numpy as np

from ..jit import Unsigned, kernel

#: The character classes that `fold_character` returns in place of a letter or digit.
SPACE = 0
INVISIBLE = 1
JOINER = 2  # ".", "-" and "_", which join the components of a host name
SYMBOL = 3
SYLLABLE = 4  # a character of a script without spaces, which is a word by itself

#: The shapes of letters, with caseless ones counted as lowercase. All other shapes are larger.
UPPERCASE_SHAPE = 1
SYLLABLE_SHAPE = 2
LOWERCASE_SHAPE = 3

# Saved models hold hashes of the tables' values, so the Unicode version is fixed.
_UNICODE = unicodedata.ucd_3_2_0
# Japanese, Chinese and Korean lie between these code points. More symbols follow them.
_CJK_START = 0x3040
_CJK_END = 0xFE00
_UNSPACED_SCRIPTS = {*range(0xE00, 0x10A0), *range(0x1780, 0x1800)}  # Thai to Burmese, and Khmer


def _classify_character(code_point: int) -> tuple[int, int]:
    """Return the folded value and the shape of `code_point`."""
    character = chr(code_point)
    category = _UNICODE.category(character)
    if character in "\u00ad\u034f\u200b" or category == "Cf":
        return INVISIBLE, ord("\v")
    if category[0] == "Z" or category == "Cc":
        return SPACE, max(code_point, ord("\b"))
    if category == "Nd":
        return code_point, ord("0")
    if category[0] not in "LM":
        return JOINER if character in ".-_" else SYMBOL, code_point
    if code_point in _UNSPACED_SCRIPTS:
        return SYLLABLE, SYLLABLE_SHAPE
    if category == "Lu":
        return ord(character.lower()[0]), UPPERCASE_SHAPE
    return code_point, LOWERCASE_SHAPE


_FOLDED, _SHAPES = np.array(list(map(_classify_character, range(_CJK_START))), np.uint16).T.copy()


@kernel
def decode_character(text: bytes, offset: int) -> tuple[int, int]:
    """Return the code point at `offset` in the valid UTF-8 `text`, and the next one's offset."""
    lead = text[Unsigned(offset)]
    if lead < 0x80:
        return lead, offset + 1
    code_point = (lead & 0x3F) << 6 | text[Unsigned(offset + 1)] & 0x3F
    if lead < 0xE0:
        return code_point, offset + 2
    code_point = (code_point & 0x7FF) << 6 | text[Unsigned(offset + 2)] & 0x3F
    if lead < 0xF0:
        return code_point, offset + 3
    return (code_point & 0x7FFF) << 6 | text[Unsigned(offset + 3)] & 0x3F, offset + 4


@kernel
def align_to_character(text: bytes, offset: int) -> int:
    """Return the first character boundary of `text` at or after `offset`."""
    while offset < len(text) and text[offset] & 0xC0 == 0x80:
        offset += 1
    return offset


@kernel
def fold_character(code_point: int) -> int:
    """Return a letter or digit in lower case, and for any other character its class."""
    return int(_FOLDED[Unsigned(code_point)]) if code_point < _CJK_START else SYLLABLE


@kernel
def is_han_or_hangul(code_point: int) -> bool:
    """Return whether the character is one that carries as much information as several letters."""
    return (code_point >= 0x3400) & (code_point < 0xD800)


@kernel
def get_character_shape(code_point: int) -> int:
    """Return one value for all uppercase letters, one for all digits, etc. A symbol is itself."""
    if code_point < _CJK_START:
        return int(_SHAPES[Unsigned(code_point)])
    return SYLLABLE_SHAPE if code_point < _CJK_END else code_point
