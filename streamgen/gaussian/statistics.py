"""The sufficient statistic of GDA: named features, their moments, and the covariance factors."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from ..core.class_weights import ClassWeights, gather_slices
from ..core.interrupts import defer_sigint
from ..core.statistic import LearnArguments, UnlearnError, UnlearnPrecision
from ..core.validation import FeatureName, format_value
from ..jit import FloatArray, IntArray, make_struct_handle
from ..persistence.state import ModelState, StateDict, restore_arrays
from . import density, downdate, feature_presence, update
from .factors import Factors, recompute_factors
from .features import FeatureIndex, FeatureMatrix
from .moments import Moments, scale_moments
from .state import GaussianState

type CovarianceType = Literal["pooled", "per_class", "diagonal"]

#: The feature limit of each covariance type. With a full covariance, a row that has missing values
#: or a new feature costs up to d³, which would take seconds above the limit.
MAX_FEATURES = frozendict(pooled=2_000, per_class=2_000, diagonal=100_000)
#: The maximum number of floats in a model: 1 GB.
MAX_FLOAT_COUNT = 125_000_000

_PRECISION_BY_STATUS = frozendict(
    {
        downdate.EXACT: UnlearnPrecision.EXACT,
        downdate.APPROXIMATE: UnlearnPrecision.APPROXIMATE,
        downdate.PRECISION_LOST: UnlearnPrecision.PRECISION_LOST,
    }
)


class GaussianStatistic:
    """The `core.statistic.Statistic` of GDA. That protocol documents the shared methods."""

    def __init__(self, covariance: CovarianceType, ridge: float, half_life: float) -> None:
        self.covariance = covariance
        self.features = self._create_feature_index([])
        self.class_weights = ClassWeights.create_empty(0, half_life)
        self.moments = Moments.create_empty(0, self._count_groups(0), 0)
        self.factors = self._create_empty_factors(ridge)
        self.presence = feature_presence.create_presence(0)
        self.learn_fast_path: Callable[[LearnArguments], int]
        self._state_handle: GaussianState
        self._rebuild_handles()

    @property
    def names(self) -> Collection[FeatureName]:
        return self.features.indices

    def read_one(self, x: Any, learning: bool) -> FeatureMatrix:
        return self.features.read_one(x, learning)

    def read_many(self, X: Any, learning: bool) -> FeatureMatrix:
        return self.features.read_many(X, learning)

    def count_samples(self, batch: FeatureMatrix) -> int:
        return len(batch.values)

    def select_rows(self, batch: FeatureMatrix, rows: IntArray) -> FeatureMatrix:
        return batch.select_rows(rows)

    def convert_to_dicts(self, batch: FeatureMatrix) -> list[dict[FeatureName, float]]:
        names = self.features.names + batch.new_names
        return [dict(zip(names, row, strict=True)) for row in batch.values.tolist()]

    def check_capacity(self, class_count: int, batch: FeatureMatrix | None = None) -> None:
        new_feature_count = len(batch.new_names) if batch else 0
        self._check_size(class_count, len(self.features.names) + new_feature_count)

    def reindex_classes(self, classes: IntArray) -> None:
        self.class_weights = self.class_weights.reindex_classes(classes)
        self._reindex_axes(classes, self.features.names)

    def learn_batch(self, batch: FeatureMatrix, classes: IntArray, weights: FloatArray) -> None:
        learned_count = 0
        if not batch.new_names:
            learned_count = self._add_rows(batch.values, classes, weights)
        if learned_count < len(classes):
            self._learn_with_feature_changes(batch, classes, weights, learned_count)

    def unlearn_sample(self, batch: FeatureMatrix, k: int, weight: float) -> UnlearnPrecision:
        if batch.new_names:
            raise UnlearnError(f"the feature {format_value(batch.new_names[0])} was never learned")
        classes, weights = np.array((k,), np.int64), np.array((-weight,))
        status = downdate.subtract_row(self._state_handle, batch.values, classes, weights)
        if status == downdate.NEVER_LEARNED:
            raise UnlearnError(
                f"x with w={weight:g} is inconsistent with the moments of its class, "
                "so it was never learned"
            )
        if status == downdate.TOO_LARGE:
            raise UnlearnError(
                "a value of x is so large that the other samples were lost to rounding; learn "
                "them again in a new model, or use a Window or AdaptiveGDA, which recover from "
                "such outliers"
            )
        if not self.moments.weights[k].all():
            is_observed = self.moments.weights.any(axis=0)
            if not is_observed.all():
                self._retain_features(np.flatnonzero(is_observed))
        return _PRECISION_BY_STATUS[status]

    def merge_from(self, other: Self) -> None:
        names = list(dict.fromkeys(self.features.names + other.features.names))
        for statistic in (self, other):
            statistic._set_features(names)
            scale_moments(statistic.moments, 1 / statistic.class_weights.weight_scale)
        self.moments.merge_from(other.moments)
        self.class_weights = self.class_weights.merge_with(other.class_weights)
        self.presence += other.presence
        self.presence[feature_presence.ABSENT] = 0
        self.moments.has_missing[0] |= not np.allclose(
            self.moments.weights, self.class_weights.weights[:, None], rtol=1e-12, atol=0
        )
        recompute_factors(self.moments, self.factors, 1.0)
        self._rebuild_handles()

    def score_rows(self, rows: FloatArray, out: FloatArray) -> float:
        """Call the `density` kernel that applies to this model. The others are not compiled."""
        if self.covariance == "pooled" and not self.moments.has_missing[0]:
            return density.score_pooled(self._state_handle, rows, out)
        if self.covariance == "diagonal":
            return density.score_diagonal(self._state_handle, rows, out)
        return density.score_full(self._state_handle, rows, out)

    def set_ridge(self, ridge_strength: float) -> None:
        """Recompute the factors from the same moments with a new `ridge_strength`."""
        self.factors = self.factors._replace(ridge_strength=ridge_strength)
        if len(self.class_weights.counts):
            recompute_factors(self.moments, self.factors, self.class_weights.weight_scale)
            self._rebuild_handles()

    def get_state(self) -> ModelState:
        statistics = {
            "features": self.features.names,
            "pending": self.moments.scatters.get_pending(),
            **self._get_saved_arrays(),
        }
        return ModelState(statistics, self.factors.get_cached_arrays())

    def restore_state(
        self, class_count: int, statistics: StateDict, cache: StateDict | None
    ) -> None:
        names = list(statistics["features"])
        self._check_size(class_count, len(names))
        self.features = self._create_feature_index(names)
        self.class_weights = ClassWeights.create_empty(class_count, self.class_weights.half_life)
        group_count = self._count_groups(class_count)
        self.moments = Moments.create_empty(class_count, group_count, len(names))
        self.presence = feature_presence.create_presence(len(names))
        self.factors = self._create_empty_factors(self.factors.ridge_strength)
        restore_arrays(self._get_saved_arrays(), statistics)
        self.moments.scatters.add_pending(statistics["pending"])
        if cache is None:
            recompute_factors(self.moments, self.factors, self.class_weights.weight_scale)
        else:
            restore_arrays(self.factors.get_cached_arrays(), cache)
        self._rebuild_handles()

    def _get_saved_arrays(self) -> StateDict:
        return {
            "tally": self.class_weights.get_saved_arrays(),
            **self.moments.get_saved_arrays(),
            "attendance": feature_presence.get_saved_arrays(self.presence),
        }

    @defer_sigint
    def _learn_with_feature_changes(
        self, batch: FeatureMatrix, classes: IntArray, weights: FloatArray, start: int
    ) -> None:
        """Learn `batch` from row `start` on, adding new features and dropping stale ones."""
        names = self.features.names + batch.new_names
        self._check_size(len(self.class_weights.counts), len(names))
        # A bulk of new features is added only at its first row, so that earlier rows stay cheap.
        bulk_rows = [
            row
            for row, new_names in batch.group_new_features().items()
            if len(new_names) >= feature_presence.BULK_FEATURE_COUNT
        ]
        for stop in [*sorted(bulk_rows), len(classes)]:
            while start < stop:
                chunk = slice(start, stop)
                rows, new_names = self.features.align_columns(
                    names, batch.values[chunk], keep_new=True
                )
                if new_names:
                    self._set_features(self.features.names + new_names)
                learned_count = self._add_rows(rows, classes[chunk], weights[chunk])
                start += learned_count
                if start < stop:
                    correlated = self.covariance != "diagonal"
                    self._retain_features(
                        feature_presence.get_retained_features(
                            self.presence, rows[learned_count], correlated
                        )
                    )

    def _add_rows(self, rows: FloatArray, classes: IntArray, weights: FloatArray) -> int:
        """Learn `rows` up to the first that has stale features; return the number learned."""
        batch = make_struct_handle(update.UpdateBatch(rows, classes, weights))
        feature_names = learn_arguments = None  # `batch` is already filled
        return update.learn_batch(self._state_handle, batch, feature_names, learn_arguments)

    def _count_groups(self, class_count: int) -> int:
        """Return the number of scatter matrices in a model of `class_count` classes."""
        return {"pooled": 1, "per_class": class_count, "diagonal": 0}[self.covariance]

    def _check_size(self, class_count: int, feature_count: int) -> None:
        """Raise `ValueError` if a model of this shape would exceed a limit."""
        self.features.check_feature_count(feature_count)
        matrix_count = 2 * self._count_groups(class_count)
        if (matrix_count * feature_count + 5 * class_count) * feature_count > MAX_FLOAT_COUNT:
            raise ValueError(
                f"{class_count:,} classes of {feature_count:,} features with "
                f"covariance={self.covariance!r} would exceed the memory limit of 1 GB"
            )

    def _retain_features(self, indices: IntArray) -> None:
        self._set_features([self.features.names[j] for j in indices])

    def _set_features(self, names: list[FeatureName]) -> None:
        class_count = len(self.class_weights.counts)
        self._check_size(class_count, len(names))
        self._reindex_axes(np.arange(class_count), names)

    def _reindex_axes(self, classes: IntArray, names: list[FeatureName]) -> None:
        """Reallocate the arrays for the features `names` and the `classes` at these indices."""
        features = np.array([self.features.indices.get(name, -1) for name in names], np.int64)
        groups = classes if self.covariance == "per_class" else np.arange(self._count_groups(0))
        self.moments = self.moments.reindex_axes(classes, groups, features)
        self.presence = gather_slices(self.presence, features, axis=1)
        self.features = self._create_feature_index(names)
        self.factors = self._create_empty_factors(self.factors.ridge_strength)
        self._rebuild_handles()
        # An empty batch recomputes the factors. Calling `recompute_factors` from Python would
        # compile it a second time for a new model.
        self._add_rows(np.empty((0, len(names))), np.empty(0, np.int64), np.empty(0))

    def _rebuild_handles(self) -> None:
        """Bind the kernels' struct handles to the current arrays, after any has been replaced."""
        self._state_handle = make_struct_handle(
            GaussianState(self.class_weights, self.moments, self.factors, self.presence)
        )
        single_row = update.UpdateBatch(
            rows=self.features.row_buffer.values, classes=np.zeros(1, np.int64), weights=np.zeros(1)
        )
        self.learn_fast_path = partial(
            update.learn_batch,
            self._state_handle,
            make_struct_handle(single_row),
            tuple(self.features.names),
        )

    def _create_feature_index(self, names: list[FeatureName]) -> FeatureIndex:
        return FeatureIndex(names, MAX_FEATURES[self.covariance])

    def _create_empty_factors(self, ridge_strength: float) -> Factors:
        class_count, feature_count = self.moments.means.shape
        return Factors.create_empty(
            group_count=self._count_groups(class_count),
            feature_count=feature_count,
            mean_column_count=class_count if self.covariance == "pooled" else 0,
            ridge_strength=ridge_strength,
        )
