"""Compute from an HTML element's attributes and CSS whether its text is visible."""

import functools

import numpy as np

from ..jit import IntArray, Unsigned, kernel

#: The fields of a computed style. A child element can override each, except `NOT_RENDERED`.
NOT_RENDERED = 0
INVISIBLE = 1
TINY_FONT = 2
COLOR = 3
BACKGROUND_COLOR = 4
STYLE_FIELD_COUNT = 5

#: A color is 0xRRGGBB, or one of two negative values.
UNKNOWN_COLOR = -1
_TRANSPARENT_COLOR = -2
_WHITE_COLOR = 0xFFFFFF

#: The computed style of a document before its first tag.
INITIAL_STYLE = np.array([0, 0, 0, 0, _WHITE_COLOR])
#: A style sheet is stored as a count, then up to this many hashes of hiding classes and ids.
MAX_HIDING_RULES = 64

_SPACE, _DASH, _EQUALS, _COLON, _SEMICOLON, _NUMBER_SIGN, _DOT, _AT_SIGN, _COMMA = b" -=:;#.@,"
_QUOTE, _APOSTROPHE, _OPEN_BRACE, _CLOSE_BRACE, _PERCENT = b"\"'{}%"
_HASH_MASK = 2**48 - 1


def _hash_names(names: str) -> list[int]:
    """Return a case-insensitive hash of each of the space-separated `names`."""
    return [
        functools.reduce(
            lambda name_hash, byte: (name_hash * 131 + (byte | 32)) & _HASH_MASK, name.encode(), 0
        )
        for name in names.split()
    ]


_STYLE, _CLASS, _ID, _HIDDEN, _BGCOLOR, _TEXT = _hash_names("style class id hidden bgcolor text")
_DISPLAY, _NONE, _VISIBILITY = _hash_names("display none visibility")
_COLOR, _BACKGROUND, _BACKGROUND_COLOR = _hash_names("color background background-color")
_BACKGROUND_IMAGE, _OPACITY, _OVERFLOW = _hash_names("background-image opacity overflow")
_FONT_SIZE, _FONT, _SIZE, _COLLAPSE = _hash_names("font-size font size collapse")
_SIZE_PROPERTIES = tuple(_hash_names("height max-height width max-width"))
_OFFSET_PROPERTIES = tuple(_hash_names("left top text-indent margin-left margin-top"))
_WHITE, _BLACK, _TRANSPARENT, _RGB, _RGBA = _hash_names("white black transparent rgb rgba")
_PX, _PT = _hash_names("px pt")


@kernel
def is_hidden(style: IntArray) -> bool:
    """Return whether text with the computed `style` is unreadable."""
    foreground, background = style[COLOR], style[BACKGROUND_COLOR]
    is_low_contrast = foreground >= 0 and background >= 0
    for shift in (0, 8, 16):
        is_low_contrast &= abs((foreground >> shift & 255) - (background >> shift & 255)) <= 8
    return bool(
        is_low_contrast
        or foreground == _TRANSPARENT_COLOR
        or style[NOT_RENDERED]
        or style[INVISIBLE]
        or style[TINY_FONT]
    )


