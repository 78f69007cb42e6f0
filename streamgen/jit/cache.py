"""The disk cache of compiled kernels, in which a stale or corrupt file is a cache miss."""

import os
import pickle
import zlib
from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core import caching
from numba.core.runtime.nrt import rtsys

_CHECKSUM_BYTES = 4


class KernelCache(caching.FunctionCache):
    """numba's cache of one function, valid only for `source_digest`.

    The constructor raises `RuntimeError` if no cache directory is writable.
    """

    def __init__(self, function: Callable[..., Any], source_digest: bytes) -> None:
        cast(Any, super()).__init__(function)
        version = numba.__version__.encode() + source_digest
        self._cache_file = _CheckedCacheFile(self.cache_path, self._impl.filename_base, version)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load machine code without importing what numba needs only to compile.

        The base class calls `target_context.refresh()`, which adds 0.4 s to every start-up.
        """
        cast(Any, rtsys).initialize(target_context)
        with cast(Any, self)._guard_against_spurious_io_errors():
            return cast(Any, self)._load_overload(sig, target_context)


class _CheckedCacheFile(caching.IndexDataCacheFile):
    """A kernel's index (.nbi) and data files (.nbc). Each holds: version | CRC-32 | pickle.

    numba does not sync these files, so a power failure can leave them empty or truncated. The
    header is checked before unpickling, because a stale pickle may name a class that has moved,
    and corrupt machine code would crash the process. After a miss, numba overwrites the file.
    """

    def __init__(self, directory: str, filename_base: str, version: bytes) -> None:
        cast(Any, super()).__init__(directory, filename_base, source_stamp=None)
        self._file_version = version

    def _load_index(self) -> Any:
        return self._load_data(self._index_name) or {}

    def _save_index(self, overloads: Any) -> None:
        self._save_data(self._index_name, overloads)

    def _load_data(self, name: str) -> Any:
        try:
            with open(os.path.join(self._cache_path, name), "rb") as file:
                header = file.read(len(self._file_version) + _CHECKSUM_BYTES)
                payload = file.read()
        except OSError:
            return None
        return pickle.loads(payload) if header == self._build_header(payload) else None

    def _save_data(self, name: str, data: Any) -> None:
        payload = cast(Any, self)._dump(data)
        with cast(Any, self)._open_for_write(os.path.join(self._cache_path, name)) as file:
            file.write(self._build_header(payload) + payload)

    def _build_header(self, payload: bytes) -> bytes:
        return self._file_version + zlib.crc32(payload).to_bytes(_CHECKSUM_BYTES)
