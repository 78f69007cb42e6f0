"""The model file: data only, checksummed, and replaced atomically.

    magic (14 bytes) | version (uint32) | header size (uint64) | header | arrays | SHA-256

Integers are little-endian, and the checksum covers everything before it. The header is JSON, in
which each object has one key that names a type that JSON lacks. It holds the model's `kind`,
`params`, `thresholds` (which may be absent), `metadata`, `statistics` and `cache`. `state.py`
describes the last two.
"""

import contextlib
import hashlib
import json
import math
import os
import shutil
import struct
from pathlib import Path
from typing import Any, Self

import numpy as np
lazy import filelock  # slow to import, and most programs only read

from ..core.registry import KINDS, estimator_class
from ..core.validation import format_value
from .migrations import migrate_version_1
lazy from ..core.estimator import Estimator

FORMAT_VERSION = 2
_MAGIC = b"\x89streamgen\r\n\x1a\n"  # as in PNG, this detects a transfer in text mode
_PREFIX = struct.Struct(f"<{len(_MAGIC)}sIQ")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_JSON_SCALAR_TYPES = {str, int, float, bool, type(None)}


class ModelFileError(ValueError):
    """A model file is invalid, or another writer has locked it."""


def serialize_model(model: Estimator) -> bytes:
    """Return a snapshot of `model` as the contents of a model file."""
    with model.lock:
        return b"".join(serialize_model_chunks(model))


def serialize_model_chunks(model: Estimator) -> list[bytes | memoryview]:
    """Return the contents of a model file in chunks, which are valid until `model` learns.

    The chunks are views of the model's arrays, and no lock is taken. So the only thread that
    updates a model can save it without blocking predictions.
    """
    array_buffers: list[memoryview] = []
    header = json.dumps(_encode_value(model._get_saved_state(), array_buffers)).encode()
    prefix = _PREFIX.pack(_MAGIC, FORMAT_VERSION, len(header))
    chunks: list[bytes | memoryview] = [prefix, header, *array_buffers]
    checksum = hashlib.sha256()
    for chunk in chunks:
        checksum.update(chunk)
    return [*chunks, checksum.digest()]


def load(path: str | os.PathLike[str]) -> Estimator:
    """Read a model file. Loading runs no code from the file.

    Parameters
    ----------
    path
        A file that `Estimator.save` wrote, in this release or an earlier one.

    Returns
    -------
    The model, with its parameters, thresholds, metadata and everything that it had learned.

    Raises
    ------
    ModelFileError
        If the file is not a model file, is truncated or corrupt, lacks a saved key, or has a newer
        format.
    OSError
        If the file cannot be read.
    """
    filename = os.fspath(path)
    with open(path, "rb") as file:
        prefix = file.read(_PREFIX.size)
        if not prefix or not _MAGIC.startswith(prefix[: len(_MAGIC)]):
            raise ModelFileError(f"{filename} is not a streamgen model file")
        remainder = memoryview(file.read())
    if len(remainder) < _CHECKSUM_BYTES:
        raise ModelFileError(f"{filename} is truncated; restore it from a backup")
    _, version, header_size = _PREFIX.unpack(prefix)
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{filename} has format version {version}, newer than the {FORMAT_VERSION} "
            "that this streamgen reads; upgrade streamgen"
        )
    body = remainder[:-_CHECKSUM_BYTES]
    checksum = hashlib.sha256(prefix)
    checksum.update(body)
    if checksum.digest() != remainder[-_CHECKSUM_BYTES:]:
        raise ModelFileError(
            f"{filename} is truncated or corrupt (its checksum is wrong); restore it from a backup"
        )
    try:
        return _deserialize_model(version, body[:header_size], body[header_size:])
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        reason = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise ModelFileError(f"{filename} does not hold a valid model: {reason}") from error


