"""Detect stale features, so that a model can drop them instead of imputing them in every row.

Imputing one missing value costs d² operations. Features are dropped only when that cost is high,
so a small model retains a few stale features and remains exact.
"""

import math

import numpy as np

from ..jit import FloatArray, IntArray, kernel
from ..persistence.state import StateDict

#: Row counts, indexed by [`SEEN` or `ABSENT`, feature].
type FeaturePresence = IntArray
#: The number of rows that have contained the feature.
SEEN = 0
#: The number of rows since the last one that contained the feature.
ABSENT = 1

#: At least this many features that appear or disappear at the same row are a bulk change.
BULK_FEATURE_COUNT = 64
#: A feature that is not part of a bulk change is retained for at least this many absent rows.
GRACE_ROW_COUNT = 32
# A feature may be absent for one row per this many rows that contained it, so that an outage does
# not drop a long-established feature.
_SEEN_ROWS_PER_ABSENT_ROW = 8
# A bulk of features that is most of a model is dropped at this imputation cost: about 0.1 s.
_MAX_BULK_IMPUTATION_OPERATIONS = 2.0**27
# Other features are dropped at this imputation cost: about 1 s.
_MAX_IMPUTATION_OPERATIONS = 2.0**30


def create_presence(feature_count: int) -> FeaturePresence:
    """Return the counts for `feature_count` features that no row has contained."""
    return np.zeros((2, feature_count), np.int64)


def get_saved_arrays(presence: FeaturePresence) -> StateDict:
    """Return the arrays that a model file stores, by stored key."""
    return {"seen": presence[SEEN], "absent": presence[ABSENT]}


@kernel
def record_row(presence: FeaturePresence, row: FloatArray) -> None:
    """Update the counts for a `row` that is learned."""
    for j in range(len(row)):
        is_present = row[j] == row[j]
        presence[SEEN, j] += is_present
        presence[ABSENT, j] = (presence[ABSENT, j] + 1) * (not is_present)


@kernel
def has_stale_features(presence: FeaturePresence, row: FloatArray, correlated: bool) -> bool:
    """Return whether features should be dropped before `row` is learned.

    `correlated` is whether the model has a full covariance matrix.
    """
    is_complete = True
    for j in range(len(row)):
        is_complete &= row[j] == row[j]
    return not is_complete and _find_stale_threshold(presence, row, correlated) >= 0


@kernel
def get_retained_features(presence: FeaturePresence, row: FloatArray, correlated: bool) -> IntArray:
    """Return the indices of the features to retain, for a `row` that `has_stale_features`."""
    threshold = _find_stale_threshold(presence, row, correlated)
    retained, retained_count = np.empty(len(row), np.int64), 0
    for j in range(len(row)):
        retained[retained_count] = j
        retained_count += not (_is_overdue(presence, row, j) and presence[ABSENT, j] >= threshold)
    return retained[:retained_count]


@kernel
def _is_overdue(presence: FeaturePresence, row: FloatArray, j: int) -> bool:
    """Return whether `row` lacks feature `j`, and exhausts the absence that it is allowed."""
    return math.isnan(row[j]) and (
        0 < presence[SEEN, j] <= _SEEN_ROWS_PER_ABSENT_ROW * (presence[ABSENT, j] + 1)
    )


@kernel
def _find_stale_threshold(presence: FeaturePresence, row: FloatArray, correlated: bool) -> int:
    """Return the number of absent rows from which overdue features are stale, or −1 if none is.

    Without correlations, missing values are cheap, and each row may contain a few of many features.
    Such a model drops only a bulk of features, and only at a row that has no new feature.
    """
    known_count = vote_count = majority_absence = 0
    imputation_count, has_new_features = 0.0, False
    for j in range(len(row)):
        known_count += presence[SEEN, j] > 0
        has_new_features |= presence[SEEN, j] == 0 and not math.isnan(row[j])
        if _is_overdue(presence, row, j):
            absence = presence[ABSENT, j]
            imputation_count += absence if absence >= GRACE_ROW_COUNT else 0
            # The Boyer–Moore majority vote.
            majority_absence = majority_absence if vote_count else absence
            vote_count += 1 if absence == majority_absence else -1
    bulk_count = 0
    for j in range(len(row) if vote_count else 0):
        bulk_count += _is_overdue(presence, row, j) and presence[ABSENT, j] == majority_absence
    is_bulk = (
        bulk_count >= BULK_FEATURE_COUNT
        and 2 * bulk_count > known_count
        and (correlated or not has_new_features)
    )
    bulk_cost = (majority_absence + 1.0) * bulk_count * known_count**2
    if is_bulk and bulk_cost > _MAX_BULK_IMPUTATION_OPERATIONS:
        return majority_absence
    imputation_cost = imputation_count * known_count**2
    return GRACE_ROW_COUNT if correlated and imputation_cost > _MAX_IMPUTATION_OPERATIONS else -1
