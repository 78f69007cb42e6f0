"""Detection of a file's format and text encoding, and dispatch to that format's parser."""

import enum
import io
from collections.abc import Buffer, Iterator
from pathlib import PurePath
from typing import IO

lazy import chardet

from ..batches import RowChunk
from ..compression import BUFFER_BYTES, open_decompressed
from ..records import DecodedRecord, FormatError, RecordError
from . import json, mailboxes
from .delimited import read_delimited
from .json_lines import read_json_lines
from .parquet import read_parquet
from .tables import ReadOptions
from .workbooks import read_workbook


class _FileFormat(enum.Enum):
    EMPTY = enum.auto()
    JSON_LINES = enum.auto()
    JSON_DOCUMENT = enum.auto()
    DELIMITED = enum.auto()
    WORKBOOK = enum.auto()
    PARQUET = enum.auto()
    MESSAGE = enum.auto()
    MBOX = enum.auto()
    EMLX = enum.auto()
    OUTLOOK = enum.auto()


_FORMATS_BY_MAGIC = {
    b"PK\x03\x04": _FileFormat.WORKBOOK,
    b"\xd0\xcf\x11\xe0": _FileFormat.WORKBOOK,
    b"PAR1\x15": _FileFormat.PARQUET,
}
_FORMATS_BY_SUFFIX = {
    ".csv": _FileFormat.DELIMITED,
    ".tsv": _FileFormat.DELIMITED,
    ".jsonl": _FileFormat.JSON_LINES,
    ".ndjson": _FileFormat.JSON_LINES,
    ".eml": _FileFormat.MESSAGE,
    ".emlx": _FileFormat.EMLX,
}
_MAIL_FORMATS = (
    _FileFormat.MESSAGE,
    _FileFormat.MBOX,
    _FileFormat.EMLX,
    _FileFormat.OUTLOOK,
    _FileFormat.EMPTY,
)
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_OUTLOOK_STREAM_NAME = "__substg1.0_".encode("utf-16-le")
_OUTLOOK_ERROR = "Outlook's .msg and .pst files are not supported; export the mail as .eml or mbox"
# What Excel and Windows write. Detection among all encodings is often wrong on a numeric table.
_CANDIDATE_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
# A table's first non-ASCII character may be far from its start.
_ENCODING_SAMPLE_BYTES = 2**24


def read_file(
    file_name: str,
    file: io.BufferedReader,
    options: ReadOptions,
    in_directory: bool = False,
    require_mail: bool = False,
) -> Iterator[DecodedRecord | tuple[int, RowChunk]]:
    """Yield the records of a file in any supported format, or raise `FormatError`.

    With `in_directory`, a file of no evident format is a mail message. With `require_mail`, any
    format other than mail is an error.
    """
    try:
        file = open_decompressed(file)
        file_format = _detect_format(file_name, file.peek(BUFFER_BYTES), in_directory)
        if require_mail and file_format not in _MAIL_FORMATS:
            raise FormatError("the file is not mail; pass it without --spam or --ham")
        match file_format:
            case _FileFormat.JSON_LINES:
                yield from read_json_lines(file, options.string_fields)
            case _FileFormat.JSON_DOCUMENT:
                yield from json.read_document(_open_text(file, options.encoding))
            case _FileFormat.DELIMITED:
                yield from read_delimited(_open_text(file, options.encoding), options)
            case _FileFormat.WORKBOOK:
                yield from read_workbook(_make_seekable(file), options)
            case _FileFormat.PARQUET:
                yield from read_parquet(_make_seekable(file))
            case _FileFormat.MESSAGE:
                yield from mailboxes.read_message(file)
            case _FileFormat.MBOX:
                yield from mailboxes.read_mbox(file)
            case _FileFormat.EMLX:
                yield from mailboxes.read_emlx(file)
            case _FileFormat.OUTLOOK:
                yield 0, RecordError(_OUTLOOK_ERROR)
    except UnicodeError:
        raise FormatError("the text cannot be decoded; set its encoding with --encoding") from None


