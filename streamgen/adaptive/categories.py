"""Conversion of samples with numeric and categorical features to rows of floats.

A category is encoded as the CRC-32 of its text, so memory does not depend on the cardinality.
"""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import batches
from ..core.types import CategoricalSample
from ..core.validation import (
    FeatureName,
    check_mapping,
    check_size_unchanged,
    convert_to_float,
    is_missing,
)
from ..gaussian.features import FeatureIndex, FeatureMatrix
from ..jit import IntArray

# What a sample must be a dict of, for error messages.
_SAMPLE_DESCRIPTION = "numbers and categories by name"


class EncodedBatch(NamedTuple):
    """Samples as a matrix in which each category is replaced by its code."""

    matrix: FeatureMatrix
    categorical_names: set[FeatureName]  # both known and new features


class MixedFeatureIndex:
    """A `FeatureIndex` in which a feature is categorical if its first learned value is a string."""

    def __init__(
        self,
        names: Iterable[FeatureName],
        categorical_names: Iterable[FeatureName],
        max_feature_count: int,
    ) -> None:
        self._numeric_index = FeatureIndex(names, max_feature_count)
        self.names, self.indices = self._numeric_index.names, self._numeric_index.indices
        self.categorical_names = self.indices.keys() & set(categorical_names)
        #: The matrix of one row that `pack_sample` writes.
        self.row_buffer = self._numeric_index.row_buffer.values
        #: The fast path: copies a sample to `row_buffer`, and returns whether that succeeded.
        self.pack_sample = (
            self._encode_and_pack if self.categorical_names else self._numeric_index.pack_sample
        )

    def read_one(self, x: CategoricalSample, keep_new: bool = False) -> EncodedBatch:
        """Encode one sample. Unknown features get a column with `keep_new`, or else are dropped."""
        check_mapping(x, _SAMPLE_DESCRIPTION)
        size = len(x)
        categorical_names = self._find_categorical_names([x], keep_new)
        matrix = self._numeric_index.read_one(_encode_sample(x, categorical_names), keep_new)
        check_size_unchanged("x", x, size)
        return EncodedBatch(matrix, categorical_names)

    def read_many(self, X: Any, keep_new: bool = False) -> EncodedBatch:
        """Encode a list of dicts, a data frame, an array or a sparse matrix, as `read_one` does."""
        if not self.categorical_names:
            try:
                return EncodedBatch(self._numeric_index.read_many(X, keep_new), set())
            except ValueError:  # X may contain strings; any other error is raised again below
                if batches.is_sparse(X):
                    raise
        if batches.is_dict_list(X):
            return self._read_dicts(X, keep_new)
        if batches.is_sparse(X):
            return self.read_many(batches.convert_to_dicts(X), keep_new)
        return self._read_columns(X, keep_new)

    def _read_dicts(self, samples: Sequence[CategoricalSample], keep_new: bool) -> EncodedBatch:
        for x in samples:
            check_mapping(x, _SAMPLE_DESCRIPTION)
        sizes = list(map(len, samples))
        categorical_names = self._find_categorical_names(samples, keep_new)
        encoded = [_encode_sample(x, categorical_names) for x in samples]
        matrix = self._numeric_index.read_many(encoded, keep_new)
        check_size_unchanged("X", samples, len(sizes))
        if list(map(len, samples)) != sizes:  # faster than a call for each sample
            for x, size in zip(samples, sizes, strict=True):
                check_size_unchanged("x", x, size)
        return EncodedBatch(matrix, categorical_names)

    def _read_columns(self, X: Any, keep_new: bool) -> EncodedBatch:
        names, columns = batches.read_by_column(X)
        categorical_names = set(self.categorical_names)
        values = np.empty((len(columns[0]), len(names)))
        for j, (name, column) in enumerate(zip(names, columns, strict=True)):
            if name not in self.indices and _is_categorical(column, keep_new):
                categorical_names.add(name)
            if name in categorical_names:
                values[:, j] = [_encode_category(name, value) for value in column.tolist()]
            else:
                _, numbers = batches.read_numbers(batches.Table([name], column[:, None]))
                values[:, j : j + 1] = numbers
        matrix = self._numeric_index.read_many(batches.Table(names, values), keep_new)
        return EncodedBatch(matrix, categorical_names)

    def _encode_and_pack(self, x: object) -> bool:
        if type(x) is not dict:
            return False
        size = len(x)
        is_packed = self._numeric_index.pack_sample(_encode_sample(x, self.categorical_names))
        check_size_unchanged("x", x, size)
        return is_packed

    def _find_categorical_names(
        self, samples: Sequence[CategoricalSample], is_learning: bool
    ) -> set[FeatureName]:
        """Return the known categorical features, plus the new ones in `samples`."""
        new_values: dict[FeatureName, list[object]] = {}
        for x in samples:
            for name in x.keys() - self.indices.keys():
                new_values.setdefault(name, []).append(x[name])
        return self.categorical_names | {
            name for name, values in new_values.items() if _is_categorical(values, is_learning)
        }


def build_categorical_mask(
    names: Sequence[FeatureName], categorical_names: set[FeatureName]
) -> IntArray:
    """Return 1 for each of `names` that is categorical, and 0 for each that is numeric."""
    return np.array([name in categorical_names for name in names], np.int64)


def _is_categorical(values: Iterable[object], is_learning: bool) -> bool:
    """Return whether a new feature is categorical.

    In learning, its first observed value decides. In prediction the feature is dropped, so any
    string makes it categorical rather than invalid.
    """
    for value in values:
        if isinstance(value, str):
            return True
        if is_learning and not is_missing(value):
            return False
    return False


def _encode_sample(
    x: CategoricalSample, categorical_names: set[FeatureName]
) -> Mapping[FeatureName, object]:
    if not categorical_names:
        return x
    encoded = dict(x)
    for name in categorical_names.intersection(encoded):
        encoded[name] = _encode_category(name, encoded[name])
    return encoded


def _encode_category(name: FeatureName, value: object) -> float:
    """Return the code of `value`, or NaN if it is missing. Case is ignored, and 7 equals "7"."""
    if not isinstance(value, str):
        number = convert_to_float(name, value)
        if math.isnan(number):
            return number
        value = str(int(number) if number.is_integer() else number)
    return zlib.crc32(value.casefold().encode(errors="surrogatepass"))
