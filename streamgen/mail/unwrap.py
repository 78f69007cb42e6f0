"""Remove the envelopes and wrappers that mailboxes, filters and forwarding add to a message."""

import codecs
import re

from ..jit import Unsigned, kernel
from .headers import HeaderDict
from .html import split_html
from .mime import MESSAGE_CONTENT_TYPES, MimeLimitError, MimePart

#: The separator line that starts a message in an mbox.
MBOX_FROM_LINE = re.compile(rb"From (?![ \t]*:).*\n")

# The mbox variants differ in whether they escape an escaped line again, so every ">" is removed.
_ESCAPED_FROM_LINE = re.compile(rb"\n>++From ")
_ESCAPE_FRAGMENT = tuple(b">Fro")
_WRAPPER_FRAGMENT = tuple(b"m-ty")
_MAX_WRAPPER_DEPTH = 3
_MAX_SPAM_NOTE_BYTES = 500
_ABUSE_REPORT_TYPE = b"feedback-report"  # RFC 5965; other report types are bounces


def unwrap_message(raw: bytes) -> bytes:
    """Remove a byte order mark, mbox framing and SpamAssassin's `report_safe` wrappers.

    >>> unwrap_message(b"From ann Mon Jan  5 10:00:00 2026\\nTo: bob\\n\\n>From Ann\\n\\n")
    b'To: bob\\n\\nFrom Ann\\n'
    """
    if raw.startswith((b"From ", codecs.BOM_UTF8)):
        raw = raw.removeprefix(codecs.BOM_UTF8)
        if separator := MBOX_FROM_LINE.match(raw):
            trailer_size = 1 if raw.endswith(b"\n\n") else 2 if raw.endswith(b"\n\r\n") else 0
            raw = raw[separator.end() : len(raw) - trailer_size]
    if _may_need_unwrapping(raw):
        raw = _ESCAPED_FROM_LINE.sub(b"\nFrom ", raw)
        for _ in range(_MAX_WRAPPER_DEPTH):
            raw = _remove_spamassassin_wrapper(raw) if b"x-spam-type" in raw else raw
    return raw


@kernel
def _may_need_unwrapping(raw: bytes) -> bool:
    """Search for a fragment of ">From " or "x-spam-type", many times faster than `bytes.find`."""
    escape, wrapper = _ESCAPE_FRAGMENT, _WRAPPER_FRAGMENT
    has_match = False
    for offset in range(len(raw) - 3):
        a, b = raw[Unsigned(offset)], raw[Unsigned(offset + 1)]
        c, d = raw[Unsigned(offset + 2)], raw[Unsigned(offset + 3)]
        has_match |= (a == escape[0]) & (b == escape[1]) & (c == escape[2]) & (d == escape[3])
        has_match |= (a == wrapper[0]) & (b == wrapper[1]) & (c == wrapper[2]) & (d == wrapper[3])
    return has_match


def extract_reported_messages(raw: bytes, is_spam: bool) -> list[bytes]:
    """Return the messages that a label on `raw` applies to: its forwarded attachments, or itself.

    Use this only for labeled mail, since a sender can attach anything. A spam report may have a
    note of up to `_MAX_SPAM_NOTE_BYTES`. A ham report must have none, since a forwarded message
    with a note is ordinary mail.
    """
    _, parts = _parse_top_level(unwrap_message(raw))
    attachments = [part for part in parts if _is_attached_message(part)]
    if not attachments:
        return [raw]
    note_sizes = (_measure_visible_text(part) for part in parts if part not in attachments)
    if max(note_sizes, default=0) > _MAX_SPAM_NOTE_BYTES * is_spam:
        return [raw]
    return [part.decode_body() for part in attachments]


def _remove_spamassassin_wrapper(raw: bytes) -> bytes:
    """Return the original message in a `report_safe` wrapper, or `raw` if it is not one.

    A sender can forge a wrapper, so its report must be plain text and declare the message spam.
    """
    headers, parts = _parse_top_level(raw)
    if len(parts) != 2:
        return raw
    report, original = parts
    if original.parameters.get("x-spam-type") != b"original" or report.content_type != "text/plain":
        return raw
    verdicts = [*headers.get(b"x-spam-flag", ()), *headers.get(b"x-spam-status", ())]
    is_flagged = any(verdict.lower().startswith(b"yes") for verdict in verdicts)
    if is_flagged or report.body.lstrip().startswith(b"Spam detection software"):
        return original.decode_body()
    return raw


def _parse_top_level(raw: bytes) -> tuple[HeaderDict, list[MimePart]]:
    """Return the headers of a message and, if it can have attachments, its top-level parts."""
    try:
        root = MimePart(raw)
        is_abuse_report = root.parameters.get("report-type") == _ABUSE_REPORT_TYPE
        if root.content_type == "multipart/mixed" or is_abuse_report:
            return root.headers, root.parse_children()
        return root.headers, [root] if root.content_type in MESSAGE_CONTENT_TYPES else []
    except MimeLimitError:
        return {}, []


def _is_attached_message(part: MimePart) -> bool:
    return part.content_type in MESSAGE_CONTENT_TYPES or (
        part.content_type == "application/octet-stream"
        and part.decode_filename().lower().endswith(b".eml")
    )


def _measure_visible_text(part: MimePart) -> int:
    """Return the size in bytes of the visible text of `part`, or of its largest alternative."""
    try:
        alternatives = part.parse_children() if part.content_type == "multipart/alternative" else []
    except MimeLimitError:
        alternatives = []
    texts = (
        split_html(leaf.decode_body())[0]
        if leaf.content_type == "text/html"
        else leaf.decode_body()
        for leaf in alternatives or [part]
    )
    return max(len(text.strip()) for text in texts)