class ModelFileWriter:
    """A context manager that holds the exclusive lock on one model file, and replaces the file.

    Entering raises `ModelFileError` at once if another writer holds the lock. The exception is a
    `queued` writer, which waits for other queued writers if `wait` is true.
    """

    def __init__(
        self, path: str | os.PathLike[str], queued: bool = False, wait: bool = True
    ) -> None:
        self.path = Path(path).resolve()
        self._locks = [self._create_lock("turn", blocking=wait)] if queued else []
        self._locks.append(self._create_lock("lock", blocking=False))

    def __enter__(self) -> Self:
        check_parent_directory(self.path)
        try:
            with contextlib.ExitStack() as stack:
                for lock in self._locks:
                    stack.enter_context(lock)
                    # filelock detects a lock file that was removed, so none has to be left behind.
                    stack.callback(_remove_lock_file, lock.lock_file)
                self._held_locks = stack.pop_all()
        except TimeoutError:
            raise ModelFileError(
                f"{self.path} is being written by another process, such as a running worker; "
                "stop that process, or use another file"
            ) from None
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._held_locks.close()

    def write(self, *chunks: bytes | memoryview) -> None:
        """Replace the file by `chunks`. A failure or a kill at any point leaves a complete file."""
        temporary_path = self._get_sibling_path("tmp")
        try:
            temporary_path.unlink(missing_ok=True)
            with open(temporary_path, "xb", opener=_open_owner_only) as file:
                if self.path.exists():
                    shutil.copymode(self.path, temporary_path)
                    _copy_owner(self.path, temporary_path)
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(self.path)
        finally:
            temporary_path.unlink(missing_ok=True)
        sync_directory(self.path.parent)

    def _create_lock(self, suffix: str, blocking: bool) -> filelock.BaseFileLock:
        lock_path = self._get_sibling_path(suffix)
        return filelock.FileLock(lock_path, blocking=blocking, thread_local=False)

    def _get_sibling_path(self, suffix: str) -> Path:
        return self.path.with_name(f".{self.path.name}.{suffix}")


def check_parent_directory(path: Path) -> None:
    """Raise `FileNotFoundError` if the directory that would contain `path` does not exist."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its directory does not exist")


def sync_directory(path: Path) -> None:
    """Flush the directory `path` to disk. A new or renamed file is not durable before that."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _copy_owner(source: Path, destination: Path) -> None:
    """Keep the owner, so that a daemon can still read its model after root has trained it."""
    if os.name == "posix":
        with contextlib.suppress(PermissionError):
            os.chown(destination, source.stat().st_uid, source.stat().st_gid)


def _remove_lock_file(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _open_owner_only(path: str, flags: int) -> int:
    """Create a file with mode 0600, because a model holds words from mail and feature values."""
    return os.open(path, flags, 0o600)


def _encode_value(value: Any, array_buffers: list[memoryview]) -> Any:
    """Return `value` as JSON data, and append the bytes of its arrays to `array_buffers`."""
    if type(value) in _JSON_SCALAR_TYPES:
        return value
    if isinstance(value, list):
        if set(map(type, value)) <= _JSON_SCALAR_TYPES:  # a vocabulary can have millions of items
            return value
        return [_encode_value(item, array_buffers) for item in value]
    if isinstance(value, dict):
        keys = _encode_value(list(value), array_buffers)
        return {"dict": [keys, _encode_value(list(value.values()), array_buffers)]}
    if isinstance(value, tuple):
        return {"tuple": _encode_value(list(value), array_buffers)}
    if isinstance(value, np.generic) and value.dtype.kind in "biufSU":
        return {"scalar": [value.dtype.str, _encode_value(value.item(), array_buffers)]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        offset = sum(map(len, array_buffers))
        array_buffers.append(value.ravel().view(np.uint8).data)
        return {"array": [value.dtype.str, value.shape, offset]}
    raise TypeError(
        f"cannot save {format_value(value)}: labels, names and metadata must be strings, bytes, "
        "numbers, booleans or tuples of those"
    )


def _deserialize_model(version: int, header: memoryview, array_bytes: memoryview) -> Estimator:
    def decode_value(tagged_value: dict[str, Any]) -> Any:
        match next(iter(tagged_value.items()), None):
            case "dict", [keys, values]:
                return dict(zip(keys, values, strict=True))
            case "tuple", items:
                return tuple(items)
            case "scalar", [dtype, item]:
                return np.dtype(dtype).type(item)
            case "bytes", hex_digits:
                return bytes.fromhex(hex_digits)
            case "array", [dtype, shape, offset]:
                return np.frombuffer(array_bytes, dtype, math.prod(shape), offset).reshape(shape)
        raise ValueError(f"its header has the unknown type tag {format_value(list(tagged_value))}")

    saved = json.loads(bytes(header), object_hook=decode_value)
    if saved["kind"] not in KINDS:
        raise ValueError(
            f"the kind {format_value(saved['kind'])} is unknown to this release; upgrade streamgen"
        )
    if version == 1:
        saved = migrate_version_1(saved)
    model: Estimator = object.__new__(estimator_class(saved["kind"]))
    model.__setstate__(saved)
    return model