@kernel
def apply_attributes(
    document: bytes, offset: int, end: int, style: IntArray, hiding_rules: IntArray
) -> None:
    """Update `style` from the attributes in `document[offset:end]`."""
    while offset < end:
        name, name_end = _read_name(document, offset, end)
        if name_end == offset:
            offset += 1
            continue
        offset = start = stop = _skip_whitespace(document, name_end, end)
        if offset < end and document[offset] == _EQUALS:
            start = _skip_whitespace(document, offset + 1, end)
            if start < end and document[start] in (_QUOTE, _APOSTROPHE):
                start, stop = start + 1, _find_byte(document, start + 1, end, document[start])
            else:
                stop = _find_byte(document, start, end, _SPACE)
            offset = stop + 1
        if name == _STYLE:
            _apply_declarations(document, start, stop, style)
        elif name == _HIDDEN:
            style[NOT_RENDERED] = 1
        elif name in (_COLOR, _TEXT):
            style[COLOR] = _parse_color(document, start, stop)
        elif name == _BGCOLOR and style[BACKGROUND_COLOR] != UNKNOWN_COLOR:
            style[BACKGROUND_COLOR] = max(_parse_color(document, start, stop), UNKNOWN_COLOR)
        elif name == _BACKGROUND:
            style[BACKGROUND_COLOR] = UNKNOWN_COLOR
        elif name == _SIZE:
            style[TINY_FONT] = 0
        elif name in (_CLASS, _ID):
            if hiding_rules[0] >= 0:
                style[BACKGROUND_COLOR] = UNKNOWN_COLOR
            style[TINY_FONT] = 0
            while start < stop:
                name_hash, start = _read_name(document, start, stop)
                start += 1
                for rule_index in range(1, hiding_rules[0] + 1):
                    style[NOT_RENDERED] |= hiding_rules[rule_index] == 2 * name_hash + (name == _ID)


@kernel
def collect_hiding_rules(
    document: bytes, offset: int, end: int, hiding_rules: IntArray, rule_style: IntArray
) -> None:
    """Add to `hiding_rules` the classes and ids that a style sheet hides unconditionally.

    The count, `hiding_rules[0]`, is -1 until the first style sheet. After that, any class may set a
    background. `rule_style` is a scratch array.
    """
    hiding_rules[0] = max(hiding_rules[0], 0)
    while offset < end:
        block_start = block_end = _find_byte(document, offset, end, _OPEN_BRACE)
        depth = 0
        while block_end < end:
            byte = document[block_end]
            depth += int(byte == _OPEN_BRACE) - int(byte == _CLOSE_BRACE)
            if not depth:
                break
            block_end += 1
        rule_style[:] = 0
        rule_style[BACKGROUND_COLOR] = UNKNOWN_COLOR
        if _find_byte(document, offset, block_start, _AT_SIGN) == block_start:
            _apply_declarations(document, block_start + 1, block_end, rule_style)
        while offset < block_start and is_hidden(rule_style):
            stop = _find_byte(document, offset, block_start, _COMMA)
            offset = _skip_whitespace(document, offset, block_start)
            if (
                offset < stop
                and document[offset] in (_DOT, _NUMBER_SIGN)
                and hiding_rules[0] < MAX_HIDING_RULES
            ):
                name_hash, name_end = _read_name(document, offset + 1, stop)
                if _skip_whitespace(document, name_end, stop) == stop:
                    hiding_rules[0] += 1
                    is_id = document[offset] == _NUMBER_SIGN
                    hiding_rules[hiding_rules[0]] = 2 * name_hash + is_id
            offset = stop + 1
        offset = block_end + 1


@kernel
def _apply_declarations(document: bytes, offset: int, end: int, style: IntArray) -> None:
    """Update `style` from the CSS declarations in `document[offset:end]`."""
    is_display_none = has_zero_size = is_clipped = is_out_of_view = False
    while offset < end:
        stop = _find_byte(document, offset, end, _SEMICOLON)
        name, offset = _read_name(document, _skip_whitespace(document, offset, stop), stop)
        offset = _skip_whitespace(document, _find_byte(document, offset, stop, _COLON) + 1, stop)
        value, _ = _read_name(document, offset, stop)
        if name == _DISPLAY:
            is_display_none = value == _NONE
        elif name == _VISIBILITY:
            style[INVISIBLE] = value in (_HIDDEN, _COLLAPSE)
        elif name in (_FONT_SIZE, _FONT):
            style[TINY_FONT] = 0 <= _parse_pixels(document, offset, stop) < 2
        elif name == _COLOR:
            style[COLOR] = _parse_color(document, offset, stop)
        elif name in (_BACKGROUND, _BACKGROUND_COLOR, _BACKGROUND_IMAGE):
            if value not in (_NONE, _TRANSPARENT):
                style[BACKGROUND_COLOR] = max(_parse_color(document, offset, stop), UNKNOWN_COLOR)
        elif name == _OVERFLOW:
            is_clipped = value == _HIDDEN
        elif name == _OPACITY:
            is_out_of_view |= _parse_pixels(document, offset, stop) < 0.05
        elif name in _SIZE_PROPERTIES:
            has_zero_size |= _parse_pixels(document, offset, stop) <= 1
        elif name in _OFFSET_PROPERTIES:
            is_out_of_view |= _parse_pixels(document, offset, stop) <= -999
        offset = stop + 1
    style[NOT_RENDERED] |= is_out_of_view or is_display_none or (has_zero_size and is_clipped)


