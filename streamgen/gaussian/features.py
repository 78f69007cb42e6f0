"""Conversion of numeric samples to validated matrices, with NaN for missing values."""

import math
import struct
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, compress, starmap
from typing import Any, NamedTuple

import numpy as np

from ..core import batches
from ..core.dict_kernels import read_floats
from ..core.types import NumericSample
from ..core.validation import FeatureName, check_mapping, convert_to_float, format_value
from ..jit import FloatArray, IntArray, PyObject, cpython_api, kernel

#: Values of a larger magnitude are rejected, because a sum of their squares could overflow.
MAX_VALUE = 1e75


class FeatureMatrix(NamedTuple):
    """Validated samples, with one row each and NaN for missing values."""

    values: FloatArray  # a column for each known feature, followed by one for each of `new_names`
    new_names: list[FeatureName]

    def select_rows(self, rows: IntArray) -> FeatureMatrix:
        """Return the rows at the indices `rows`, with only the new features that they contain."""
        return FeatureMatrix(self.values.take(rows, axis=0), self.new_names).drop_empty_columns()

    def drop_empty_columns(self) -> FeatureMatrix:
        """Return the matrix without the new features that are missing in every row."""
        if not self.new_names:
            return self
        known_count = self.values.shape[1] - len(self.new_names)
        new_values = self.values[:, known_count:]
        is_empty: Any = np.isnan(new_values[:1]).all(axis=0)
        is_empty[is_empty] = np.isnan(new_values[:, is_empty]).all(axis=0)
        if not is_empty.any():
            return self
        retained = np.flatnonzero(~is_empty)
        values = self.values.take([*range(known_count), *(known_count + retained)], axis=1)
        return FeatureMatrix(values, [self.new_names[index] for index in retained])

    def group_new_features(self) -> dict[int, list[FeatureName]]:
        """Return the new features, grouped by the index of the first row that contains them."""
        new_values = self.values[:, self.values.shape[1] - len(self.new_names) :]
        starts_later = np.isnan(new_values[0])
        first_rows = np.zeros(len(self.new_names), np.int64)
        first_rows[starts_later] = np.isnan(new_values[:, starts_later]).argmin(axis=0)
        names_by_row: dict[int, list[FeatureName]] = {}
        for name, row in zip(self.new_names, first_rows.tolist(), strict=True):
            names_by_row.setdefault(row, []).append(name)
        return names_by_row


