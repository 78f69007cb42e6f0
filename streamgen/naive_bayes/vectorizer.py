"""Conversion of samples of token counts or categories to validated CSR matrices.

Reading a sample can run user code (`__hash__`, `__eq__`, `__float__`) that modifies it. Kernels do
not check bounds, so the arrays of a batch are all sized from one measurement of each sample.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate, starmap
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ..core import batches
from ..core.dict_kernels import UNHASHABLE, encode_dict_keys, make_unhashable_error, read_values
from ..core.validation import (
    FeatureName,
    check_mapping,
    check_size_unchanged,
    convert_to_float,
    format_value,
)
from ..jit import FALSE, TRUE, FloatArray, IntArray, PyObject, cpython_api, kernel

type Int32Array = NDArray[np.int32]
type _Sample = dict[FeatureName, Any]

#: Larger counts are rejected, so that no sum can overflow.
MAX_COUNT = 1e30
#: The sample types that kernels read directly. Other mappings may override access to their items.
FAST_PATH_TYPES = frozenset((dict, Counter, defaultdict))
#: The value types: a model reads the values of a sample as counts, as 0 or 1, or as categories.
COUNT_VALUES = 0
BINARY_VALUES = 1
CATEGORY_VALUES = 2

# Longer samples take the slow path, so that the fast path's buffers stay small.
_MAX_FAST_PATH_TOKENS = 2_000
# A sparse matrix with more columns per stored entry, such as hashed features, is reindexed by
# sorting its entries.
_MAX_COLUMNS_PER_ENTRY = 32
# With fewer stored entries per column, dropping the unused columns saves time.
_MIN_ENTRIES_PER_COLUMN = 4


class TokenBatch(NamedTuple):
    """Samples as a compressed sparse row (CSR) matrix, with a column for each distinct token."""

    offsets: IntArray  # [sample + 1]: sample i has the entries from offsets[i] to offsets[i + 1]
    columns: Int32Array  # [entry]
    values: FloatArray  # [entry]: the token's count; 0 is equivalent to absent
    # [column]. For sparse matrix input: the input's column indices, with −1 for an unused column.
    tokens: Sequence[FeatureName] | IntArray

    def select_rows(self, rows: IntArray) -> TokenBatch:
        """Return the samples at the indices `rows`, with only the columns that they use."""
        lengths = np.diff(self.offsets)[rows]
        offsets = np.concatenate(([0], np.cumsum(lengths)))
        entries = np.repeat(self.offsets[rows] - offsets[:-1], lengths) + np.arange(offsets[-1])
        used_columns, columns = np.unique(self.columns[entries], return_inverse=True)
        tokens = (
            self.tokens[used_columns]
            if isinstance(self.tokens, np.ndarray)
            else [self.tokens[j] for j in used_columns]
        )
        return TokenBatch(offsets, columns.astype(np.int32), self.values[entries], tokens)


class IndexedBatch(NamedTuple):
    """The CSR matrix of a `TokenBatch`, with each token replaced by its row in a `CountTable`."""

    offsets: IntArray  # [sample + 1]
    columns: Int32Array  # [entry]
    values: FloatArray  # [entry]
    table_rows: IntArray  # [column]; −1 for a token that is not in the vocabulary


def read_count_sample(x: Any) -> TokenBatch:
    """Read a dict of counts by token. A count of None or NaN means that the token is absent."""
    x = _convert_to_dict(x, "counts by token (river's BagOfWords makes one from text)")
    tokens = tuple(x)
    offsets = np.array((0, len(tokens)), np.int64)
    columns = np.arange(len(tokens), dtype=np.int32)
    return _validate_counts(TokenBatch(offsets, columns, _read_counts((x,), offsets), tokens))


def read_count_batch(X: Any) -> TokenBatch:
    """Read a list of dicts, a frame, an array or a sparse matrix, without making it dense."""
    if batches.is_dict_list(X):
        return _validate_counts(_read_dicts(X, "counts by token", as_pairs=False))
    tokens, matrix = batches.read_sparse(X)
    offsets = matrix.indptr.astype(np.int64)
    values = np.require(matrix.data[: offsets[-1]], np.float64, ["C", "W"])
    columns = matrix.indices[: offsets[-1]]
    if tokens is None and matrix.shape[1] > _MAX_COLUMNS_PER_ENTRY * len(values):
        tokens, columns = np.unique(columns, return_inverse=True)
        tokens = tokens.astype(np.int64)
    columns = np.require(columns, np.int32, ["C", "W"])
    if tokens is None:
        tokens = np.full(matrix.shape[1], -1)
        _mark_used_columns(columns, tokens)
        if _MIN_ENTRIES_PER_COLUMN * len(tokens) > len(values):
            columns = columns.copy()
            tokens = tokens[: _drop_unused_columns(columns, tokens)]
    return _validate_counts(TokenBatch(offsets, columns, values, tokens))


def read_category_sample(x: Any) -> TokenBatch:
    """Read a dict of categories by feature. Each (feature, category) pair is a token."""
    check_mapping(x, "categories by name")
    tokens = tuple(x.items())
    offsets = np.array((0, len(tokens)), np.int64)
    return TokenBatch(offsets, np.arange(len(tokens), dtype=np.int32), np.ones(len(tokens)), tokens)


def read_category_batch(samples: Sequence[Any]) -> TokenBatch:
    """Read a sequence of dicts of categories by feature."""
    return _read_dicts(samples, "categories by name", as_pairs=True)


def create_sample_buffer() -> IndexedBatch:
    """Return a batch of one sample, for `read_fast_path` to fill."""
    return IndexedBatch(
        offsets=np.zeros(2, np.int64),
        columns=np.arange(_MAX_FAST_PATH_TOKENS, dtype=np.int32),
        values=np.ones(_MAX_FAST_PATH_TOKENS),
        table_rows=np.zeros(_MAX_FAST_PATH_TOKENS, np.int64),
    )


@kernel
def read_fast_path(x: PyObject, value_type: int, vocabulary: PyObject, out: IndexedBatch) -> int:
    """Read `x`, one of `FAST_PATH_TYPES`, into `out`, looking up its tokens in `vocabulary`.

    Return the number of tokens, or −1 if `x` is too long or requires validation in Python.
    """
    token_count = cpython_api.get_dict_size(x)
    if token_count > len(out.table_rows):
        return -1
    values, as_pairs = out.values[:token_count], value_type == CATEGORY_VALUES
    if not as_pairs and not (read_values(x, values) and _are_in_range(values)):
        return -1
    for entry in range(token_count if value_type == BINARY_VALUES else 0):
        values[entry] = values[entry] > 0
    out.offsets[1] = token_count
    is_encoded = encode_dict_keys(x, as_pairs, vocabulary, FALSE, out.table_rows[:token_count])
    return token_count if is_encoded else -1


def _convert_to_dict(x: Any, description: str) -> _Sample:
    """Return the mapping `x` as one of `FAST_PATH_TYPES`. `description` is for the type error."""
    if type(x) not in FAST_PATH_TYPES:
        check_mapping(x, description)
        x = dict(x.items())
    return cast(_Sample, x)


def _read_dicts(mappings: Sequence[Any], description: str, as_pairs: bool) -> TokenBatch:
    """Read `mappings`, whose tokens are their keys or, with `as_pairs`, their items."""
    samples = tuple(
        x if type(x) in FAST_PATH_TYPES else _convert_to_dict(x, description) for x in mappings
    )
    offsets = np.fromiter(accumulate(map(len, samples), initial=0), np.int64)
    token_columns: dict[FeatureName, int] = {}
    columns = np.empty(offsets[-1], np.int64)
    i = _encode_tokens(samples, offsets, as_pairs, token_columns, columns)
    if i < len(samples):
        index = int(np.argmax(columns[offsets[i] :] == UNHASHABLE))
        raise make_unhashable_error("a category", list(samples[i].items())[index])
    values = np.ones(len(columns)) if as_pairs else _read_counts(samples, offsets)
    return TokenBatch(offsets, columns.astype(np.int32), values, list(token_columns))


def _read_counts(samples: tuple[_Sample, ...], offsets: IntArray) -> FloatArray:
    """Return the values of `samples` in one array, with NaN for missing values."""
    counts, i = np.empty(offsets[-1]), 0
    while (i := _copy_counts(samples, offsets, i, counts)) < len(samples):
        sample_counts = list(starmap(convert_to_float, samples[i].items()))
        check_size_unchanged("x", sample_counts, offsets[i + 1] - offsets[i])
        counts[offsets[i] : offsets[i + 1]] = sample_counts
        i += 1
    return counts


def _validate_counts(batch: TokenBatch) -> TokenBatch:
    """Return `batch` with 0 in place of NaN; raise `ValueError` if a count is out of range."""
    if _are_in_range(batch.values):
        return batch
    values = np.where(np.isnan(batch.values), 0.0, batch.values)
    for entry in np.flatnonzero((values < 0) | (values > MAX_COUNT))[:1]:
        token = batch.tokens[batch.columns[entry]]
        raise ValueError(
            f"the count of {format_value(token)} must be from 0 to {MAX_COUNT:g}; "
            f"got {values[entry]}"
        )
    return batch._replace(values=values)


@kernel
def _encode_tokens(
    samples: PyObject, offsets: IntArray, as_pairs: bool, token_columns: PyObject, out: IntArray
) -> int:
    """Set `out` to each token's column, adding new tokens to the dict `token_columns`.

    Return the index of the first sample that has an unhashable token, or the number of samples.
    """
    for i in range(len(offsets) - 1):
        x = cpython_api.get_tuple_item(samples, i)
        if not encode_dict_keys(x, as_pairs, token_columns, TRUE, out[offsets[i] : offsets[i + 1]]):
            return i
    return len(offsets) - 1


@kernel
def _copy_counts(samples: PyObject, offsets: IntArray, start: int, out: FloatArray) -> int:
    """Copy the values of `samples[start:]` to `out`.

    Return the index of the first sample that has a non-numeric value, or the number of samples.
    """
    for i in range(start, len(offsets) - 1):
        x = cpython_api.get_tuple_item(samples, i)
        if not read_values(x, out[offsets[i] : offsets[i + 1]]):
            return i
    return len(offsets) - 1


@kernel
def _are_in_range(counts: FloatArray) -> bool:
    is_valid = True
    for entry in range(len(counts)):
        is_valid &= (counts[entry] >= 0) & (counts[entry] <= MAX_COUNT)
    return is_valid


@kernel
def _mark_used_columns(columns: Int32Array, tokens: IntArray) -> None:
    """Set `tokens[column] = column` for each of `columns`."""
    for entry in range(len(columns)):
        tokens[np.uint32(columns[entry])] = columns[entry]


@kernel
def _drop_unused_columns(columns: Int32Array, tokens: IntArray) -> int:
    """Move the `tokens` other than −1 to the front and reindex `columns`; return their number."""
    new_columns, used_count = np.empty(len(tokens), np.int32), 0
    for column in range(len(tokens)):
        token = tokens[column]
        new_columns[column], tokens[used_count] = used_count, token
        used_count += token >= 0
    for entry in range(len(columns)):
        columns[entry] = new_columns[np.uint32(columns[entry])]
    return used_count