@kernel
def _parse_pixels(document: bytes, offset: int, end: int) -> float:
    """Return the number, or the length in pixels, at `offset`; infinity if there is neither."""
    is_negative = offset < end and document[offset] == _DASH
    start = offset = offset + is_negative
    number = divisor = 0.0
    while offset < end and (48 <= document[offset] <= 57 or document[offset] == _DOT):
        if document[offset] == _DOT:
            divisor = 1.0
        else:
            number, divisor = 10 * number + document[offset] - 48, 10 * divisor
        offset += 1
    if offset == start:
        return np.inf
    unit, _ = _read_name(document, offset, end)
    unit_pixels = 1.0 if unit in (0, _PX, _PT) else 16.0
    unit_pixels = 0.16 if offset < end and document[offset] == _PERCENT else unit_pixels
    return (-unit_pixels if is_negative else unit_pixels) * number / max(divisor, 1.0)


@kernel
def _parse_color(document: bytes, offset: int, end: int) -> int:
    """Return the color at `offset` as 0xRRGGBB, `_TRANSPARENT_COLOR` or `UNKNOWN_COLOR`."""
    offset += offset < end and document[offset] == _NUMBER_SIGN
    name_hash, name_end = _read_name(document, offset, end)
    if name_hash in (_WHITE, _BLACK):
        return _WHITE_COLOR if name_hash == _WHITE else 0
    if name_hash == _TRANSPARENT:
        return _TRANSPARENT_COLOR
    color = 0
    if name_hash in (_RGB, _RGBA):
        for _ in range(3):
            channel = _parse_pixels(document, _skip_whitespace(document, name_end + 1, end), end)
            if not 0 <= channel <= 255:
                return UNKNOWN_COLOR
            color = color << 8 | int(channel)
            name_end = _find_byte(document, name_end + 1, end, _COMMA)
        alpha = _parse_pixels(document, _skip_whitespace(document, name_end + 1, end), end)
        return _TRANSPARENT_COLOR if alpha < 0.05 else color
    # A parenthesis after the color is the `url(...)` of a background image.
    if name_end - offset not in (3, 6) or _find_byte(document, name_end, end, ord("(")) < end:
        return UNKNOWN_COLOR
    for index in range(offset, name_end):
        byte = document[index] | 32
        if not (48 <= byte <= 57 or 97 <= byte <= 102):
            return UNKNOWN_COLOR
        digit = byte - (48 if byte <= 57 else 87)
        color = color << 8 | 17 * digit if name_end - offset == 3 else color << 4 | digit
    return color


@kernel
def _read_name(document: bytes, offset: int, end: int) -> tuple[int, int]:
    """Return the hash of the name at `offset`, as `_hash_names` computes it, and its end offset."""
    name_hash = 0
    while offset < end:
        byte = document[Unsigned(offset)]
        if not (97 <= byte | 32 <= 122 or 48 <= byte <= 57 or byte in (_DASH, 95)):
            break
        name_hash, offset = (name_hash * 131 + (byte | 32)) & _HASH_MASK, offset + 1
    return name_hash, offset


@kernel
def _skip_whitespace(document: bytes, offset: int, end: int) -> int:
    while offset < end and document[Unsigned(offset)] <= _SPACE:
        offset += 1
    return offset


@kernel
def _find_byte(document: bytes, offset: int, end: int, byte: int) -> int:
    """Return the offset of the next `byte`, or `end`. A space matches any whitespace."""
    while offset < end and max(document[Unsigned(offset)], _SPACE) != byte:
        offset += 1
    return min(offset, end)
