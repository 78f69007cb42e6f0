"""The table of token counts by class, and the kernels that update it.

Tokens are partitioned into groups, and a class's counts are normalized within each group. All words
of a text model form one group. In a categorical model, each feature's categories form a group.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..core.class_weights import ROUNDING_TOLERANCE, ClassWeights, add_class_weight, gather_slices
from ..core.dict_kernels import encode_dict_keys
from ..jit import FALSE, TRUE, FloatArray, IntArray, PyObject, cpython_api, kernel
from ..persistence.state import StateDict
from .absent_token_sums import AbsentTokenSums, rebuild_sums, update_before_adding
from .vectorizer import IndexedBatch, Int32Array


class CountTable(NamedTuple):
    """Weighted counts, with a row for each token. A token is active if it has a count above 0."""

    counts: FloatArray  # [row, class], multiplied by `ClassWeights.weight_scale`
    # [row]: the `sample_count` when the token was last added to a class that lacked it, or 0 if
    # the token is inactive
    last_added_at: IntArray
    groups: Int32Array  # [row]
    group_totals: FloatArray  # [group, class]: the sum of the counts
    group_sizes: IntArray  # [group]: the number of active tokens
    sample_count: IntArray  # [1]: the number of samples learned
    active_count: IntArray  # [1]: the sum of `group_sizes`

    @classmethod
    def create_empty(cls, row_count: int, class_count: int) -> Self:
        """Return a table of zeros that has one group."""
        return cls(
            counts=np.zeros((row_count, class_count)),
            last_added_at=np.zeros(row_count, np.int64),
            groups=np.zeros(row_count, np.int32),
            group_totals=np.zeros((1, class_count)),
            group_sizes=np.zeros(1, np.int64),
            sample_count=np.zeros(1, np.int64),
            active_count=np.zeros(1, np.int64),
        )

    def get_saved_arrays(self) -> StateDict:
        """Return the arrays that a model file stores, by stored key."""
        return {"counts": self.counts, "arrivals": self.last_added_at, "samples": self.sample_count}

    def get_cached_arrays(self) -> StateDict:
        """Return the arrays that a model file caches, by stored key."""
        return {"totals": self.group_totals, "sizes": self.group_sizes, "size": self.active_count}

    def find_active_rows(self) -> IntArray:
        return np.flatnonzero(self.last_added_at)

    def reindex_classes(self, classes: IntArray) -> Self:
        """Return a table with the `classes` at these indices; −1 adds an empty one."""
        return self._replace(
            counts=gather_slices(self.counts, classes, axis=1),
            group_totals=gather_slices(self.group_totals, classes, axis=1),
        )

    def select_rows(self, rows: IntArray | slice, spare_row_count: int = 0) -> Self:
        """Return a table of `rows`, followed by `spare_row_count` empty rows."""
        return self._replace(
            counts=pad_rows(self.counts[rows], spare_row_count),
            last_added_at=pad_rows(self.last_added_at[rows], spare_row_count),
            groups=pad_rows(self.groups[rows], spare_row_count),
        )


def pad_rows[ScalarT: np.generic](array: NDArray[ScalarT], row_count: int) -> NDArray[ScalarT]:
    """Return `array` followed by `row_count` rows of zeros, or `array` itself for 0 rows."""
    if not row_count:
        return array
    padded = np.zeros((len(array) + row_count, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


@kernel
def add_batch(
    class_weights: ClassWeights,
    table: CountTable,
    batch: IndexedBatch,
    classes: IntArray,
    weights: FloatArray,
    start: int,
    token_limit: int,
    vocabulary: PyObject,
    x: PyObject,
) -> int:
    """Call `add_batch_with_sums` without sums. A compiled entry point has only one signature."""
    return add_batch_with_sums(
        class_weights, table, None, batch, classes, weights, start, token_limit, vocabulary, x
    )


@kernel
def add_batch_with_sums(
    class_weights: ClassWeights,
    table: CountTable,
    sums: AbsentTokenSums | None,
    batch: IndexedBatch,
    classes: IntArray,
    weights: FloatArray,
    start: int,
    token_limit: int,
    vocabulary: PyObject,
    x: PyObject,
) -> int:
    """Add the samples from `start` on, until more than `token_limit` tokens are active.

    Return the index of the next sample to add. Unless `x` is None, it is the dict that
    `read_fast_path` has read into `batch`. Its new tokens are then inserted into `vocabulary`, and
    the result is 0 if that requires the slow path.
    """
    if not (cpython_api.is_none(x) or _insert_new_tokens(table, batch, token_limit, vocabulary, x)):
        return 0
    for i in range(start, len(classes)):
        weight, rescale_factor = add_class_weight(class_weights, classes[i], weights[i])
        if rescale_factor != 1:
            recompute_totals(table, rescale_factor)
        if sums is not None:
            alpha = sums.alpha * 2.0 ** class_weights.log2_scale[0]
            if rescale_factor != 1:
                for k in range(len(class_weights.weights)):
                    rebuild_sums(sums, table.counts, k, class_weights.weights[k] + alpha)
            n = class_weights.weights[classes[i]] + alpha
            update_before_adding(sums, table.counts, batch, i, classes[i], weight, n)
        _add_sample(table, batch, i, classes[i], weight)
        if table.active_count[0] > token_limit:
            return i + 1
    return len(classes)


@kernel
def _insert_new_tokens(
    table: CountTable, sample: IndexedBatch, token_limit: int, vocabulary: PyObject, x: PyObject
) -> bool:
    """Assign rows to the new tokens of `x`; return False if that requires the slow path.

    It does if the table might have to grow or evict tokens, or if a new token has a count of 0.
    """
    token_count, new_count = sample.offsets[1], 0
    for entry in range(token_count):
        if sample.table_rows[entry] < 0:
            if sample.values[entry] == 0:
                return False
            new_count += 1
    known_count, capacity = cpython_api.get_dict_size(vocabulary), len(table.counts)
    if table.active_count[0] + token_count > token_limit or known_count + new_count > capacity:
        return False
    if new_count == 0:
        return True
    is_encoded = encode_dict_keys(x, FALSE, vocabulary, TRUE, sample.table_rows[:token_count])
    # A key's `__hash__` may have replaced tokens of `x` since `new_count` was measured.
    if cpython_api.get_dict_size(vocabulary) > capacity:
        cpython_api.truncate_dict(vocabulary, known_count)
        return False
    return is_encoded


@kernel
def _add_sample(table: CountTable, batch: IndexedBatch, i: int, k: int, weight: float) -> None:
    """Add sample `i` of `batch` to class `k`."""
    counts, last_added_at, groups, group_totals, group_sizes, sample_count, active_count = table
    offsets, columns, values, table_rows = batch
    sample_count[0] += 1
    sequence_number, has_groups = sample_count[0], len(group_sizes) > 1
    sample_total, class_index = 0.0, np.uint64(k)
    for entry in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
        increment = weight * values[entry]
        if increment > 0:
            row = np.uint64(table_rows[np.uint32(columns[entry])])
            if counts[row, class_index] == 0:
                group_sizes[groups[row]] += last_added_at[row] == 0
                active_count[0] += last_added_at[row] == 0
                last_added_at[row] = sequence_number
            counts[row, class_index] += increment
            if has_groups:
                group_totals[groups[row], k] += increment
            else:
                sample_total += increment
    group_totals[0, k] += sample_total


@kernel
def find_insufficient_count(
    table: CountTable, sample: IndexedBatch, k: int, weight: float, tolerance: float
) -> int:
    """Return the first column of `sample` whose weighted count exceeds that of class `k`, or −1."""
    for column in range(len(sample.table_rows)):
        row, decrement = sample.table_rows[column], weight * sample.values[column]
        count = table.counts[row, k] if row >= 0 else 0.0
        min_count = decrement * (1 - ROUNDING_TOLERANCE) - tolerance
        if decrement > 0 and (count == 0 or count < min_count):
            return column
    return -1


@kernel
def subtract_sample(
    table: CountTable, sample: IndexedBatch, k: int, weight: float, tolerance: float
) -> None:
    """Subtract `sample` from class `k`. A count that falls to `tolerance` or below becomes 0."""
    counts, last_added_at, groups, group_totals, group_sizes, _, active_count = table
    for column in range(len(sample.table_rows)):
        row, decrement = sample.table_rows[column], weight * sample.values[column]
        if row < 0 or decrement == 0 or counts[row, k] == 0:
            continue
        remainder = counts[row, k] - decrement
        if remainder <= decrement * ROUNDING_TOLERANCE + tolerance:
            decrement, remainder = counts[row, k], 0.0
        counts[row, k] = remainder
        group_totals[groups[row], k] = max(group_totals[groups[row], k] - decrement, 0.0)
        if remainder == 0 and counts[row].sum() == 0:
            last_added_at[row] = 0
            group_sizes[groups[row]] -= 1
            active_count[0] -= 1


@kernel
def recompute_totals(table: CountTable, rescale_factor: float) -> None:
    """Multiply all counts by `rescale_factor`, and recompute the totals and the active tokens."""
    counts, last_added_at, groups, group_totals, group_sizes, _, active_count = table
    group_totals.fill(0.0)
    group_sizes.fill(0)
    for row in range(len(counts)):
        if last_added_at[row] > 0:
            is_active = False
            for k in range(counts.shape[1]):
                counts[row, k] *= rescale_factor
                group_totals[groups[row], k] += counts[row, k]
                is_active |= counts[row, k] > 0
            group_sizes[groups[row]] += is_active
            last_added_at[row] *= is_active
    active_count[0] = group_sizes.sum()


def evict_tokens(table: CountTable, max_retained: int) -> None:
    """Zero the counts of all but at most `max_retained` tokens, the least frequent first.

    Ties are evicted oldest first. The caller must then run `recompute_totals`.
    """
    active_rows = table.find_active_rows()
    frequencies = table.counts[active_rows].sum(axis=1)
    last_added_at = table.last_added_at[active_rows]
    eviction_count = len(active_rows) - max_retained
    threshold = np.partition(frequencies, eviction_count - 1)[eviction_count - 1]
    is_below, is_tied = frequencies < threshold, frequencies == threshold
    tie_rank = eviction_count - int(is_below.sum()) - 1
    is_old = last_added_at <= np.partition(last_added_at[is_tied], tie_rank)[tie_rank]
    table.counts[active_rows[is_below | (is_tied & is_old)]] = 0
