"""Split selection by Gini impurity among random candidates, as in extremely randomized trees.

Candidates are evaluated on a sample of at most 64 rows, so any subset of it is one 64-bit mask.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy import int64, uint64
from numpy.typing import NDArray

from ..jit import FloatArray, IntArray, kernel
from .reservoir import Int16Array, Reservoir
from .rng import RandomState, draw_integer

#: The last of every `HOLDOUT_STRIDE` slots is never sampled, so its row can validate the trees.
HOLDOUT_STRIDE = 8
_MAX_SAMPLE_SIZE = 64
# One class fills at most half of the sample, so that rare classes are represented.
_MAX_ROWS_PER_CLASS = 32
# The number of a node's rows that are scanned to fill the sample.
_MAX_SCANNED_ROWS = 1024
# Of d features, this multiple of √d is drawn for each split.
_FEATURE_DRAW_FACTOR = 1.5
_CANDIDATES_PER_FEATURE = 6
# Breaks ties in gain in favor of the more balanced split.
_BALANCE_BONUS = 1e-4


class Split(NamedTuple):
    """A row goes right if low < row[feature] ≤ high. Any other value, NaN included, goes left."""

    feature: int
    low: float
    high: float
    gain: float  # the decrease in Gini impurity; negative if no split was found


class SplitSample(NamedTuple):
    """Buffers for the sampled rows on which candidate splits are evaluated."""

    slots: Int16Array  # [sampled row]
    values: FloatArray  # [sampled row]: the candidate feature's values
    class_counts: IntArray  # [class]
    present_classes: IntArray  # the classes that have a sampled row
    class_masks: NDArray[uint64]  # [class]: a bit for each of its sampled rows

    @classmethod
    def create_empty(cls, class_count: int) -> Self:
        return cls(
            slots=np.zeros(_MAX_SAMPLE_SIZE, np.int16),
            values=np.zeros(_MAX_SAMPLE_SIZE),
            class_counts=np.zeros(class_count, np.int64),
            present_classes=np.zeros(_MAX_SAMPLE_SIZE, np.int64),
            class_masks=np.zeros(class_count, uint64),
        )


@kernel
def _count_bits(bits: uint64) -> int:
    """Return the number of set bits. LLVM compiles this idiom to one popcount instruction."""
    bits -= (bits >> uint64(1)) & uint64(0x5555555555555555)
    bits = (bits & uint64(0x3333333333333333)) + ((bits >> uint64(2)) & uint64(0x3333333333333333))
    bits = (bits + (bits >> uint64(4))) & uint64(0x0F0F0F0F0F0F0F0F)
    return int(int64((bits * uint64(0x0101010101010101)) >> uint64(56)))


@kernel
def find_best_split(
    reservoir: Reservoir,
    slots: Int16Array,
    is_categorical: IntArray,
    sample: SplitSample,
    random_state: RandomState,
) -> Split:
    """Return the best of several random splits of the rows in `slots`.

    A numeric threshold is the midpoint of two sampled values. A categorical split separates one
    category from the rest.
    """
    sample_size, class_count = _sample_rows(reservoir, slots, sample)
    feature_count, values = reservoir.rows.shape[1], sample.values
    draw_count = 1 if class_count == 1 else int(_FEATURE_DRAW_FACTOR * math.sqrt(feature_count)) + 1
    best_split, best_score, best_right_count = Split(0, 0.0, 0.0, -1.0), -1.0, 0
    scan_offset = draw_integer(random_state, feature_count)
    for attempt in range(draw_count + feature_count if sample_size else 0):
        if attempt >= draw_count and best_score >= 0:
            break
        if attempt < draw_count:
            j = draw_integer(random_state, feature_count)
        else:  # no drawn feature gave a split, so try every feature in turn
            j = (scan_offset + attempt) % feature_count
        for i in range(uint64(sample_size)):
            values[i] = reservoir.rows[uint64(sample.slots[i]), uint64(j)]
        for _ in range(2 if class_count == 1 else _CANDIDATES_PER_FEATURE):
            random_bits = draw_integer(random_state, _MAX_SAMPLE_SIZE**4)  # 12 bits for each index
            first = values[(random_bits >> 12) * sample_size >> 12]
            second = values[(random_bits & 4095) * sample_size >> 12]
            if is_categorical[j]:
                low, high = first - 0.5, first
            else:
                low, high = (first + second) / 2, math.inf
            right_mask = uint64(0)
            for i in range(uint64(sample_size)):
                right_mask |= uint64((low < values[i]) & (values[i] <= high)) << i
            right_count = _count_bits(right_mask)
            if 0 < right_count < sample_size:
                gain = _compute_gini_gain(sample, class_count, right_mask, right_count, sample_size)
                smaller_count = min(right_count, sample_size - right_count)
                score = gain + _BALANCE_BONUS * smaller_count / sample_size
                if score > best_score:
                    best_split = Split(j, low, high, gain)
                    best_score, best_right_count = score, right_count
    for index in range(class_count):
        k = sample.present_classes[index]
        sample.class_counts[k] = sample.class_masks[k] = 0
    # Missing values always go left. Swapping the children at random sends them to each side in
    # proportion to its rows, which marginalizes the missing feature over many trees.
    is_numeric = not is_categorical[best_split.feature]
    if is_numeric and draw_integer(random_state, sample_size) < best_right_count:
        return Split(best_split.feature, -math.inf, best_split.low, best_split.gain)
    return best_split


@kernel
def _sample_rows(reservoir: Reservoir, slots: Int16Array, sample: SplitSample) -> tuple[int, int]:
    """Fill `sample` from the first rows in `slots`, and return its row count and class count."""
    sample_size = class_count = 0
    for i in range(uint64(min(len(slots), _MAX_SCANNED_ROWS))):
        k = uint64(reservoir.class_indices[uint64(slots[i])])
        if (
            sample.class_counts[k] < _MAX_ROWS_PER_CLASS
            and slots[i] % HOLDOUT_STRIDE != HOLDOUT_STRIDE - 1
        ):
            sample.present_classes[class_count] = k
            class_count += sample.class_counts[k] == 0
            sample.class_counts[k] += 1
            sample.class_masks[k] |= uint64(1) << uint64(sample_size)
            sample.slots[sample_size] = slots[i]
            sample_size += 1
            if sample_size == _MAX_SAMPLE_SIZE:
                break
    return sample_size, class_count


@kernel
def _compute_gini_gain(
    sample: SplitSample, class_count: int, right_mask: uint64, right_count: int, sample_size: int
) -> float:
    """Return the decrease in Gini impurity if the rows in `right_mask` go right."""
    right_squares = left_squares = parent_squares = 0  # sums of squared class counts
    for index in range(uint64(class_count)):
        k = uint64(sample.present_classes[index])
        class_right_count = _count_bits(right_mask & sample.class_masks[k])
        right_squares += class_right_count**2
        left_squares += (sample.class_counts[k] - class_right_count) ** 2
        parent_squares += sample.class_counts[k] ** 2
    left_count = sample_size - right_count
    numerator = (right_squares * left_count + left_squares * right_count) * sample_size
    numerator -= parent_squares * right_count * left_count
    return numerator / (right_count * left_count * sample_size**2)
