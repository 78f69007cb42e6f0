"""Transparent decompression, in each of the formats in which Dovecot stores mail."""

import io
import re
from collections.abc import Buffer, Callable, Iterator
from typing import NamedTuple
lazy from compression import bz2, gzip, lzma, zlib, zstd

lazy import lz4.block

from .records import FormatError

#: The capacity of a pipe, and enough of a file to detect its format.
BUFFER_BYTES = 2**16
_DOVECOT_LZ4_MAGIC = b"Dovecot-LZ4\r*\x9b\xc5"
_MAX_LZ4_BLOCK_BYTES = 2**20  # Dovecot's own limit


def open_decompressed(file: io.BufferedReader) -> io.BufferedReader:
    """Return a reader of the decompressed contents, or `file` itself if it is not compressed."""
    prefix = file.peek(len(_DOVECOT_LZ4_MAGIC))
    for codec in _CODECS:
        if re.match(codec.magic_pattern, prefix):
            stream = _DecompressedStream(codec.name, codec.iter_blocks(file))
            return io.BufferedReader(stream, BUFFER_BYTES)
    return file


class _DecompressedStream(io.RawIOBase):
    """A raw stream over decompressed blocks, which raises `FormatError` for corrupt data."""

    def __init__(self, codec_name: str, blocks: Iterator[bytes]) -> None:
        self._codec_name = codec_name
        self._blocks = blocks
        self._block = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        try:
            while not (size := self._block.readinto(buffer)):
                if (block := next(self._blocks, None)) is None:
                    break
                self._block = io.BytesIO(block)
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            raise FormatError(f"the {self._codec_name} file is corrupt ({error})") from None
        return size


def _iter_blocks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    with stream:  # this does not close the compressed file under it
        while block := stream.read(BUFFER_BYTES):
            yield block


def _iter_dovecot_lz4_blocks(file: io.BufferedReader) -> Iterator[bytes]:
    file.read(len(_DOVECOT_LZ4_MAGIC) + 4)  # the size of the largest block follows the magic
    while size_prefix := file.read(4):
        block = file.read(min(int.from_bytes(size_prefix), 2 * _MAX_LZ4_BLOCK_BYTES))
        try:
            yield lz4.block.decompress(block, _MAX_LZ4_BLOCK_BYTES)
        except lz4.block.LZ4BlockError as error:
            raise OSError("a block cannot be decompressed") from error


class _Codec(NamedTuple):
    name: str
    magic_pattern: bytes
    iter_blocks: Callable[[io.BufferedReader], Iterator[bytes]]


_CODECS = (
    _Codec("gzip", rb"\x1f\x8b", lambda file: _iter_blocks(gzip.GzipFile(fileobj=file))),
    _Codec("bzip2", rb"BZh\d1AY&SY", lambda file: _iter_blocks(bz2.BZ2File(file))),
    _Codec("xz", rb"\xfd7zXZ\0", lambda file: _iter_blocks(lzma.LZMAFile(file))),
    _Codec("zstd", rb"\x28\xb5\x2f\xfd", lambda file: _iter_blocks(zstd.ZstdFile(file))),
    _Codec("lz4", re.escape(_DOVECOT_LZ4_MAGIC), _iter_dovecot_lz4_blocks),
)
