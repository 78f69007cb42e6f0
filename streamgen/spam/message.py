"""Normalize text, raw mail or a dict of fields into one UTF-8 buffer for the tokenizer."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ..core.types import MessageSample
from ..core.validation import check_size_unchanged, format_value, is_missing
from ..mail import check_message_size, is_normalized, normalize_text, parse_mail, unwrap_message
from ..text.tokenizer import NormalizedMessage
from .headers import format_header_prefix, remove_verdict_tag, split_ascii_headers

_MAX_HEADER_NAME_LENGTH = 100  # names are cached, so a sender must not control their size
# The fields of a dict that describe a message's origin and routing, and so become headers.
_ENVELOPE_PREFIXES = set(b"from: sender: to: cc: recipient: recipients: reply-to: date:".split())


@dataclass(slots=True)
class _MessageSections:
    """The three sections of a message, before they are deobfuscated and concatenated."""

    header_lines: bytes
    texts: list[bytes]
    markups: list[bytes]


def normalize_message(x: MessageSample) -> NormalizedMessage:
    """Decode and deobfuscate the text, raw mail or dict of fields `x`."""
    if isinstance(x, str):
        text = _encode_text(x).replace(b"\r", b"") + b"\n" if x else b""
        if is_normalized(text):
            return NormalizedMessage(text, 0, len(text))
        return _deobfuscate_message(b"", text, [])
    if isinstance(x, bytes):
        sections = _parse_raw_mail(x)
    elif isinstance(x, (dict, Mapping)):
        sections = _parse_fields(x)
    else:
        raise TypeError(
            "a message must be text (str), raw mail (bytes) or a dict of text fields; "
            f"got {type(x).__name__}"
        )
    header_lines = sections.header_lines
    body = b"\n".join([*filter(None, sections.texts), b""]).replace(b"\r", b"")
    if is_normalized(text := header_lines + body):
        return NormalizedMessage(b"".join([text, *sections.markups]), len(header_lines), len(text))
    return _deobfuscate_message(header_lines, body, sections.markups)


def _deobfuscate_message(
    header_lines: bytes, body: bytes, markups: list[bytes]
) -> NormalizedMessage:
    """Normalize obfuscated characters, and add a tag to the markup for each obfuscation."""
    header_lines, header_obfuscations = normalize_text(header_lines)
    body, body_obfuscations = normalize_text(body)
    tags = map(_format_obfuscation_tag, sorted(header_obfuscations | body_obfuscations))
    text = b"".join([header_lines, body, *tags, *markups])
    return NormalizedMessage(text, len(header_lines), len(header_lines) + len(body))


def _format_obfuscation_tag(obfuscation: str) -> bytes:
    """Return markup that yields one token. Saved models hold the hash of this text.

    A header line would yield several tokens, and unknown tokens make a prediction less confident.
    """
    return f"<disguise-{obfuscation}>".encode()


def _encode_text(text: str) -> bytes:
    check_message_size(len(text))
    return text.encode("utf-8", "replace")


def _parse_raw_mail(raw: bytes) -> _MessageSections:
    """Parse raw mail. The subject is both a header and the first line of the body."""
    check_message_size(len(raw))
    ascii_headers, remainder = split_ascii_headers(unwrap_message(raw))
    mail = parse_mail(remainder)
    texts, markups = mail.texts, mail.markups
    fragments = [ascii_headers, b"part:", b"\npart:".join(mail.part_descriptions), b"\n"]
    for name, values in mail.headers.items():
        prefix = format_header_prefix(name[:_MAX_HEADER_NAME_LENGTH])
        if prefix == b"subject:":
            texts.insert(0, remove_verdict_tag(values[0]))
            fragments += prefix, texts[0], b"\n"
        elif prefix:
            for value in values:
                fragments += prefix, value, b"\n"
    if mail.has_hidden_text:
        markups.insert(0, _format_obfuscation_tag("hidden"))
    return _MessageSections(b"".join(fragments), texts, markups)


def _parse_fields(fields: Mapping[Any, object]) -> _MessageSections:
    """Parse a dict: bytes are raw mail, envelope fields and scalars headers, and text the body."""
    header_lines: list[bytes] = []
    texts: list[bytes] = []
    markups: list[bytes] = []
    field_count, total_size = len(fields), 0
    for name in sorted(fields, key=str):
        value = fields[name]
        prefix = format_header_prefix(_encode_text(str(name)[:_MAX_HEADER_NAME_LENGTH]))
        if isinstance(value, (str, bytes)):
            check_message_size(total_size := total_size + len(value))
        if isinstance(value, bytes):
            sections = _parse_raw_mail(value)
            header_lines.append(sections.header_lines)
            texts += sections.texts
            markups += sections.markups
        elif isinstance(value, str) and prefix not in _ENVELOPE_PREFIXES:
            if prefix == b"subject:":
                texts.insert(0, remove_verdict_tag(_encode_text(value)))
            elif prefix:
                texts.append(_encode_text(value))
        elif isinstance(value, Collection) and not isinstance(value, str):
            raise TypeError(
                f"the field {format_value(name)} must be text or a number; "
                f"got {type(value).__name__}"
            )
        elif prefix and not is_missing(value):
            value = float(value) if isinstance(value, (Real, np.bool_)) else value
            header_lines.append((prefix + _encode_text(str(value))).replace(b"\n", b" ") + b"\n")
    check_size_unchanged("x", fields, field_count)
    return _MessageSections(b"".join(header_lines), texts, markups)
