"""Decode base64 and quoted-printable as leniently as mail clients do."""

import binascii
import re

_NON_BASE64_BYTES = re.sub(rb"[A-Za-z0-9+/=]", b"", bytes(range(256)))
_PADDING = re.compile(rb"=+")
# The limit on base64 segments and on quoted-printable lines, each of which costs a Python call.
_MAX_SEGMENT_COUNT = 100_000
# A mailing list's footer: a separator line, or a line after the padding that is not base64.
_FOOTER = re.compile(rb"\n(?:--|__|(?:(?<==\n)|(?<==\r\n))\s*+[\w+/=]*+[ .,:@-]++\S)")
_BASE64_LINE = re.compile(rb"^[A-Za-z0-9+/]{16,}+=*+(?=\r?$)", re.MULTILINE)


def decode_base64(content: bytes) -> bytes:
    """Decode base64, tolerating invalid characters, padding between segments and a footer.

    >>> decode_base64(b"YQ==\\nY*g\\n-- \\nThe list")
    b'ab'
    """
    try:
        return binascii.a2b_base64(content.replace(b"\n", b""), strict_mode=True)
    except binascii.Error:
        pass
    if footer := _FOOTER.search(content):
        end = footer.start()
        content = content[:end] + b"".join(_BASE64_LINE.findall(content, end))
    segments = _PADDING.split(content.translate(None, _NON_BASE64_BYTES), _MAX_SEGMENT_COUNT)
    segments[-1] = segments[-1].replace(b"=", b"")
    return b"".join(
        binascii.a2b_base64(segment + b"A" * (len(segment) % 4 == 1) + b"==")
        for segment in segments
    )


def decode_quoted_printable(content: bytes) -> bytes:
    """Decode quoted-printable. Bytes that the sender failed to escape are left unchanged."""
    if content.count(b"\n") < _MAX_SEGMENT_COUNT:
        content = b"\n".join(map(bytes.rstrip, content.split(b"\n")))
    # binascii decodes "==" as an escaped "=", which would halve a separator line of them.
    return binascii.a2b_qp(content.replace(b"==", b"=3D=").replace(b"==", b"=3D="))