def _detect_format(file_name: str, prefix: bytes, in_directory: bool) -> _FileFormat:
    """Detect the format from a file's first bytes or, where those could mislead, its suffix."""
    path = PurePath(file_name.lower())
    suffix = (path.with_suffix("") if path.suffix in _COMPRESSION_SUFFIXES else path).suffix
    if prefix.startswith(b"\x89streamgen"):
        raise FormatError("this is a model file, not a file of records")
    if not prefix:
        return _FileFormat.EMPTY
    if prefix.startswith(b"!BDN"):
        return _FileFormat.OUTLOOK
    for magic, file_format in _FORMATS_BY_MAGIC.items():
        if prefix.startswith(magic):
            is_outlook = suffix == ".msg" or _OUTLOOK_STREAM_NAME in prefix
            return _FileFormat.OUTLOOK if is_outlook else file_format
    suffix_format = _FORMATS_BY_SUFFIX.get(suffix)
    has_json_lines_suffix = suffix_format is _FileFormat.JSON_LINES
    if suffix_format and not has_json_lines_suffix:
        return suffix_format
    if prefix.removeprefix(b"\xef\xbb\xbf").startswith(b"From "):
        return _FileFormat.MESSAGE if path.parent.name in ("cur", "new") else _FileFormat.MBOX
    if in_directory and not has_json_lines_suffix:
        return _FileFormat.MESSAGE
    # The first characters in UTF-8 or UTF-16, without a byte-order mark and white space.
    start = b"".join(prefix[:200].lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\0", b"").split())
    if has_json_lines_suffix or suffix == ".json" or start.startswith((b"{", b"[{")):
        is_json_lines = _is_json_lines(prefix, has_json_lines_suffix)
        return _FileFormat.JSON_LINES if is_json_lines else _FileFormat.JSON_DOCUMENT
    return _FileFormat.MESSAGE if mailboxes.is_mail(prefix) else _FileFormat.DELIMITED


def _is_json_lines(prefix: bytes, has_json_lines_suffix: bool) -> bool:
    first_line, newline, _ = prefix.lstrip().partition(b"\n")
    if not json.is_json(prefix):
        return has_json_lines_suffix and not first_line.startswith((b"[", b"\xff\xfe", b"\xfe\xff"))
    if b"}\r{" in first_line:  # lines that end in CR without LF
        return False
    try:
        return not newline or json.decode_json(first_line) is not None
    except RecordError:  # an invalid line, or the start of an object that spans several lines
        return not first_line.rstrip().endswith((b"{", b",", b"["))


def _open_text(file: io.BufferedReader, encoding: str | None) -> IO[str]:
    """Return `file` as text, in `encoding` or else in the one that its first bytes indicate."""
    prefix = file.read(_ENCODING_SAMPLE_BYTES)
    encoding = encoding or ("utf-8" if prefix.isascii() else _detect_encoding(prefix))
    stream = io.BufferedReader(_PrefixedStream(prefix, file), BUFFER_BYTES)
    return io.TextIOWrapper(stream, encoding, newline="")


def _detect_encoding(prefix: bytes) -> str:
    result = chardet.detect(
        prefix,
        max_bytes=len(prefix),
        include_encodings=_CANDIDATE_ENCODINGS,
        no_match_encoding="utf-8",
    )
    return result["encoding"] or "utf-8"


class _PrefixedStream(io.RawIOBase):
    """The bytes that were already read from a file, followed by the rest of that file."""

    def __init__(self, prefix: bytes, file: io.BufferedReader) -> None:
        self._prefix = io.BytesIO(prefix)
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        return self._prefix.readinto(buffer) or self._file.readinto(buffer)


def _make_seekable(file: IO[bytes]) -> IO[bytes]:
    return file if file.seekable() else io.BytesIO(file.read())
