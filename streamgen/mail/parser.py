"""Extract the headers, the visible text and the HTML markup of raw mail."""

import re
from dataclasses import dataclass

from .charsets import convert_to_utf8, reset_detection_count
from .headers import HeaderDict, decode_header_value, normalize_charset
from .html import split_html
from .mime import MESSAGE_CONTENT_TYPES, MimeLimitError, MimePart, walk_parts

#: Larger messages are rejected. Providers allow 25 to 35 MB of attachments; base64 adds a third.
MAX_MESSAGE_BYTES = 64 * 2**20

_META_CHARSET = re.compile(rb"""<meta\s[^<>]{0,200}?charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
_META_SCAN_LIMIT_BYTES = 2**12
_QUESTION_MARK = ord("?")


@dataclass(slots=True)
class ParsedMail:
    """The decoded content of a message. All of it is valid UTF-8."""

    headers: HeaderDict
    #: The content type and the file name of each MIME part.
    part_descriptions: list[bytes]
    #: The visible text of each text part, and the subject of each enclosed message.
    texts: list[bytes]
    #: The tags, comments, styles and scripts of each HTML part.
    markups: list[bytes]
    has_hidden_text: bool


def check_message_size(size: int) -> None:
    """Raise `ValueError` if `size` exceeds `MAX_MESSAGE_BYTES`."""
    if size > MAX_MESSAGE_BYTES:
        raise ValueError(
            f"the message is larger than the limit of {MAX_MESSAGE_BYTES:,} bytes; got {size:,}"
        )


def parse_mail(raw: bytes) -> ParsedMail:
    """Decode raw mail. A message that exceeds the MIME limits is treated as plain text."""
    reset_detection_count()
    try:
        return _parse_mime_tree(MimePart(raw))
    except MimeLimitError:
        return ParsedMail(
            headers={},
            part_descriptions=[b"unreadable"],
            texts=[convert_to_utf8(raw, "utf-8")],
            markups=[],
            has_hidden_text=False,
        )


def _parse_mime_tree(root: MimePart) -> ParsedMail:
    part_descriptions, texts, markups = [], [], []
    has_hidden_text, first_charset = False, ""
    is_container = root.content_type.startswith(("multipart", "message"))
    for part, children in walk_parts(root) if is_container else [(root, [])]:
        content_type, first_charset = part.content_type, first_charset or part.charset
        part_descriptions.append(
            content_type.removeprefix("x-").encode() + b" " + part.decode_filename()
        )
        if content_type == "text/html":
            document = part.decode_body()
            document = convert_to_utf8(document, part.charset or _find_meta_charset(document))
            visible_text, markup, part_has_hidden_text = split_html(document)
            texts.append(visible_text)
            markups.append(markup)
            has_hidden_text |= part_has_hidden_text
        elif content_type in MESSAGE_CONTENT_TYPES:
            if subjects := children[0].headers.get(b"subject"):
                texts.append(decode_header_value(subjects[0], children[0].charset))
        elif not children and (
            content_type.startswith(("text", "multipart")) or "/" not in content_type
        ):
            texts.append(convert_to_utf8(part.decode_body(), part.charset))
    if root.has_encoded_headers:
        _decode_headers(root.headers, first_charset)
    return ParsedMail(root.headers, part_descriptions, texts, markups, has_hidden_text)


def _decode_headers(headers: HeaderDict, charset: str) -> None:
    """Convert the values of `headers` to UTF-8, in place."""
    for values in headers.values():
        for index, value in enumerate(values):
            if _QUESTION_MARK in value or not value.isascii():
                values[index] = decode_header_value(value, charset)


def _find_meta_charset(document: bytes) -> str:
    """Return the character set that a `<meta>` tag of the HTML `document` declares, or ""."""
    match = _META_CHARSET.search(document, 0, _META_SCAN_LIMIT_BYTES)
    charset = normalize_charset(match[1]) if match else ""
    # The tag matched as ASCII, so a declaration of UTF-16 is wrong.
    return "utf-8" if charset.startswith(("utf-16", "unicode")) else charset
