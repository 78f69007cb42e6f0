"""Parse headers: unfolding (RFC 5322), encoded words (RFC 2047) and parameters (RFC 2231)."""

import binascii
import functools
import re
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import numpy as np
from numpy.typing import NDArray

from ..jit import FALSE, ZERO, Unsigned, kernel
from .charsets import convert_to_utf8
from .transfer_encoding import decode_base64

#: The values of each header, by lowercase name.
type HeaderDict = dict[bytes, list[bytes]]

_TAB, _NEWLINE, _RETURN, _SPACE, _COLON, _EQUALS, _QUESTION_MARK = b"\t\n\r :=?"

_MAX_MALFORMED_LINES = 3
# The first seven bytes of the structural headers, which are needed to decode a message.
_STRUCTURAL_PREFIXES = tuple(map(int.from_bytes, (b"content", b"mime-ve", b"subject")))

_ENCODED_WORD = re.compile(rb"=\?([\w.:-]{1,40})(?:\*[\w-]{1,20})?\?([bBqQ])\?([^?]*+)\?=")
_STATEFUL_CHARSET = re.compile(rb"2022|-16")
_MAX_ENCODED_WORDS = 200  # in one value; later ones are left undecoded

_MAX_PARAMETER_BYTES = 2**12
_QUOTED_STRING = r'"(?:[^"\\]|\\.)*+"'
_QUOTED_STRING_OR_COMMENT = re.compile(
    rf"({_QUOTED_STRING})|(?<![^\s;\"])\((?:[^()]|\([^()]*\))*+\)"
)
_FIRST_TOKEN = re.compile(r'[\s"]*([^\s;("]*)')
_PARAMETER = re.compile(rf"[;\s]([\w.-]+)(?:\*(\d{{1,3}}))?(\*)?\s*=\s*({_QUOTED_STRING}|[^;]*)")
_BACKSLASH_ESCAPE = re.compile(r"\\(.)")


class ContentHeader(NamedTuple):
    """The parsed value of a header such as `Content-Type` or `Content-Disposition`."""

    #: The first token in lower case, such as "text/html".
    token: str
    #: The parameters by lowercase name. The dict is cached, so callers must not modify it.
    parameters: dict[str, bytes]
    #: The normalized `charset` parameter, or "".
    charset: str


@kernel
def unfold_headers(raw: bytes, output: NDArray[np.uint8]) -> tuple[int, int, bool]:
    """Write two lines to `output` for each header of `raw`: its lowercase name and its value.

    Return the offset of the body, the size written, and whether any value needs decoding. A
    malformed line starts the body, unless a structural header follows within a few lines.
    """
    end = min(len(raw), len(output) - 2)
    offset, size, needs_decoding = ZERO, ZERO, False
    while offset < end:
        if _is_empty_line(raw, offset, end):
            offset = _find_next_line(raw, offset, end)
            break
        colon_offset = _find_header_colon(raw, offset, end)
        if colon_offset < 0:
            structural_offset = _find_structural_header(raw, offset, end)
            if structural_offset < 0:
                break
            offset = structural_offset
            continue
        while offset < colon_offset and raw[offset] > _SPACE:
            output[size] = raw[offset] + 32 * (65 <= raw[offset] <= 90)
            offset, size = offset + 1, size + 1
        output[size] = _NEWLINE
        offset, size, is_encoded = unfold_value(raw, colon_offset + 1, end, output, size + 1, FALSE)
        needs_decoding |= is_encoded
    return offset, max(size - 1, 0), needs_decoding


@kernel
def unfold_value(
    raw: bytes,
    offset: int,
    end: int,
    output: NDArray[np.uint8],
    size: int,
    collapse_whitespace: bool,
) -> tuple[int, int, bool]:
    """Append the header value at `offset` to `output[:size]`, as one line with its newline.

    Leading whitespace is dropped, and each fold becomes one space. With `collapse_whitespace`, so
    does every run of whitespace and control characters, and trailing whitespace is dropped too.
    Return the offset of the next header, the new size, and whether the value needs decoding.
    """
    previous, skip_whitespace, is_encoded = _SPACE, True, False
    while offset < end:
        byte = raw[Unsigned(offset)]
        offset += 1
        if byte == _NEWLINE and (offset == end or raw[offset] not in (_SPACE, _TAB)):
            break
        if byte == _RETURN and not collapse_whitespace:
            continue
        # Arithmetic selects the rest, because branches on whitespace are badly predicted.
        is_whitespace = byte <= _SPACE
        is_collapsed = is_whitespace & (collapse_whitespace | (byte == _NEWLINE))
        is_dropped = is_whitespace & skip_whitespace
        is_encoded |= (byte > 0x7F) | ((byte == _QUESTION_MARK) & (previous == _EQUALS))
        output[Unsigned(size)] = previous = _SPACE if is_collapsed else byte
        size += not is_dropped
        skip_whitespace = is_collapsed | is_dropped
    size -= collapse_whitespace and output[size - 1] == _SPACE
    output[size] = _NEWLINE
    return offset, size + 1, is_encoded


@kernel
def _find_header_colon(raw: bytes, start: int, end: int) -> int:
    """Return the offset of the colon of the header at `start`, or -1 if the line is malformed."""
    offset = start
    while offset < end and _SPACE < raw[offset] < 0x7F and raw[offset] != _COLON:
        offset += 1
    while start < offset < end and raw[offset] in (_SPACE, _TAB):
        offset += 1
    return offset if start < offset < end and raw[offset] == _COLON else -1