class FeatureIndex:
    """An immutable, ordered set of feature names, which converts samples to a `FeatureMatrix`.

    With `keep_new=True`, the `read_*` methods add a column for each unknown name that has a value,
    up to `max_features` columns in total. Otherwise they validate such values and discard them.
    """

    def __init__(self, names: Iterable[FeatureName], max_features: int) -> None:
        self.max_features = max_features
        self.names = list(names)
        self.indices = {name: index for index, name in enumerate(self.names)}
        self.row_buffer = FeatureMatrix(np.zeros((1, len(self.names))), [])
        #: The kernel `pack_sample`, bound to these names and to `row_buffer`.
        self.pack_sample = partial(pack_sample, tuple(self.names), self.row_buffer.values)

    def check_feature_count(self, feature_count: int) -> None:
        """Raise `ValueError` if `feature_count` exceeds `max_features`."""
        if feature_count > self.max_features:
            raise ValueError(
                f"{feature_count:,} features are more than this model's limit of "
                f"{self.max_features:,}"
            )

    def read_one(self, x: Any, keep_new: bool = False) -> FeatureMatrix:
        """Return the sample `x` as a matrix of one row, which the next call may overwrite."""
        return self.row_buffer if self.pack_sample(x) else self._read_mappings((x,), keep_new)

    def read_many(self, X: Any, keep_new: bool = False) -> FeatureMatrix:
        """Return a row for each sample of a list of dicts, a frame, an array or a sparse matrix."""
        if batches.is_dict_list(X):
            return self._read_dicts(X, keep_new)
        names, values = batches.read_numbers(X)
        _check_range(values, names)
        return self.align_columns(names, values, keep_new)

    def align_columns(
        self, names: list[FeatureName], values: FloatArray, keep_new: bool
    ) -> FeatureMatrix:
        """Reorder the validated matrix `values`, whose columns are `names`, to match this index."""
        if names == self.names:
            return FeatureMatrix(values, [])
        columns = {name: column for column, name in enumerate(names)}
        new_names = [name for name in columns if keep_new and name not in self.indices]
        target_names = self.names + new_names
        if target_names == names:
            return FeatureMatrix(values, new_names).drop_empty_columns()
        source_columns = np.array([columns.get(name, -1) for name in target_names], np.int64)
        aligned = np.full((len(values), len(target_names)), math.nan)
        aligned[:, source_columns >= 0] = values[:, source_columns[source_columns >= 0]]
        return FeatureMatrix(aligned, new_names).drop_empty_columns()

    def _read_dicts(self, samples: Sequence[NumericSample], keep_new: bool) -> FeatureMatrix:
        """Read a batch in one kernel call if possible, and otherwise with `_read_mappings`."""
        samples, names = tuple(samples), tuple(self.names)
        batches.check_matrix_size(len(samples), len(names))
        values = np.empty((len(samples), len(names)))
        if _pack_rows(names, samples, 0, False, values) < len(samples):
            return self._read_mappings(samples, keep_new)
        _check_range(values, self.names)
        return FeatureMatrix(values, [])

    def _read_mappings(self, samples: tuple[NumericSample, ...], keep_new: bool) -> FeatureMatrix:
        """Read samples that may have unknown names, invalid values, or a type other than `dict`."""
        for x in samples:
            check_mapping(x, "numbers by name")
        new_names = [
            name for name in dict.fromkeys(chain.from_iterable(samples)) if name not in self.indices
        ]
        if new_names and not (keep_new and len(self.names) + len(new_names) <= self.max_features):
            # Validate these values without allocating columns that would be discarded.
            new_names = self._find_observed_new_names(samples)
            if keep_new:
                self.check_feature_count(len(self.names) + len(new_names))
            else:
                new_names = []
        names = (*self.names, *new_names)
        batches.check_matrix_size(len(samples), len(names))
        values, row = np.empty((len(samples), len(names))), 0
        while (row := _pack_rows(names, samples, row, True, values)) < len(samples):
            x = {name: samples[row].get(name) for name in names}
            if read_floats(x, names, values[row]) < 0:
                values[row] = list(starmap(convert_to_float, x.items()))
            row += 1
        _check_range(values, names)
        return FeatureMatrix(values, new_names).drop_empty_columns()

    def _find_observed_new_names(self, samples: Sequence[NumericSample]) -> list[FeatureName]:
        """Validate the values of unknown names; return the names with a value that is not NaN."""
        names = [name for x in samples for name in x if name not in self.indices]
        raw_values = [
            value for x in samples for name, value in x.items() if name not in self.indices
        ]
        try:
            packed = struct.Struct(f"{len(raw_values)}d").pack(*raw_values)
            values = np.frombuffer(bytearray(packed))
        except struct.error, OverflowError:
            values = np.array(list(map(convert_to_float, names, raw_values, strict=True)))
        _check_range(values[None], names)
        return list(dict.fromkeys(compress(names, (values == values).tolist())))


def _check_range(values: FloatArray, names: Sequence[FeatureName]) -> None:
    """Raise `ValueError` if the matrix `values`, whose columns are `names`, exceeds `MAX_VALUE`."""
    index = _find_out_of_range(values)
    if index >= 0:
        raise ValueError(
            f"the feature {format_value(names[index % len(names)])} is {values.flat[index]}; "
            f"a value must be finite and within ±{MAX_VALUE:g}"
        )


@kernel
def pack_sample(names: PyObject, out: FloatArray, x: PyObject) -> bool:
    """Copy the values of `x` to the one-row matrix `out`, in the order of the tuple `names`.

    Return whether `x` is exactly a `dict`, with valid values and no key outside `names`.
    """
    return read_floats(x, names, out[0]) == 0 and _find_out_of_range(out) < 0


@kernel
def _pack_rows(
    names: PyObject, samples: PyObject, start: int, allow_unknown: bool, out: FloatArray
) -> int:
    """Copy `samples[start:]` to `out`; return the index of the first that fails, or `len(out)`.

    A sample fails if it is not exactly a `dict` of numbers or, without `allow_unknown`, if it has
    a key outside `names`.
    """
    for i in range(start, len(out)):
        unknown_count = read_floats(cpython_api.get_tuple_item(samples, i), names, out[i])
        if unknown_count < 0 or (unknown_count and not allow_unknown):
            return i
    return len(out)


@kernel
def _find_out_of_range(values: FloatArray) -> int:
    """Return the flat index of the first value whose magnitude exceeds `MAX_VALUE`, or −1."""
    for i in range(len(values)):
        is_out_of_range = False
        for j in range(values.shape[1]):
            is_out_of_range |= abs(values[i, j]) > MAX_VALUE
        for j in range(values.shape[1] if is_out_of_range else 0):
            if abs(values[i, j]) > MAX_VALUE:
                return int(i * values.shape[1] + j)
    return -1
