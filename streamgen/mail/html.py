"""Split HTML into its visible text and its markup."""

import functools
import html
import re

import numpy as np
from numpy.typing import NDArray

from ..jit import ZERO, IntArray, Unsigned, kernel
from .css import (
    COLOR,
    INITIAL_STYLE,
    MAX_HIDING_RULES,
    NOT_RENDERED,
    STYLE_FIELD_COUNT,
    TINY_FONT,
    UNKNOWN_COLOR,
    apply_attributes,
    collect_hiding_rules,
    is_hidden,
)

_ENTITY = re.compile(rb"&(?:#[xX]?[0-9a-fA-F]{1,16};?|[A-Za-z][A-Za-z0-9]{1,31};)")
_MAX_ENTITY_COUNT = 50_000  # each costs a Python call; later ones are left undecoded

_LESS_THAN, _GREATER_THAN, _SLASH, _EXCLAMATION_MARK, _DASH, _SPACE, _AMPERSAND, _SEMICOLON = (
    b"<>/!- &;"
)


def _encode_tag_name(name: str) -> int:
    """Pack the first seven bytes of a tag name into an integer."""
    return int.from_bytes(name.encode()[:7])


def _encode_tag_names(names: str) -> tuple[int, ...]:
    return tuple(map(_encode_tag_name, names.split()))


_STYLE, _SCRIPT = _encode_tag_name("style"), _encode_tag_name("script")
# Tags that separate words when rendered. Spammers insert the other tags inside words.
_WORD_BREAK_NAMES = "br p div td th tr li dd dt hr img table title body center option blockquote"
_WORD_BREAK_TAGS = np.array(_encode_tag_names(f"{_WORD_BREAK_NAMES} h1 h2 h3 h4 h5 h6"))
_VOID_TAGS = _encode_tag_names("br hr img meta link input area base col wbr embed param")
# Tags whose end tag is optional, and tags that start a new scope for those.
_OPTIONAL_END_TAGS = _encode_tag_names("p li td th tr dd dt option")
_SCOPE_TAGS = _encode_tag_names("table ul ol dl select")
# Tags that do not inherit `color`.
_COLOR_RESET_TAGS = _encode_tag_names("a table select textarea button")
_P, _DIV, _TEMPLATE = _encode_tag_name("p"), _encode_tag_name("div"), _encode_tag_name("template")
_MAX_STACK_DEPTH = 256  # open elements whose computed style is stored
_MAX_UNCLOSED_ELEMENTS = 32  # open elements that an end tag searches for its start tag


def split_html(document: bytes) -> tuple[bytes, bytes, bool]:
    """Return the visible text, the markup, and whether the document has hidden text.

    The markup is the tags, comments, styles and scripts.

    >>> split_html(b'<p>Fr<b hidden>x</b>ee &amp;\\n <a href="//x.example">easy</a>')
    (b'Free & easy', b'<p><b hidden></b><a href="//x.example"></a>', True)
    """
    text_buffer = np.empty(len(document) + 1, np.uint8)
    markup_buffer = np.empty(len(document), np.uint8)
    text_size, markup_size, has_hidden_text = _scan_document(document, text_buffer, markup_buffer)
    visible_text = text_buffer[:text_size].tobytes().replace(b"&nbsp;", b" ")
    visible_text = _ENTITY.sub(
        lambda entity: _decode_entity(entity[0]), visible_text, _MAX_ENTITY_COUNT
    )
    return visible_text, markup_buffer[:markup_size].tobytes(), has_hidden_text


@functools.lru_cache(maxsize=1024)
def _decode_entity(entity: bytes) -> bytes:
    return html.unescape(entity.decode()).encode()


