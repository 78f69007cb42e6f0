"""A bounded store of training rows: the recent ones, plus a class-balanced reservoir sample."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..jit import FloatArray, IntArray, kernel
from .rng import RandomState, draw_integer

#: The capacity in rows. It improves accuracy on long streams and barely affects the time per row.
SLOT_COUNT = 8192
#: The number of slots that hold the most recent rows, regardless of class.
RECENT_ROW_COUNT = 1024
#: Consecutive duplicates share a slot until it has this weight, so a stuck stream uses few slots.
MAX_SLOT_WEIGHT = 32.0

type Int16Array = NDArray[np.int16]


class Reservoir(NamedTuple):
    """Stored rows. Time is logical: a row's timestamp is the number of rows stored before it."""

    rows: FloatArray  # [slot, feature]
    class_indices: Int16Array  # [slot]
    weights: FloatArray  # [slot]
    timestamps: IntArray  # [slot]
    recent_slots: Int16Array  # ring buffer of the recent rows' slots, indexed by timestamp
    clock: IntArray  # [1]: the number of rows stored so far
    candidate_counts: IntArray  # [class]: rows that have left the recent window
    sample_counts: IntArray  # [class]: the candidates that are still stored
    total_weights: FloatArray  # [class]: the weight of all rows stored so far
    retained_weights: FloatArray  # [class]: the weight of the rows that are still stored

    @classmethod
    def create_empty(cls, class_count: int, feature_count: int) -> Self:
        return cls(
            rows=np.zeros((SLOT_COUNT, feature_count)),
            class_indices=np.zeros(SLOT_COUNT, np.int16),
            weights=np.zeros(SLOT_COUNT),
            timestamps=np.zeros(SLOT_COUNT, np.int64),
            recent_slots=np.zeros(RECENT_ROW_COUNT, np.int16),
            clock=np.zeros(1, np.int64),
            candidate_counts=np.zeros(class_count, np.int64),
            sample_counts=np.zeros(class_count, np.int64),
            total_weights=np.zeros(class_count),
            retained_weights=np.zeros(class_count),
        )

    def reserve_capacity(self, class_count: int, feature_count: int) -> Self:
        """Return a larger reservoir, for the caller to copy this one's values into.

        The arrays by class are zeroed, as is `rows` if it must grow. The others are shared.
        """
        is_same_width = feature_count == self.rows.shape[1]
        return self._replace(
            rows=self.rows if is_same_width else np.zeros((SLOT_COUNT, feature_count)),
            candidate_counts=np.zeros(class_count, np.int64),
            sample_counts=np.zeros(class_count, np.int64),
            total_weights=np.zeros(class_count),
            retained_weights=np.zeros(class_count),
        )

    @property
    def size(self) -> int:
        """`count_rows` for Python callers, which need no compiled kernel for it."""
        return min(int(self.clock[0]), SLOT_COUNT)


@kernel
def count_rows(reservoir: Reservoir) -> int:
    """Return the number of slots in use. Slots are filled from index 0."""
    return int(min(reservoir.clock[0], len(reservoir.timestamps)))


@kernel
def get_recent_slot(reservoir: Reservoir, timestamp: int) -> int:
    """Return the slot of the row with `timestamp`, which must be in the recent window."""
    return int(reservoir.recent_slots[timestamp % RECENT_ROW_COUNT])


@kernel
def allocate_slot(reservoir: Reservoir, random_state: RandomState) -> int:
    """Return the slot for the next row, evicting a stored row if the reservoir is full.

    The oldest recent row becomes a candidate for its class's sample (Vitter's algorithm R). If the
    largest class's sample exceeds that sample by more than one row, a row of the largest class is
    evicted instead, so rare classes are retained in full.
    """
    now, sample_counts = reservoir.clock[0], reservoir.sample_counts
    if now < RECENT_ROW_COUNT:
        return int(now)
    slot = get_recent_slot(reservoir, now - RECENT_ROW_COUNT)
    k = reservoir.class_indices[slot]
    reservoir.candidate_counts[k] += 1
    if now < len(reservoir.timestamps):
        sample_counts[k] += 1
        return int(now)
    evicted_class = k
    for other_class in range(len(sample_counts)):
        if sample_counts[other_class] > max(sample_counts[evicted_class], sample_counts[k] + 1):
            evicted_class = other_class
    candidate_count = min(reservoir.candidate_counts[k], 2**32 - 1)
    if evicted_class != k or draw_integer(random_state, candidate_count) < sample_counts[k]:
        sample_counts[evicted_class] -= 1
        sample_counts[k] += 1
        slot = draw_integer(random_state, len(reservoir.timestamps))
        while (
            reservoir.class_indices[slot] != evicted_class
            or reservoir.timestamps[slot] >= now - RECENT_ROW_COUNT
        ):
            slot = draw_integer(random_state, len(reservoir.timestamps))
    reservoir.retained_weights[reservoir.class_indices[slot]] -= reservoir.weights[slot]
    return slot


@kernel
def store_row(reservoir: Reservoir, slot: int, row: FloatArray, k: int, weight: float) -> None:
    """Write `row` to the `slot` that `allocate_slot` returned, and advance the clock."""
    now = reservoir.clock[0]
    for j in range(len(row)):
        reservoir.rows[slot, j] = row[j]
    reservoir.class_indices[slot], reservoir.weights[slot], reservoir.timestamps[slot] = k, 0.0, now
    reservoir.recent_slots[now % RECENT_ROW_COUNT] = slot
    reservoir.clock[0] += 1
    add_duplicate_weight(reservoir, weight)


@kernel
def add_duplicate_weight(reservoir: Reservoir, weight: float) -> None:
    """Add `weight` to the last stored row, so that its duplicates do not evict other rows."""
    slot = get_recent_slot(reservoir, reservoir.clock[0] - 1)
    reservoir.weights[slot] += weight
    reservoir.total_weights[reservoir.class_indices[slot]] += weight
    reservoir.retained_weights[reservoir.class_indices[slot]] += weight


@kernel
def are_rows_equal(row: FloatArray, other_row: FloatArray) -> bool:
    """Return whether two rows are equal, with NaN equal to NaN."""
    is_equal = True
    for j in range(len(row)):
        is_equal &= (row[j] == other_row[j]) | (math.isnan(row[j]) & math.isnan(other_row[j]))
    return is_equal
