"""Base estimators: kernel densities over a row's neighbors in the reservoir.

Three densities use the rows that share a leaf of the forest with it: the leaf vote, the
distance-weighted vote and the recency-weighted vote. The recent-window density uses the last rows
stored. Each is p(x, class), up to a factor that is the same for all classes.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from ..jit import FloatArray, IntArray, Signed, Unsigned, kernel, vector_kernel
from .forest import MAX_LEAF_SIZE, TREE_COUNT, Forest
from .reservoir import SLOT_COUNT, Int16Array, Reservoir, get_recent_slot
from .scales import FeatureScales

# The rows of the output of `score_leaf_neighbors`.
_LEAF_VOTE = 0
_DISTANCE_WEIGHTED = 1
_RECENCY_WEIGHTED = 2
# In the recency-weighted vote, a neighbor's weight halves at this age, and has this floor.
_RECENCY_HALF_WEIGHT_ROWS = 256.0
_MIN_RECENCY_WEIGHT = 0.05
# The length of the recent window, and the ratio of each row's weight to that of the next newer row.
_WINDOW_ROW_COUNT = 8
_WINDOW_DECAY = 0.8
# Each class gets this fraction of a density's total, since so few neighbors cannot rule it out.
_SMOOTHING_FRACTION = 1e-3
# Avoids division by zero.
_EPSILON = 1e-200


class NeighborSearch(NamedTuple):
    """The buffers and results of the neighbor search for one query row."""

    distance_weights: FloatArray  # [feature]: 0 where the query row has a missing value
    slots: Int16Array  # [neighbor]: the distinct rows in the query row's leaves
    distances: FloatArray  # [neighbor]
    proximities: NDArray[np.float32]  # [slot]: Σ 1 / size of each shared leaf; 0 between searches
    votes: FloatArray  # [class]: Σ proximity × weight over its neighbors

    @classmethod
    def create_empty(cls, class_count: int, feature_count: int) -> Self:
        capacity = TREE_COUNT * MAX_LEAF_SIZE + 1
        return cls(
            distance_weights=np.zeros(feature_count),
            slots=np.zeros(capacity, np.int16),
            distances=np.zeros(capacity),
            proximities=np.zeros(SLOT_COUNT, np.float32),
            votes=np.zeros(class_count),
        )


@vector_kernel
def compute_distance(
    reservoir: Reservoir, scales: FeatureScales, row: FloatArray, search: NeighborSearch, slot: int
) -> float:
    """Return the distance from `row`, the last query of `search`, to the row in `slot`.

    A missing value in the stored row counts as the feature's clip distance.
    """
    total = 0.0
    for j in range(uint64(len(row))):
        difference, limit = abs(row[j] - reservoir.rows[uint64(slot), j]), scales.clip_distances[j]
        total += search.distance_weights[j] * (difference if difference < limit else limit)
    return total


@kernel
def score_leaf_neighbors(
    reservoir: Reservoir,
    forest: Forest,
    scales: FeatureScales,
    row: FloatArray,
    leaves: IntArray,
    cutoff_time: int,
    excluded_slot: int,
    search: NeighborSearch,
    out: FloatArray,
) -> float:
    """Set the three rows of `out` to the leaf densities of `row`.

    The neighbors are the rows in `leaves` with a timestamp before `cutoff_time`, except the one in
    `excluded_slot`. Return the distance to the nearest, or infinity if there is none.
    """
    slots, distances, proximities = search.slots, search.distances, search.proximities
    neighbor_count = _collect_neighbors(forest, leaves, search)
    for j in range(len(row)):
        search.distance_weights[j] = 0.0 if math.isnan(row[j]) else scales.distance_weights[j]
    min_distance = math.inf
    for i in range(neighbor_count):
        if reservoir.timestamps[uint64(slots[i])] < cutoff_time and slots[i] != excluded_slot:
            distances[i] = compute_distance(reservoir, scales, row, search, Signed(slots[i]))
        else:
            distances[i] = math.inf
        min_distance = distances[i] if distances[i] < min_distance else min_distance

    for k in range(out.shape[1]):
        out[_LEAF_VOTE, k] = out[_DISTANCE_WEIGHTED, k] = out[_RECENCY_WEIGHTED, k] = 0.0
    for i in range(neighbor_count):
        slot = uint64(slots[i])
        k, age = Unsigned(reservoir.class_indices[slot]), cutoff_time - reservoir.timestamps[slot]
        if distances[i] < math.inf:
            vote = proximities[slot] * reservoir.weights[slot]
            out[_LEAF_VOTE, k] += vote
            out[_DISTANCE_WEIGHTED, k] += vote * _compute_similarity(min_distance, distances[i])
            recency = 1 / (1 + (age / _RECENCY_HALF_WEIGHT_ROWS) ** 4) + _MIN_RECENCY_WEIGHT
            out[_RECENCY_WEIGHTED, k] += vote * recency
        proximities[slot] = 0.0
    for k in range(out.shape[1]):
        search.votes[k] = out[_LEAF_VOTE, k]
        # The inverse of the class's sampling rate accounts for its evicted rows.
        inverse_rate = reservoir.total_weights[k] / max(reservoir.retained_weights[k], _EPSILON)
        out[_LEAF_VOTE, k] *= inverse_rate
        out[_DISTANCE_WEIGHTED, k] *= inverse_rate
    for index in range(_RECENCY_WEIGHTED + 1):
        _smooth_density(out[index])
    return min_distance


@kernel
def _collect_neighbors(forest: Forest, leaves: IntArray, search: NeighborSearch) -> uint64:
    """Fill `search.slots` and `search.proximities` from `leaves`, and return the neighbor count.

    The leaves are first concatenated by fixed-size copies. Those have no branch, so their memory
    loads overlap. `search.distances` is the buffer for the inverse leaf sizes.
    """
    slots, inverse_sizes, proximities = search.slots, search.distances, search.proximities
    entry_count = neighbor_count = uint64(0)
    for tree in range(uint64(TREE_COUNT)):
        leaf_slots = forest.leaf_slots[tree, uint64(leaves[tree])]
        inverse_size = 1 / leaf_slots[MAX_LEAF_SIZE]
        for i in range(uint64(MAX_LEAF_SIZE + 1)):
            slots[entry_count + i] = leaf_slots[i]
        for i in range(uint64(MAX_LEAF_SIZE + 1)):
            inverse_sizes[entry_count + i] = inverse_size
        entry_count += uint64(leaf_slots[MAX_LEAF_SIZE])
    for i in range(entry_count):
        slot = uint64(slots[i])
        slots[neighbor_count] = slot
        neighbor_count += uint64(proximities[slot] == 0)
        proximities[slot] += np.float32(inverse_sizes[i])
    return neighbor_count


@kernel
def score_recent_window(
    reservoir: Reservoir,
    scales: FeatureScales,
    row: FloatArray,
    search: NeighborSearch,
    out: FloatArray,
) -> float:
    """Set `out` to the recent-window density of `row`, and return its distance to the last row.

    `score_leaf_neighbors` must have been called for `row` first.
    """
    now, distances, min_distance, weight = reservoir.clock[0], search.distances, math.inf, 1.0
    row_count = min(now, _WINDOW_ROW_COUNT)
    for lag in range(row_count):
        slot = get_recent_slot(reservoir, now - 1 - lag)
        distances[lag] = compute_distance(reservoir, scales, row, search, Signed(slot))
        min_distance = min(min_distance, distances[lag])
    out.fill(0.0)
    for lag in range(row_count):
        k = reservoir.class_indices[get_recent_slot(reservoir, now - 1 - lag)]
        out[k] += weight * _compute_similarity(min_distance, distances[lag])
        weight *= _WINDOW_DECAY
    _smooth_density(out)
    return float(distances[0])


@kernel
def _compute_similarity(min_distance: float, distance: float) -> float:
    return ((min_distance + _EPSILON) / (distance + _EPSILON)) ** 4


@kernel
def _smooth_density(density: FloatArray) -> None:
    total = _EPSILON
    for k in range(len(density)):
        total += density[k]
    for k in range(len(density)):
        density[k] += _SMOOTHING_FRACTION * total
