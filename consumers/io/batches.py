"""Batches of raw records, which can be read by record or by column."""

import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, starmap
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
lazy import pyarrow

from .records import NESTED_TYPES, RawRecord

#: Converts a cell to a float, or raises `ValueError`. It equals `float` on ints and floats.
type FloatConverter = Callable[[Any], float]

_PACK_ERRORS = struct.error, OverflowError


class DictBatch:
    """Any records, each as a dict. The other batch classes have the same methods."""

    def __init__(self, records: list[RawRecord]) -> None:
        self._records = records
        self._is_nested: bool | None = None

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, rows: slice) -> DictBatch:
        return DictBatch(self._records[rows])

    def is_nested(self) -> bool:
        """Return whether any record has a value that is an array or an object."""
        if self._is_nested is None:
            values = chain.from_iterable(map(dict.values, self._records))
            self._is_nested = not NESTED_TYPES.isdisjoint(map(type, values))
        return self._is_nested

    def get_keys(self) -> tuple[str, ...] | None:
        """Return the records' keys, or None unless all have the same keys in the same order."""
        keys = tuple(self._records[0])
        return keys if all(map(keys.__eq__, map(tuple, self._records))) else None

    def get_column(self, key: str) -> list[Any]:
        return list(map(itemgetter(key), self._records))

    def to_records(self) -> list[RawRecord]:
        return self._records

    def to_float_matrix(self, keys: Sequence[str], convert: FloatConverter) -> NDArray[np.float64]:
        """Return a row for each record and a column for each of `keys`."""
        return _pack_floats(self._records, keys, convert)


class TupleBatch:
    """Flat records that have the same keys, each as a tuple of values.

    `decode` returns the record of one of `lines`, with its keys in that line's own order.
    """

    def __init__(
        self,
        keys: tuple[str, ...],
        rows: list[tuple[Any, ...]],
        lines: list[bytes],
        decode: Callable[[bytes], RawRecord],
    ) -> None:
        self._keys = keys
        self._rows = rows
        self._lines = lines
        self._decode = decode
        self._column_indices = {key: index for index, key in enumerate(keys)}

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: slice) -> TupleBatch:
        return TupleBatch(self._keys, self._rows[rows], self._lines[rows], self._decode)

    def is_nested(self) -> bool:
        return False

    def get_keys(self) -> tuple[str, ...]:
        return self._keys

    def get_column(self, key: str) -> list[Any]:
        return list(map(itemgetter(self._column_indices[key]), self._rows))

    def to_records(self) -> list[RawRecord]:
        return list(map(self._decode, self._lines))

    def to_float_matrix(self, keys: Sequence[str], convert: FloatConverter) -> NDArray[np.float64]:
        return _pack_floats(self._rows, [self._column_indices[key] for key in keys], convert)


class ArrowBatch:
    """A pyarrow record batch without nested columns."""

    def __init__(self, batch: pyarrow.RecordBatch) -> None:
        self._batch = batch

    def __len__(self) -> int:
        return len(self._batch)

    def __getitem__(self, rows: slice) -> ArrowBatch:
        return ArrowBatch(self._batch[rows])

    def is_nested(self) -> bool:
        return False

    def get_keys(self) -> tuple[str, ...]:
        return tuple(self._batch.column_names)

    def get_column(self, key: str) -> list[Any]:
        return list(self._batch[key].to_pylist())

    def to_records(self) -> list[RawRecord]:
        return list(self._batch.to_pylist())

    def to_float_matrix(self, keys: Sequence[str], convert: FloatConverter) -> NDArray[np.float64]:
        matrix = np.empty((len(self), len(keys)))
        for index, key in enumerate(keys):
            try:  # `to_numpy` would import pandas
                matrix[:, index] = np.from_dlpack(self._batch[key].cast("float64"))
            except ValueError, TypeError, NotImplementedError, BufferError:
                matrix[:, index] = list(map(convert, self.get_column(key)))
        return matrix


#: Rows on consecutive lines, which a decoder returns at once. `isinstance` accepts this union.
RowChunk = TupleBatch | ArrowBatch
type RawBatch = DictBatch | RowChunk


def _pack_floats(
    rows: Sequence[Any], keys: Sequence[str | int], convert: FloatConverter
) -> NDArray[np.float64]:
    """Return `row[key]` as a matrix, by the fastest of three conversions that suits the values."""
    get_values, pack = itemgetter(*keys), struct.Struct(f"{len(keys)}d").pack

    def iter_rows() -> Iterator[tuple[Any, ...]]:
        return map(get_values, rows) if len(keys) > 1 else zip(map(get_values, rows))

    def pack_row(row: tuple[Any, ...]) -> bytes:
        try:
            return pack(*row)
        except _PACK_ERRORS:
            return pack(*map(convert, row))

    try:
        buffer = bytearray().join(starmap(pack, iter_rows()))
    except _PACK_ERRORS:
        try:  # numbers in strings
            float_rows = msgspec.convert(list(iter_rows()), list[tuple[float, ...]], strict=False)
            buffer = bytearray().join(starmap(pack, float_rows))
        except msgspec.ValidationError, UnicodeError:
            buffer = bytearray().join(map(pack_row, iter_rows()))
    return np.frombuffer(buffer).reshape(-1, len(keys))
