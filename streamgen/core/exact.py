"""Estimators whose statistics equal the batch fit: Bayes' rule, unlearning and merging."""

import abc
import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ..jit import FloatArray, PyObject, kernel
from ..persistence.state import ModelState, StateDict
from . import batches, dict_kernels
from .class_weights import ROUNDING_TOLERANCE, add_weight
from .estimator import Estimator, learn_in_blocks
from .interrupts import defer_sigint
from .priors import FixedPriors, compute_prior_weights, validate_priors
from .statistic import Statistic, UnlearnError, UnlearnPrecision
from .thresholds import merge_thresholds
from .types import LabelBatch, SampleBatch, WeightBatch
from .validation import (
    FeatureName,
    Label,
    check_positive,
    check_size_unchanged,
    check_weight,
    find_new_labels,
    format_value,
    sort_keys,
)


class ExactEstimator[StatisticT: Statistic[Any], SampleT = Any](Estimator[SampleT]):
    """A classifier that applies Bayes' rule to one sufficient statistic.

    A subclass provides the statistic and the class-conditional log-likelihoods.

    Parameters
    ----------
    half_life
        A sample's weight halves with each `half_life` samples that follow it. None for no decay.
    fixed_priors
        p(y) by label, or "balanced". None uses the class frequencies of the stream.

    Raises
    ------
    ValueError, TypeError
        If a parameter is invalid.
    """

    capabilities = frozenset({"unlearn", "merge"})

    def __init__(self, half_life: float | None, fixed_priors: FixedPriors) -> None:
        super().__init__()
        self.half_life = None if half_life is None else check_positive("half_life", half_life)
        self._fixed_priors = validate_priors(fixed_priors)
        self._reset_state()

    @abc.abstractmethod
    def _create_statistic(self, half_life: float) -> StatisticT:
        """Return an empty statistic. `half_life` is infinite for no decay."""

    @abc.abstractmethod
    def _compute_log_likelihoods(self, batch: Any) -> tuple[FloatArray, float]:
        """Return the matrix of log p(sample | class), minus a term that is equal for all classes.

        The second result is that term for the last sample.
        """

    @abc.abstractmethod
    def _score_fast_path(self, x: Any) -> FloatArray | None:
        """Return that matrix for one sample in a reused buffer, or None if no kernel reads `x`."""

    @abc.abstractmethod
    def _draw_sample(self, k: int, rng: np.random.Generator, /) -> dict[FeatureName, Any]:
        """Draw a sample from p(x | class k)."""

    @property
    def fixed_priors(self) -> FixedPriors:
        """The p(y) that the user set. No statistic depends on it, so it can be set at any time."""
        return self._fixed_priors

    @fixed_priors.setter
    def fixed_priors(self, value: FixedPriors) -> None:
        value = validate_priors(value)
        with self._lock:
            weights = compute_prior_weights(value, self._class_indices)
            self._fixed_priors, self._fixed_prior_weights = value, weights

    @property
    def class_counts(self) -> dict[Label, float]:
        """The weight that each class has learned and not unlearned, without decay, by label."""
        with self._lock:
            counts = self._statistic.class_weights.counts.tolist()
            return dict(zip(self._class_indices, counts, strict=True))

    @property
    def priors(self) -> dict[Label, float]:
        """p(y) by label: each class's fraction of the learned weight, or of `fixed_priors`."""
        with self._lock:
            weights = ExactEstimator._get_prior_weights(self)  # a subclass may predict without them
            return dict(zip(self._class_indices, (weights / weights.sum()).tolist(), strict=True))

    def learn_one(self, x: SampleT, y: Label, w: float = 1.0) -> None:  # type: ignore[override]
        with self._lock:
            if not self._statistic.learn_fast_path((self._class_indices, x, y, w)):
                self._learn_slow_path(x, y, check_weight(w))

    @learn_in_blocks
    def learn_many(self, X: SampleBatch[SampleT], y: LabelBatch, w: WeightBatch = None) -> None:
        with self._lock:
            batch = self._statistic.read_many(X, learning=True)
            row_count = self._statistic.count_samples(batch)
            labels, weights = batches.read_labels(y, row_count), batches.read_weights(w, row_count)
            batches.check_row_count(X, row_count)
            self._learn_nonzero_rows(batch, labels, weights)

    def unlearn_one(self, x: SampleT, y: Label, w: float = 1.0) -> None:
        """Remove a learned sample, as if it had never been learned.

        Parameters
        ----------
        x
            The sample.
        y
            The label with which it was learned. A class that has no weight left is removed.
        w
            The weight to remove.

        Raises
        ------
        ValueError, TypeError
            If an argument is invalid, the model has a `half_life`, or the statistics show that the
            sample was never learned. The model is unchanged.
        """
        with self._lock:
            _unlearn_atomically(self, x, y, w)

    def merge(self, other: Self) -> Self:
        """Combine two models that have learned different samples.

        Parameters
        ----------
        other
            A model of the same class with the same parameters.

        Returns
        -------
        A new model of the samples of both, with the thresholds of both. Neither input is changed.

        Raises
        ------
        TypeError
            If `other` has a different class.
        ValueError
            If a parameter or a class's threshold differs, or the result would exceed a limit.
        """
        if type(other) is not type(self):
            raise TypeError(f"cannot merge {type(self).__name__} with {type(other).__name__}")
        for name, value in self.parameters.items():
            if getattr(other, name) != value:
                raise ValueError(
                    f"cannot merge models whose {name} differs: "
                    f"{format_value(value)} and {format_value(getattr(other, name))}"
                )
        result, addend = (model.clone(include_attributes=True) for model in (self, other))
        result.thresholds = merge_thresholds(self.thresholds, other.thresholds)
        class_indices = result._extend_class_indices(addend._class_indices)
        result._statistic.check_capacity(len(class_indices))
        result._reindex_classes(class_indices)
        addend._reindex_classes(class_indices)
        result._statistic.merge_from(addend._statistic)
        return result

    def predict_proba_one(self, x: SampleT, **kwargs: Any) -> dict[Label, float]:  # type: ignore[override]
        with self._lock:
            log_likelihoods = self._score_fast_path(x) if self._labels else None
            if log_likelihoods is None:
                batch = self._read_sample(x, learning=False)
                if not self._labels:
                    return {}
                log_likelihoods, _ = self._compute_log_likelihoods(batch)
            return _compute_posterior_dict(self._labels, log_likelihoods, self._get_prior_weights())

    def log_density_one(self, x: SampleT) -> float:
        """Compute the log-density of a sample, which is low for an outlier.

        Parameters
        ----------
        x
            The sample. Features that the model has not learned are ignored.

        Returns
        -------
        log p(x), marginalized over the classes.

        Raises
        ------
        ValueError, TypeError
            If `x` is invalid, or the model has learned nothing.
        """
        with self._lock:
            batch = self._read_sample(x, learning=False)
            if not self._class_indices:
                raise ValueError("the model has learned nothing, so it has no density")
            log_likelihoods, common_term = self._compute_log_likelihoods(batch)
            return _apply_bayes_rule(log_likelihoods, self._get_prior_weights()) + common_term

    def sample(
        self, label: Label, seed: int | np.random.Generator | None = None
    ) -> dict[FeatureName, Any]:
        """Generate a sample of a class.

        Parameters
        ----------
        label
            One of `classes`.
        seed
            A seed or a random generator. None gives a different sample on each call.

        Returns
        -------
        A sample drawn from p(x | label).

        Raises
        ------
        ValueError
            If `label` is not one of `classes`.
        """
        with self._lock:
            return self._draw_sample(self._get_class_index(label), np.random.default_rng(seed))

    def _predict_proba_rows(self, X: Any) -> FloatArray:
        batch = self._statistic.read_many(X, learning=False)
        if not self._class_indices:
            return np.empty((self._statistic.count_samples(batch), 0))
        scores, _ = self._compute_log_likelihoods(batch)
        _apply_bayes_rule(scores, self._get_prior_weights())
        return scores

    def _get_prior_weights(self) -> FloatArray:
        """Return the unnormalized priors that predictions use."""
        fixed_weights = self._fixed_prior_weights
        return self._statistic.class_weights.weights if fixed_weights is None else fixed_weights

    def _compute_missing_rates(self, present_weights: FloatArray) -> FloatArray:
        """Return the fraction of all learned weight that each of `present_weights` excludes."""
        rates = 1 - present_weights / self._statistic.class_weights.weights.sum()
        return np.where(rates > ROUNDING_TOLERANCE, rates, 0.0)

    def _compute_log_prior_odds(self, k: int, other: int) -> float:
        weights = self._get_prior_weights()
        with np.errstate(divide="ignore"):  # a class's weight can decay to 0
            return float(np.log(weights[k]) - np.log(weights[other]))

    def _read_sample(self, x: Any, learning: bool) -> Any:
        """Return `x` as a validated batch of one. Raise `RuntimeError` if reading resizes it."""
        size = len(x) if isinstance(x, (dict, Mapping)) else 0  # `read_one` rejects other types
        batch = self._statistic.read_one(x, learning)
        check_size_unchanged("x", x, size)
        return batch

    def _learn_slow_path(self, x: Any, y: Label, w: float) -> None:
        batch = self._read_sample(x, learning=True)
        if self.input_type == "counts":
            # Look the tokens up before the update does: this raises if a `__hash__` resizes `x`.
            deque(map(self._statistic.names.__contains__, x), maxlen=0)
        if w > 0 and find_new_labels([y], self._class_indices):
            self._learn_batch(batch, [y], np.array([w]))
        elif w > 0:
            class_indices = np.array([self._class_indices[y]], np.int64)
            self._statistic.learn_batch(batch, class_indices, np.array([w]))

    def _learn_nonzero_rows(self, batch: Any, labels: list[Label], weights: FloatArray) -> None:
        """Learn the rows of a validated batch whose weight is not 0."""
        if not weights.all():
            rows = np.flatnonzero(weights)
            batch = self._statistic.select_rows(batch, rows)
            labels, weights = [labels[row] for row in rows], weights[rows]
        if labels:
            self._learn_batch(batch, labels, weights)

    @defer_sigint
    def _learn_batch(self, batch: Any, labels: Sequence[Label], weights: FloatArray) -> None:
        """Learn a validated batch. New classes are added only after every limit is checked."""
        label_codes: dict[Label, int] = {}
        row_codes = dict_kernels.encode_keys(labels, label_codes, True, "a label")
        if not label_codes.keys() <= self._class_indices.keys():
            class_indices = self._extend_class_indices(label_codes)
            self._statistic.check_capacity(len(class_indices), batch)
            self._reindex_classes(class_indices)
        index_by_code = np.array([self._class_indices[label] for label in label_codes], np.int64)
        self._statistic.learn_batch(batch, index_by_code.take(row_codes), weights)

    def _unlearn_sample(self, x: Any, y: Label, w: float) -> UnlearnPrecision:
        """Unlearn a sample. The caller holds `_lock` and defers SIGINT."""
        w = check_weight(w)
        if self.half_life is not None:
            raise ValueError(
                f"a model with half_life={self.half_life:g} cannot unlearn, "
                "because it does not store the age of a sample"
            )
        batch = self._read_sample(x, learning=True)
        if w == 0:
            return UnlearnPrecision.EXACT
        k = self._get_class_index(y)
        if add_weight(self._statistic.class_weights.counts[k], -w) < 0:
            raise UnlearnError(f"the class {format_value(y)} has less weight than w={w:g}")
        precision = self._statistic.unlearn_sample(batch, k, w)
        if self._statistic.class_weights.counts[k] == 0:
            self._reindex_classes(_index_labels(label for label in self._labels if label != y))
        return precision

    def _get_class_index(self, label: Label) -> int:
        if label not in self._class_indices:
            raise ValueError(f"the model has not learned the class {format_value(label)}")
        return self._class_indices[label]

    def _extend_class_indices(self, labels: Iterable[Label]) -> dict[Label, int]:
        """Validate `labels`, and return the class indices that the model would have with them."""
        new_labels = find_new_labels(labels, self._class_indices)
        compute_prior_weights(self.fixed_priors, new_labels)  # raises if a label has no prior
        return _index_labels(sort_keys([*self._class_indices, *new_labels]))

    def _reindex_classes(self, class_indices: dict[Label, int]) -> None:
        """Add, remove and reorder the statistic's classes to match `class_indices`."""
        source_indices = [self._class_indices.get(label, -1) for label in class_indices]
        self._statistic.reindex_classes(np.array(source_indices, np.int64))
        self._set_class_indices(class_indices)

    def _set_class_indices(self, class_indices: dict[Label, int]) -> None:
        self._class_indices: dict[Label, int] = class_indices
        self._labels = tuple(class_indices)
        self._score_buffer = np.empty((1, len(class_indices)))
        self._fixed_prior_weights = compute_prior_weights(self.fixed_priors, class_indices)

    def _reset_state(self) -> None:
        self._statistic = self._create_statistic(self.half_life or math.inf)
        self._set_class_indices({})

    def _get_feature_names(self) -> Collection[FeatureName]:
        return self._statistic.names

    def _get_state(self) -> ModelState:
        statistics, cache = self._statistic.get_state()
        return ModelState({"labels": list(self._class_indices), **statistics}, cache)

    def _restore_state(self, statistics: StateDict, cache: StateDict | None) -> None:
        self._set_class_indices(_index_labels(statistics["labels"]))
        self._statistic.restore_state(len(self._class_indices), statistics, cache)