@kernel
def _find_structural_header(raw: bytes, offset: int, end: int) -> int:
    """Return the offset of a structural header in the next `_MAX_MALFORMED_LINES` lines, or -1."""
    for _ in range(_MAX_MALFORMED_LINES):
        offset = _find_next_line(raw, offset, end)
        if offset + 7 >= end or _is_empty_line(raw, offset, end):
            break
        prefix = 0
        for index in range(offset, offset + 7):
            prefix = prefix << 8 | raw[index] | 32
        if prefix in _STRUCTURAL_PREFIXES and _find_header_colon(raw, offset, end) >= 0:
            return offset
    return -1


@kernel
def _is_empty_line(raw: bytes, offset: int, end: int) -> bool:
    return raw[offset] == _NEWLINE or (
        raw[offset] == _RETURN and offset + 1 < end and raw[offset + 1] == _NEWLINE
    )


@kernel
def _find_next_line(raw: bytes, offset: int, end: int) -> int:
    while offset < end and raw[offset] != _NEWLINE:
        offset += 1
    return min(offset + 1, end)


def decode_header_value(value: bytes, charset: str) -> bytes:
    """Return `value` in UTF-8. Unencoded bytes that are invalid UTF-8 are decoded as `charset`.

    >>> decode_header_value(b"=?utf-8?q?caf=C3?= =?utf-8?q?=A9?= noir", "").decode()
    'café noir'
    """
    if not value.isascii():
        try:
            value.decode()
        except UnicodeDecodeError:
            value = convert_to_utf8(value, charset)
    fields = _ENCODED_WORD.split(value, _MAX_ENCODED_WORDS)
    if len(fields) == 1:
        return value
    if len(fields) == 5:  # a fast path for one encoded word, by far the most common case
        prefix, word_charset, encoding, payload, suffix = fields
        word = convert_to_utf8(_decode_payload(payload, encoding), word_charset.decode())
        text = prefix + word + suffix
    else:
        text = _join_encoded_words(fields)
    if _NEWLINE in text or _RETURN in text:
        return text.replace(b"\n", b" ").replace(b"\r", b" ")
    return text


def _decode_payload(payload: bytes, encoding: bytes) -> bytes:
    """Decode the payload of an encoded word, whose `encoding` is B or Q."""
    return decode_base64(payload) if encoding[0] in b"bB" else binascii.a2b_qp(payload, header=True)


def _join_encoded_words(fields: list[bytes]) -> bytes:
    """Decode the result of `_ENCODED_WORD.split`: a prefix, then four fields for each word."""
    text, pending, charset = fields[0], b"", fields[1]
    for index in range(1, len(fields), 4):
        _, encoding, payload, suffix = fields[index : index + 4]
        pending += _decode_payload(payload, encoding)
        next_charset = fields[index + 4] if index + 4 < len(fields) else b""
        if next_charset and suffix.isspace():
            suffix = b""
        # Adjacent words are decoded together, because a character may be split between them.
        # ISO 2022 and UTF-16 are exceptions: their state is reset in each word.
        if suffix or next_charset.lower() != charset.lower() or _STATEFUL_CHARSET.search(charset):
            text += convert_to_utf8(pending, charset.decode()) + suffix
            pending, charset = b"", next_charset
    return text


def parse_content_header(value: bytes) -> ContentHeader:
    """Split a header value into its first token and its parameters.

    >>> parse_content_header(b'Text/HTML (a comment); a="b;c"; d*0=e; d*1*=%66')
    ContentHeader(token='text/html', parameters={'a': b'b;c', 'd': b'ef'}, charset='')
    """
    return _parse_truncated_header(value[:_MAX_PARAMETER_BYTES])


@functools.lru_cache(maxsize=256)
def _parse_truncated_header(value: bytes) -> ContentHeader:
    text = value.decode("latin-1")
    if "(" in text:
        text = _QUOTED_STRING_OR_COMMENT.sub(r"\1", text)
    parameters: dict[str, bytes] = {}
    continuations: dict[str, dict[int, bytes]] = {}  # RFC 2231 sections, by name and number
    charsets: dict[str, str] = {}
    for name, section_number, is_extended, raw_value in _PARAMETER.findall(text):
        name, is_quoted = name.lower(), raw_value.startswith('"')
        unquoted = raw_value.strip().removeprefix('"').removesuffix('"')
        unescaped = _BACKSLASH_ESCAPE.sub(r"\1", unquoted) if is_quoted else unquoted
        content = unescaped.encode("latin-1")
        if not (section_number or is_extended):
            parameters.setdefault(name, content)
            continue
        if is_extended and not int(section_number or 0) and content.count(b"'") >= 2:
            charset, _, content = content.split(b"'", 2)
            charsets[name] = normalize_charset(charset)
        section = unquote_to_bytes(content) if is_extended else content
        continuations.setdefault(name, {})[int(section_number or 0)] = section
    for name, sections in continuations.items():
        joined = b"".join(sections[number] for number in sorted(sections))
        parameters[name] = convert_to_utf8(joined, charsets[name]) if name in charsets else joined
    token = _FIRST_TOKEN.findall(text)[0].lower()
    return ContentHeader(token, parameters, normalize_charset(parameters.get("charset", b"")))


def normalize_charset(charset: bytes) -> str:
    """Return the value of a `charset` parameter as a lowercase label."""
    return charset[:40].strip(b"' ").partition(b" ")[0].decode("latin-1").lower()
