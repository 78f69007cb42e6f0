"""Convert text in any character set to valid UTF-8."""

import codecs
import functools
from contextvars import ContextVar

import webencodings
lazy import chardet  # slow to import, and most mail declares its character set

from .cjk_codecs import STATELESS_CODECS, transcode_to_utf8

_BYTE_ORDER_MARKS = codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
_ASCII_BYTES = bytes(range(128))
_GB18030 = webencodings.lookup("gb18030")

# The usual encodings of mail that declares none. Each candidate adds time and wrong detections.
_CANDIDATE_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-7", "cp1252", "iso-8859-2", "cp1251", "koi8-r"),
    *("cp1253", "cp1254", "cp1255", "cp1256", "cp874", "gb18030", "big5", "hz", "cp932", "euc-jp"),
    *("iso-2022-jp", "cp949", "iso-2022-kr"),
)
# One detection takes longer than scoring ten messages, and its cost grows with the sample.
_DETECTION_SAMPLE_BYTES = 200
# Bounds the time that a sender can force. After this many, undeclared text is decoded as UTF-8.
_MAX_DETECTIONS_PER_MESSAGE = 50
# Up to this size, the codec is faster than a call of the transcoding kernel.
_KERNEL_THRESHOLD_BYTES = 100

_detection_count = ContextVar("detection_count", default=0)


def reset_detection_count() -> None:
    """Reset the number of character set detections. Call this once for each message."""
    if _detection_count.get():
        _detection_count.set(0)


def convert_to_utf8(content: bytes, charset: str) -> bytes:
    """Decode `content` by the WHATWG label `charset`, or by detection if that names no encoding."""
    encoding, is_ascii_compatible = _look_up_encoding(charset)
    if is_ascii_compatible and content.isascii():
        return content
    encoding = encoding or _detect_encoding(content)
    codec = encoding.codec_info.name
    text: str
    if content.startswith(_BYTE_ORDER_MARKS):  # a byte order mark overrides the label
        text = webencodings.decode(content, encoding)[0]
    elif (
        len(content) > _KERNEL_THRESHOLD_BYTES
        and codec in STATELESS_CODECS
        and (utf8 := transcode_to_utf8(content, codec))
    ):
        return utf8
    else:
        text = encoding.codec_info.decode(content, "replace")[0]
    return text.encode("utf-8", "replace")


@functools.lru_cache(maxsize=256)
def _look_up_encoding(charset: str) -> tuple[webencodings.Encoding | None, bool]:
    """Return the encoding with the label `charset`, and whether ASCII input needs no decoding."""
    if charset.lower() in ("", "us-ascii"):  # mail clients write this for an unknown encoding
        return None, True
    encoding = webencodings.lookup(charset)
    # "replacement" stands for encodings that browsers reject but that occur in mail.
    if encoding is None or encoding.name == "replacement":
        return None, False
    if encoding.name == "gbk":  # the WHATWG standard decodes GBK as GB 18030
        return _GB18030, True
    return encoding, not encoding.name.startswith(("utf-16", "iso-2022"))


def _detect_encoding(content: bytes) -> webencodings.Encoding:
    """Detect the encoding of `content` from a sample around its first non-ASCII byte."""
    _detection_count.set(_detection_count.get() + 1)
    if _detection_count.get() > _MAX_DETECTIONS_PER_MESSAGE:
        return webencodings.UTF8
    ascii_length = len(content) - len(content.lstrip(_ASCII_BYTES))
    has_non_ascii = ascii_length < len(content)
    start = max(ascii_length - _DETECTION_SAMPLE_BYTES // 4, 0) if has_non_ascii else 0
    detection = chardet.detect(
        content[start:],
        include_encodings=_CANDIDATE_ENCODINGS,
        max_bytes=_DETECTION_SAMPLE_BYTES,
        prefer_superset=True,
    )
    name = detection["encoding"] or "utf-8"
    return webencodings.Encoding(name, codecs.lookup(name))
