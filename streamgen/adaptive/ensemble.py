"""AdaptiveGDA's learned state, and how it is resized for new classes and changed features."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from ..gaussian.feature_presence import FeaturePresence, create_presence
from ..jit import FloatArray, IntArray
from .combiner import Combiner
from .forest import TREE_COUNT, Forest
from .gaussians import ClassGaussians, ClassMoments
from .histograms import Histograms
from .label_sequence import LabelSequenceStatistics
from .novelty import NonconformityScores
from .recent_means import RecentMeans
from .reservoir import Reservoir
from .rng import RandomState
from .scales import FeatureScales

# Each combiner's inputs, in the order of the rows of its score matrix, with their initial weights.
# The names are stored in model files.

#: The base estimators that are valid for a row from any time.
DELAYED_INPUTS = {
    "gaussians": 0.2,  # Student-t densities
    "levels": 0.0,  # recent means
    "histograms": 0.0,  # histogram naive Bayes
    "shares": 0.0,  # class prior
    "cells": 0.9,  # leaf vote
    "close": 0.5,  # distance-weighted vote
    "late": 0.0,  # recency-weighted vote
}
#: Adds the base estimators that are valid only for the row that follows the last one learned.
SEQUENTIAL_INPUTS = DELAYED_INPUTS | {
    "fresh": 0.0,  # recent-window density
    "streak": 0.0,  # decayed prior
    "succession": 0.0,  # transition prior
}
GATE_INPUTS = {
    "bias": 0.0,
    "step": 0.0,  # log distance to the last row learned
    "nearest": 0.0,  # log distance to the nearest neighbor
}

# Prior standard deviations of the weights. The delayed combiner's is the smallest, because it is
# trained on fewer and more correlated rows.
_DELAYED_PRIOR_STD = 0.12
_SEQUENTIAL_PRIOR_STD = 0.3
_GATE_PRIOR_STD = 1.0


class RefitSchedule(NamedTuple):
    """The current period, which is the interval of the reservoir's clock between two refits."""

    refit_count: IntArray  # [1]
    last_refit_time: IntArray  # [1]
    next_refit_time: IntArray  # [1]
    node_counts: IntArray  # [tree]: the forest's `node_counts` at the last refit
    regret: FloatArray  # [1]: the drift detector's statistic in nats, which can end a period early

    @classmethod
    def create_initial(cls) -> Self:
        return cls(
            refit_count=np.zeros(1, np.int64),
            last_refit_time=np.zeros(1, np.int64),
            next_refit_time=np.full(1, 2, np.int64),
            node_counts=np.ones(TREE_COUNT, np.int64),
            regret=np.zeros(1),
        )


class EnsembleState(NamedTuple):
    """Everything that has been learned. Classes and features are indexed in order of arrival."""

    presence: FeaturePresence
    reservoir: Reservoir
    forest: Forest
    scales: FeatureScales
    moments: ClassMoments
    gaussians: ClassGaussians
    histograms: Histograms
    recent_means: RecentMeans
    sequence: LabelSequenceStatistics
    nonconformity: NonconformityScores
    schedule: RefitSchedule
    delayed_combiner: Combiner
    sequential_combiner: Combiner
    # Replaces the sequential combiner for a row whose features equal the last row's. Training the
    # sequential combiner on such rows would make it copy the last label.
    duplicate_combiner: Combiner
    gate: Combiner  # estimates whether a row directly follows the last one learned
    random_state: RandomState

    @classmethod
    def create_empty(cls, class_count: int, is_categorical: IntArray) -> Self:
        """Return an untrained state. `is_categorical` has a 1 or 0 for each feature."""
        feature_count = len(is_categorical)
        reservoir = Reservoir.create_empty(class_count, feature_count)
        return cls._create_with(reservoir, Forest.create_empty(feature_count), is_categorical)

    @classmethod
    def _create_with(cls, reservoir: Reservoir, forest: Forest, is_categorical: IntArray) -> Self:
        """Return an untrained state around `reservoir` and `forest`, which are slow to allocate."""
        class_count, feature_count = len(reservoir.total_weights), len(is_categorical)
        return cls(
            presence=create_presence(feature_count),
            reservoir=reservoir,
            forest=forest,
            scales=FeatureScales.create_empty(is_categorical),
            moments=ClassMoments.create_empty(class_count, feature_count),
            gaussians=ClassGaussians.create_empty(class_count, feature_count),
            histograms=Histograms.create_empty(class_count, is_categorical),
            recent_means=RecentMeans.create_empty(class_count, feature_count),
            sequence=LabelSequenceStatistics.create_empty(class_count, feature_count),
            nonconformity=NonconformityScores.create_empty(),
            schedule=RefitSchedule.create_initial(),
            delayed_combiner=Combiner.from_prior(DELAYED_INPUTS.values(), _DELAYED_PRIOR_STD),
            sequential_combiner=Combiner.from_prior(
                SEQUENTIAL_INPUTS.values(), _SEQUENTIAL_PRIOR_STD
            ),
            duplicate_combiner=Combiner.from_prior(
                SEQUENTIAL_INPUTS.values(), _SEQUENTIAL_PRIOR_STD
            ),
            gate=Combiner.from_prior(GATE_INPUTS.values(), _GATE_PRIOR_STD),
            random_state=np.zeros(1, np.int64),
        )

    @property
    def class_count(self) -> int:
        return len(self.sequence.class_weights)

    @property
    def feature_count(self) -> int:
        return len(self.scales.is_categorical)

    def reserve_capacity(self, class_count: int, is_categorical: IntArray) -> Self:
        """Return a state with more classes or features, which takes ownership of these arrays.

        Call `refit.refresh_derived_state` on the result before using it.
        """
        reservoir = self.reservoir.reserve_capacity(class_count, len(is_categorical))
        forest = self.forest._replace(gains=np.zeros((TREE_COUNT, len(is_categorical))))
        resized: Self = _copy_into(self._create_with(reservoir, forest, is_categorical), self)
        reservoir.rows[: reservoir.clock[0], self.feature_count :] = math.nan
        return resized

    def select_features(self, features: IntArray) -> Self:
        """Return a state with only the given feature indices.

        Call `refit.rebuild_from_reservoir` on the result before using it.
        """
        is_categorical = self.scales.is_categorical[features]
        return self._replace(
            presence=self.presence.take(features, axis=1),
            reservoir=self.reservoir._replace(rows=self.reservoir.rows.take(features, axis=1)),
            forest=Forest.create_empty(len(features)),
            scales=FeatureScales.create_empty(is_categorical),
            moments=self.moments.select_features(features),
            gaussians=ClassGaussians.create_empty(self.class_count, len(features)),
            histograms=Histograms.create_empty(self.class_count, is_categorical),
            recent_means=self.recent_means.select_features(features),
            sequence=self.sequence.select_features(features),
        )


def _copy_into(target: Any, source: Any) -> Any:
    """Return `target` with `source` copied to its leading indices, or `source` if shapes are equal.

    Named tuples of arrays are processed field by field.
    """
    if isinstance(target, tuple):
        return type(target)(*map(_copy_into, target, source, strict=True))
    if target.shape == source.shape:
        return source
    target[tuple(map(slice, source.shape))] = source
    return target