@kernel
def _scan_document(
    document: bytes, visible_text: NDArray[np.uint8], markup: NDArray[np.uint8]
) -> tuple[int, int, bool]:
    """Fill `visible_text` and `markup`. Return their sizes, and whether any text was hidden."""
    tag_stack = np.zeros(_MAX_STACK_DEPTH, np.int64)
    style_stack = np.empty((_MAX_STACK_DEPTH + 1, STYLE_FIELD_COUNT), np.int64)
    hiding_rules = np.full(MAX_HIDING_RULES + 1, -1)
    for field in range(STYLE_FIELD_COUNT):
        style_stack[0, field] = INITIAL_STYLE[field]
    offset, depth, text_size, markup_size, follows_space = ZERO, ZERO, 0, 0, True
    is_in_hidden_element = has_hidden_text = is_in_entity = False
    while offset < len(document):
        byte = document[Unsigned(offset)]
        if (
            byte == _LESS_THAN
            and offset + 1 < len(document)
            and _is_tag_start(document[offset + 1])
        ):
            name = _read_tag_name(document, offset + 1 + (document[offset + 1] == _SLASH))
            end = _find_markup_end(document, offset, name)
            was_not_rendered = style_stack[depth, NOT_RENDERED]
            depth = _update_element_stack(
                document, offset, end, name, tag_stack, style_stack, depth, hiding_rules
            )
            is_in_hidden_element = is_hidden(style_stack[depth])
            for index in range(offset, end):
                markup[Unsigned(markup_size + index - offset)] = document[Unsigned(index)]
            markup_size, offset = markup_size + end - offset, end
            is_word_break = False
            for word_break_tag in _WORD_BREAK_TAGS:
                is_word_break |= name == word_break_tag
            if not is_word_break or (was_not_rendered and style_stack[depth, NOT_RENDERED]):
                continue
            byte = _SPACE
        else:
            offset += 1
            if is_in_hidden_element:
                is_in_entity = byte == _AMPERSAND or (is_in_entity and byte != _SEMICOLON)
                has_hidden_text |= not is_in_entity and (97 <= byte | 32 <= 122 or byte > 0xC2)
                if style_stack[depth, NOT_RENDERED] or (
                    style_stack[depth, TINY_FONT] and byte > _SPACE
                ):
                    continue
                byte = _SPACE  # invisible text still occupies space
        is_space = byte <= _SPACE
        visible_text[Unsigned(text_size)] = max(byte, _SPACE)
        text_size += not (is_space & follows_space)
        follows_space = is_space
    return text_size, markup_size, has_hidden_text


@kernel
def _update_element_stack(
    document: bytes,
    offset: int,
    end: int,
    name: int,
    tag_stack: IntArray,
    style_stack: IntArray,
    depth: int,
    hiding_rules: IntArray,
) -> int:
    """Push or pop the element of the tag at `offset`, and return the new stack depth."""
    is_end_tag = document[offset + 1] == _SLASH
    if name == _STYLE and not is_end_tag:
        while offset < end and document[offset] != _GREATER_THAN:
            offset += 1
        collect_hiding_rules(document, offset + 1, end, hiding_rules, style_stack[depth + 1])
    if not name or name in (_STYLE, _SCRIPT) or name in _VOID_TAGS:
        return depth
    if not is_end_tag and tag_stack[depth] == _P and (name == _DIV or name in _SCOPE_TAGS):
        depth -= 1
    if is_end_tag or name in _OPTIONAL_END_TAGS:
        for level in range(depth, max(depth - _MAX_UNCLOSED_ELEMENTS, 0), -1):
            if tag_stack[level] == name:
                depth = level - 1
                break
            if tag_stack[level] in _SCOPE_TAGS and not is_end_tag:
                break
    if is_end_tag:
        return depth
    depth = min(depth + 1, _MAX_STACK_DEPTH - 1)
    tag_stack[depth] = name
    for field in range(STYLE_FIELD_COUNT):
        style_stack[depth, field] = style_stack[depth - 1, field]
    style_stack[depth, NOT_RENDERED] |= name == _TEMPLATE
    if name in _COLOR_RESET_TAGS:
        style_stack[depth, COLOR] = UNKNOWN_COLOR
    while offset < end and document[offset] > _SPACE:
        offset += 1
    apply_attributes(document, offset, end - 1, style_stack[depth], hiding_rules)
    return depth


@kernel
def _is_tag_start(byte: int) -> bool:
    return 97 <= byte | 32 <= 122 or byte in (_SLASH, _EXCLAMATION_MARK)


@kernel
def _read_tag_name(document: bytes, offset: int) -> int:
    """Return the tag name at `offset`, packed as by `_encode_tag_name`."""
    packed_name = 0
    for index in range(offset, min(offset + 7, len(document))):
        if not (97 <= document[index] | 32 <= 122 or 48 <= document[index] <= 57):
            break
        packed_name = packed_name << 8 | document[index] | 32
    return packed_name


@kernel
def _find_markup_end(document: bytes, start: int, name: int) -> int:
    """Return the end offset of the tag, comment, style or script at `start`."""
    offset = start + 1
    is_comment = (
        offset + 2 < len(document)
        and document[offset] == _EXCLAMATION_MARK
        and document[offset + 1] == document[offset + 2] == _DASH
    )
    if name in (_STYLE, _SCRIPT) and document[offset] != _SLASH:
        while offset + 1 < len(document) and not (
            document[offset] == _LESS_THAN
            and document[offset + 1] == _SLASH
            and _read_tag_name(document, offset + 2) == name
        ):
            offset += 1
    while offset < len(document):
        if document[Unsigned(offset)] == _GREATER_THAN and (
            not is_comment or document[offset - 1] == document[offset - 2] == _DASH
        ):
            return offset + 1
        offset += 1
    return offset