# `Window` has already deferred SIGINT when it unlearns, so the method itself is not decorated.
_unlearn_atomically = defer_sigint(ExactEstimator._unlearn_sample)


def _index_labels(labels: Iterable[Label]) -> dict[Label, int]:
    return {label: index for index, label in enumerate(labels)}


@kernel
def _compute_posterior_dict(
    labels: PyObject, scores: FloatArray, prior_weights: FloatArray
) -> dict[Label, float]:
    _apply_bayes_rule(scores, prior_weights)
    return dict_kernels.build_probability_dict(labels, scores)


@kernel
def _apply_bayes_rule(scores: FloatArray, prior_weights: FloatArray) -> float:
    """Replace each row of log p(x|y) by p(y|x) = p(x|y) p(y) / p(x). Return the last log p(x)."""
    log_priors, total_weight = np.empty(len(prior_weights)), 0.0
    for k in range(len(log_priors)):
        total_weight += prior_weights[k]
    for k in range(len(log_priors)):
        log_priors[k] = np.log(prior_weights[k] / total_weight)
    max_score, normalizer = 0.0, 1.0
    for i in range(len(scores)):
        max_score, normalizer = -math.inf, 0.0
        for k in range(len(log_priors)):
            scores[i, k] += log_priors[k]
            max_score = max(max_score, scores[i, k])
        for k in range(len(log_priors)):
            scores[i, k] = math.exp(scores[i, k] - max_score)
            normalizer += scores[i, k]
        for k in range(len(log_priors)):
            scores[i, k] /= normalizer
    return max_score + math.log(normalizer)
