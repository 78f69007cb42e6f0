"""Parse the MIME tree of raw mail, however malformed, in bounded time and memory."""

import re
from collections.abc import Iterator

import numpy as np

from .headers import (
    ContentHeader,
    HeaderDict,
    decode_header_value,
    parse_content_header,
    unfold_headers,
)
from .transfer_encoding import decode_base64, decode_quoted_printable

#: The content types of a part that is itself a message.
MESSAGE_CONTENT_TYPES = ("message/rfc822", "message/global", "message/news")

_MAX_NESTING_DEPTH = 256
_MAX_PART_COUNT = 10_000
_MAX_HEADER_BYTES = 2**21  # real mail has a few KB of headers
_MAX_COPIED_BYTES = 2**28  # each level of nesting copies and searches all of its content

_UINT8 = np.dtype(np.uint8)
_ABSENT_HEADER = ContentHeader(token="", parameters={}, charset="")
# A malformed last header, which ends up at the start of a base64 body.
_MALFORMED_LAST_HEADER = re.compile(rb"[\w-]*+[ :;].{0,200}\n\r?\n(?=[\w+/]{4})")
_WHITESPACE = re.compile(rb"\s*")


class MimeLimitError(Exception):
    """The message exceeds the limit on parts, on header bytes or on copied bytes."""


class MimePart:
    """A message or one of its parts, with its header values and body not yet decoded."""

    __slots__ = (
        "body",
        "charset",
        "content_type",
        "has_encoded_headers",
        "header_size",
        "headers",
        "parameters",
    )

    def __init__(self, raw: bytes, default_content_type: str = "text/plain") -> None:
        buffer = np.empty(min(len(raw), _MAX_HEADER_BYTES) + 2, _UINT8)
        header_size, unfolded_size, self.has_encoded_headers = unfold_headers(raw, buffer)
        if header_size >= _MAX_HEADER_BYTES:
            raise MimeLimitError
        self.header_size, self.body = header_size, raw[header_size:]
        headers: HeaderDict = {}
        lines = iter(buffer[:unfolded_size].tobytes().split(b"\n") if unfolded_size else ())
        for name in lines:
            headers.setdefault(name, []).append(next(lines))
        self.headers = headers
        values = headers.get(b"content-type")
        header = parse_content_header(values[0]) if values else _ABSENT_HEADER
        self.content_type = header.token or default_content_type
        self.parameters, self.charset = header.parameters, header.charset

    def decode_body(self) -> bytes:
        """Return the body with its transfer encoding removed."""
        values = self.headers.get(b"content-transfer-encoding")
        encoding = parse_content_header(values[0]).token if values else ""
        if encoding == "base64":
            header = _MALFORMED_LAST_HEADER.match(self.body)
            return decode_base64(self.body[header.end() :] if header else self.body)
        return decode_quoted_printable(self.body) if encoding == "quoted-printable" else self.body

    def decode_filename(self) -> bytes:
        """Return the attachment's file name in UTF-8, or b"" if it has none."""
        values = self.headers.get(b"content-disposition")
        filename = values and parse_content_header(values[0]).parameters.get("filename")
        filename = filename or self.parameters.get("name")
        return decode_header_value(filename, self.charset).replace(b"\n", b" ") if filename else b""

    def parse_children(self) -> list[MimePart]:
        """Return the parts of a multipart, or the message that this part encloses."""
        if self.content_type in MESSAGE_CONTENT_TYPES:
            return [MimePart(self.decode_body())]
        if not self.content_type.startswith("multipart/") or not self.parameters.get("boundary"):
            return []
        is_digest = self.content_type == "multipart/digest"
        default_content_type = "message/rfc822" if is_digest else "text/plain"
        children, header_bytes = [], 0
        for raw in _split_multipart(self.body, self.parameters["boundary"]):
            children.append(MimePart(raw, default_content_type))
            if (header_bytes := header_bytes + children[-1].header_size) > _MAX_HEADER_BYTES:
                raise MimeLimitError
        return children


def walk_parts(root: MimePart) -> Iterator[tuple[MimePart, list[MimePart]]]:
    """Yield each part with its children, in document order."""
    stack = [(root, 0)]
    part_count = header_bytes = copied_bytes = 0
    while stack:
        part, depth = stack.pop()
        if depth > _MAX_NESTING_DEPTH:
            raise ValueError(
                f"the message's parts are nested deeper than the limit of {_MAX_NESTING_DEPTH}"
            )
        part_count += 1
        header_bytes += part.header_size
        copied_bytes += len(part.body)
        if (
            part_count > _MAX_PART_COUNT
            or header_bytes > _MAX_HEADER_BYTES
            or copied_bytes > _MAX_COPIED_BYTES
        ):
            raise MimeLimitError
        children = part.parse_children()
        yield part, children
        if children:
            part.body = b""  # frees memory, since the children hold copies
            stack += [(child, depth + 1) for child in reversed(children)]


def _split_multipart(body: bytes, boundary: bytes) -> list[bytes]:
    """Return the raw parts between the boundary lines. The closing boundary may be missing."""
    delimiter = b"\n--" + boundary
    segments = (b"\n" + body).split(delimiter, _MAX_PART_COUNT)
    if len(segments) > _MAX_PART_COUNT:
        raise MimeLimitError
    parts: list[list[bytes]] = []
    for segment in segments[1:]:
        line_suffix, _, raw = segment.partition(b"\n")
        if line_suffix.startswith(b"--"):
            break
        if _WHITESPACE.fullmatch(line_suffix):
            parts.append([raw])
        elif parts:  # a longer boundary that has `boundary` as its prefix
            parts[-1].append(segment)
    return [delimiter.join(part).removesuffix(b"\r") for part in parts]
