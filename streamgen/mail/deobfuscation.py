"""Normalize obfuscated Unicode text, and leave legitimate writing in any script unchanged.

The names of the obfuscations become token text, which saved models hold hashes of.
"""

import re
import unicodedata

import numpy as np

from ..jit import Unsigned, kernel

# Sets of characters, in the syntax of a regular expression's character class.
_INVISIBLE = (
    "\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180e\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0e\ufeff\uffa0\ufff9-\ufffb\U000e0000-\U000e01ef"
)
_COMBINING_MARKS = (
    "\u0300-\u034e\u0350-\u036f\u0488\u0489\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20e2\ufe20-\ufe2f"
)
_CJK_COMPOSING = "\u1161-\u11c2\u3099\u309a"  # in decomposed Korean and Japanese
_SPACES = "\xa0\u2000-\u200a\u202f\u205f"
_FULL_WIDTH = "\uff10-\uff19\uff21-\uff3a\uff41-\uff5a"
_STYLED = "\u24b6-\u24e9\U0001d400-\U0001d6a3\U0001d7ce-\U0001d7ff\U0001f130-\U0001f149"
_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
_GREEK_AND_CYRILLIC = "\u0370-\u0487\u048a-\u052f"
# A homoglyph next to a Latin letter indicates obfuscation. An ambiguous homoglyph does not, because
# it also occurs there in scientific text.
_HOMOGLYPHS = "аеорсухіјѕһԁԛԝӏɡοАВЕКМНОРСТХУІЈЅԚԜΑΒΕΖΗΙΚΜΝΟΡΤΥΧ"
_AMBIGUOUS_HOMOGLYPHS = "кѵαικνρυ"
_HOMOGLYPH_TO_LATIN = str.maketrans(
    _HOMOGLYPHS + _AMBIGUOUS_HOMOGLYPHS,
    "aeopcyxijshdqwlgoABEKMHOPCTXYIJSQWABEZHIKMNOPTYX" + "kvaikvpu",
)

# The character classes of `_may_need_normalization`.
_CLASS_OTHER = 0
_CLASS_LATIN = 1
_CLASS_HOMOGLYPH = 2
_CLASS_SUSPECT = 3
_TABLE_SIZE = 0x20000


def _parse_code_ranges(characters: str) -> list[range]:
    ranges = re.findall("(?s)(.)(?:-(.))?", characters)
    return [range(ord(first), ord(last or first) + 1) for first, last in ranges]


def _build_class_table() -> np.ndarray[tuple[int], np.dtype[np.uint8]]:
    table = np.zeros(_TABLE_SIZE, np.uint8)
    suspects = _INVISIBLE + _COMBINING_MARKS + _CJK_COMPOSING + _SPACES + _STYLED + "\ufe0f"
    members = {
        _CLASS_LATIN: "A-Za-z",
        _CLASS_HOMOGLYPH: _HOMOGLYPHS,
        _CLASS_SUSPECT: suspects + _FULL_WIDTH,
    }
    for character_class, characters in members.items():
        for code_range in _parse_code_ranges(characters):
            table[code_range.start : code_range.stop] = character_class
    table[-1] = _CLASS_SUSPECT  # for all higher code points, some of which are invisible
    return table


_CHARACTER_CLASSES = _build_class_table()
_STYLED_TO_ASCII = {
    code_point: unicodedata.normalize("NFKC", chr(code_point))
    for code_range in _parse_code_ranges(_STYLED)
    for code_point in code_range
}
_TO_HALF_WIDTH = {code_point: code_point - 0xFEE0 for code_point in range(0xFF01, 0xFF5F)}
_TO_HALF_WIDTH |= {0x3000: 0x20, 0xFFE1: 0xA3}  # the ideographic space and the pound sign

_ALPHABETIC = f"\0-\u052f\u1e00-\u206f\u20a0-\u20bf{_FULL_WIDTH}{_STYLED}{_COMBINING_MARKS}"
# Joiners and variation selectors are meaningful in Indic and Arabic scripts and in emoji.
_REMOVABLE_INVISIBLE = re.compile(
    f"[{_INVISIBLE}](?<![^{_ALPHABETIC}].)[{_INVISIBLE}]*|[\ufeff\u2060]+|\ufe0f(?<=[A-Za-z].)"
)
_INVISIBLE_IN_WORD = re.compile(f"[{_INVISIBLE}\ufe0f](?<=[A-Za-z].)[{_INVISIBLE}]*+[A-Za-z]")
_ANY_SPACE = re.compile(f"[{_SPACES}]")
_ANY_STYLED = re.compile(f"[{_STYLED}]")
_ANY_FULL_WIDTH = re.compile(f"[{_FULL_WIDTH}]")
_ANY_CJK = re.compile(f"[{_CJK}]")
_FULL_WIDTH_WORD = re.compile(f"[\uff21-\uff3a]?[\uff41-\uff5a]{{4}}[{_FULL_WIDTH}]*")
_DECOMPOSED = re.compile(f"[{_COMBINING_MARKS}{_CJK_COMPOSING}]")
_EXCESS_MARKS = re.compile(f"(?<=[{_COMBINING_MARKS}]{{3}})[{_COMBINING_MARKS}]+")
_MARKS_ON_ASCII = re.compile(f"[{_COMBINING_MARKS}](?<=[\0-\x7f£€].)[{_COMBINING_MARKS}]*")
_NON_HOMOGLYPH = re.compile(f"[{_GREEK_AND_CYRILLIC}](?<![{_HOMOGLYPHS}{_AMBIGUOUS_HOMOGLYPHS}])")
# A homoglyph that is adjacent to a Latin letter.
_SCRIPT_BOUNDARY = re.compile(f"[{_HOMOGLYPHS}](?:(?<=[A-Za-z].)|(?=[A-Za-z]))")
_WORD = re.compile(f"[A-Za-zɡ{_GREEK_AND_CYRILLIC}]+")
# Each chunk is normalized independently, which also bounds the memory and time of composition.
_CHUNK = re.compile(r"(?s).{1,2000}\S{0,100}")
_SCAN_LIMIT_BYTES = 2**19  # at each end of a text


def is_normalized(text: bytes) -> bool:
    """Return True if a fast scan shows that `normalize_text` would not change the UTF-8 `text`."""
    return text.isascii() or not _may_need_normalization(text)


def normalize_text(text: bytes) -> tuple[bytes, set[str]]:
    """Return the UTF-8 `text` without obfuscation, and the names of the obfuscations removed.

    >>> normalize_text("ｆｒｅｅ саsh".encode())[0]
    b'free cash'
    """
    obfuscations: set[str] = set()
    text = text.replace("\xa0".encode(), b" ")  # most mail needs no other change
    if is_normalized(text):
        return text, obfuscations
    segments, middle = [text], b""
    if len(text) > 2 * _SCAN_LIMIT_BYTES:
        start = _find_character_start(text, _SCAN_LIMIT_BYTES)
        stop = _find_character_start(text, -_SCAN_LIMIT_BYTES)
        segments, middle = [text[:start], text[stop:]], text[start:stop]

    def replace_chunk(match: re.Match[str]) -> str:
        return _normalize_chunk(match[0], obfuscations)

    normalized = [_CHUNK.sub(replace_chunk, segment.decode()).encode() for segment in segments]
    return middle.join(normalized), obfuscations


def _find_character_start(text: bytes, offset: int) -> int:
    while text[offset] & 0xC0 == 0x80:
        offset -= 1
    return offset


@kernel
def _may_need_normalization(text: bytes) -> bool:
    """Return whether `text` has a suspect character, or a homoglyph next to a Latin letter."""
    offset, previous_class = 0, _CLASS_OTHER
    while offset < len(text):
        code_point = int(text[Unsigned(offset)])
        if 0xE4 <= code_point <= 0xEE:  # Han and Hangul
            offset, previous_class = offset + 3, _CLASS_OTHER
            continue
        size = 1 + (code_point >= 0x80) + (code_point >= 0xE0) + (code_point >= 0xF0)
        if size > 1:
            code_point &= 0x7F >> size
            for index in range(offset + 1, offset + size):
                code_point = code_point << 6 | text[Unsigned(index)] & 0x3F
        character_class = int(_CHARACTER_CLASSES[Unsigned(min(code_point, _TABLE_SIZE - 1))])
        if (
            character_class == _CLASS_SUSPECT
            or character_class * previous_class == _CLASS_LATIN * _CLASS_HOMOGLYPH
        ):
            return True
        offset, previous_class = offset + size, character_class
    return False


def _normalize_chunk(text: str, obfuscations: set[str]) -> str:
    """Return `text` normalized, and add the name of each obfuscation to `obfuscations`."""
    text = _ANY_SPACE.sub(" ", text)
    if _ANY_STYLED.search(text):
        text = text.translate(_STYLED_TO_ASCII)
        obfuscations.add("styled")
    if _ANY_FULL_WIDTH.search(text):
        text = _convert_full_width(text, obfuscations)
    if _INVISIBLE_IN_WORD.search(text):
        obfuscations.add("invisible")
    text = _REMOVABLE_INVISIBLE.sub("", text)
    if _DECOMPOSED.search(text):
        text = _compose_marks(text, obfuscations)
    return _replace_homoglyphs(text, obfuscations) if _SCRIPT_BOUNDARY.search(text) else text


def _convert_full_width(text: str, obfuscations: set[str]) -> str:
    """Convert full-width characters to ASCII; in CJK text, only those that form words.

    Chinese and Japanese use full-width punctuation, numbers and initials, but rarely words.
    """
    if len(_ANY_FULL_WIDTH.findall(text)) > 2 * len(_ANY_CJK.findall(text)):
        converted = text.translate(_TO_HALF_WIDTH)
    else:
        converted = _FULL_WIDTH_WORD.sub(lambda word: word[0].translate(_TO_HALF_WIDTH), text)
    if converted != text:
        obfuscations.add("wide")
    return converted


def _compose_marks(text: str, obfuscations: set[str]) -> str:
    """Compose combining marks (NFC), or remove them if no language distributes them this way."""
    text = _EXCESS_MARKS.sub("", text)
    composed = unicodedata.normalize("NFC", text)
    marks, uncomposed_count = _MARKS_ON_ASCII.findall(text), len(_MARKS_ON_ASCII.findall(composed))
    is_one_mark_per_word = len(set(marks)) == 1 and len(marks) >= max(5, 0.7 * len(text.split()))
    if is_one_mark_per_word or uncomposed_count > len(marks) / 10:
        obfuscations.add("marks")
        return unicodedata.normalize("NFC", _MARKS_ON_ASCII.sub("", text))
    return composed


def _replace_homoglyphs(text: str, obfuscations: set[str]) -> str:
    """Replace the homoglyphs in Latin words and, in Latin text, words of only homoglyphs."""
    is_latin = len(_SCRIPT_BOUNDARY.findall(text)) > len(_NON_HOMOGLYPH.findall(text))

    def replace_word(match: re.Match[str]) -> str:
        word = match[0]
        if (
            word.isascii()
            or _NON_HOMOGLYPH.search(word)
            or not (is_latin or _SCRIPT_BOUNDARY.search(word))
        ):
            return word
        obfuscations.add("lookalikes")
        return word.translate(_HOMOGLYPH_TO_LATIN)

    return _WORD.sub(replace_word, text)
