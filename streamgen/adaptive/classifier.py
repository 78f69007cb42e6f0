"""A classifier for streams with concept drift, outliers, missing values and delayed labels."""

from collections.abc import Collection, Iterable, Sequence
from itertools import compress
from typing import Any, cast

import numpy as np

from ..core import batches
from ..core.dict_kernels import build_probability_dict
from ..core.estimator import Estimator, learn_in_blocks
from ..core.explanation import get_top_features
from ..core.interrupts import defer_sigint
from ..core.priors import FixedPriors, compute_prior_weights, validate_priors
from ..core.types import CategoricalSample, LabelBatch, SampleBatch, WeightBatch
from ..core.validation import (
    FeatureName,
    Label,
    check_positive,
    check_size_unchanged,
    check_weight,
    find_new_labels,
    sort_keys,
)
from ..gaussian import feature_presence
from ..gaussian.features import FeatureIndex, FeatureMatrix
from ..jit import FloatArray, IntArray, make_struct_handle
from ..persistence.state import ModelState, StateDict
from .categories import MixedFeatureIndex, build_categorical_mask
from .ensemble import EnsembleState
from .explanation import build_attribution_path, compute_class_means, compute_standardized_means
from .histograms import CATEGORICAL_BIN_COUNT
from .kernel import process_batch
from .meta_learning import DEFAULT_LABEL_DELAY
from .refit import rebuild_from_reservoir, refit_ensemble, refresh_derived_state
from .serialization import encode_ensemble, restore_ensemble
from .workspace import EnsembleHandle, KernelBatch, create_handle

#: The maximum of (classes + 1) × (features² + 257 × categorical features), which takes 480 MB.
MAX_MODEL_SIZE = 20_000_000
#: A row with missing values costs up to O(d³) per class, for d features.
MAX_FEATURE_COUNT = 1_000


class AdaptiveGDA(Estimator[CategoricalSample]):
    """An online ensemble of generative classifiers that adapts to concept drift.

    Base estimators with long and short memories score each class, and Bayesian stacking combines
    them: p(k | x) ∝ exp Σₘ weightₘ · scoreₘ(k).

    A sample is a dict of numbers, booleans and categories, which are strings. A feature that is
    absent, None or NaN is missing. Both parameters can be changed at any time.

    Parameters
    ----------
    label_delay
        The number of rows that are predicted between a row and the arrival of its label: 0 if each
        row is learned before the next is predicted. None is safe for any delay, and when no
        further labels arrive.
    fixed_priors
        "balanced", or a probability for each label, to use instead of the class frequencies.

    Raises
    ------
    ValueError
        If `label_delay` is neither None nor a finite number of at least 0, `fixed_priors` is a
        string other than "balanced", or a prior is not a finite positive number.
    TypeError
        If `fixed_priors` is not None, a string or a non-empty mapping.

    Examples
    --------
    >>> model = AdaptiveGDA()
    >>> for t, label in [(0, "cold"), (10, "warm"), (1, "cold"), (11, "warm")]:
    ...     model.learn_one({"t": t, "room": "hall"}, label)
    >>> model.predict_one({"t": 12, "room": "hall"})
    'warm'
    """

    kind = "adaptive-gda"
    capabilities = frozenset({"novelty"})
    input_type = "mixed"

    def __init__(self, label_delay: float | None = None, fixed_priors: FixedPriors = None) -> None:
        super().__init__()
        self._label_delay = _validate_label_delay(label_delay)
        self._fixed_priors = validate_priors(fixed_priors)
        ensemble = EnsembleState.create_empty(0, build_categorical_mask([], set()))
        self._set_ensemble([], [], ensemble, create_handle(ensemble))

    @property
    def label_delay(self) -> float | None:
        """The number of rows between a row and its label, or None if that is unknown."""
        return self._label_delay

    @label_delay.setter
    def label_delay(self, value: float | None) -> None:
        with self._lock:
            self._label_delay = _validate_label_delay(value)
            self._allocate_single_row_batches()

    @property
    def fixed_priors(self) -> FixedPriors:
        """The class priors that replace the class frequencies, if any."""
        return self._fixed_priors

    @fixed_priors.setter
    def fixed_priors(self, value: FixedPriors) -> None:
        with self._lock:
            value = validate_priors(value)
            compute_prior_weights(value, self._class_indices)  # rejects a class without a prior
            self._fixed_priors = value
            self._allocate_single_row_batches()

    @property
    def class_counts(self) -> dict[Label, float]:
        """The total sample weight learned for each class, without decay, by sorted label."""
        with self._lock:
            return self._key_by_label(self._ensemble.sequence.class_weights.tolist())

    @property
    def features(self) -> list[FeatureName]:
        """The features learned, in order of first appearance and then sorted within a row."""
        return list(self._feature_index.names)

    @property
    def categories(self) -> list[FeatureName]:
        """The `features` that are categorical."""
        return [name for name in self.features if name in self._feature_index.categorical_names]

    @property
    def class_means(self) -> dict[Label, dict[FeatureName, float]]:
        """Each class's mean of each numeric feature observed in it, over the reservoir's rows."""
        with self._lock:
            names = self.features
            return self._key_by_label(
                [
                    {name: mean for name, mean in zip(names, means, strict=True) if mean == mean}
                    for means in compute_class_means(self._ensemble).tolist()
                ]
            )

    @property
    def gap_shares(self) -> dict[FeatureName, float]:
        """For each feature, the fraction of the learned rows in which it was missing."""
        with self._lock:
            row_count = max(self._ensemble.sequence.row_count[0], 1)
            observed_fractions = self._ensemble.presence[feature_presence.SEEN] / row_count
            missing_fractions = np.maximum(1 - observed_fractions, 0).tolist()
            return dict(zip(self.features, missing_fractions, strict=True))

    def learn_one(self, x: CategoricalSample, y: Label, w: float = 1.0) -> None:
        """Learn one sample. If it is rejected, the model is unchanged.

        Parameters
        ----------
        x
            Numbers, booleans and categories by feature name. It may have new features.
        y
            The label: any hashable value that is not None or NaN. It may be a new class.
        w
            The sample weight. 0 skips the sample, and an integer up to 4 equals that many repeats.

        Raises
        ------
        ValueError
            If a value, the label or the weight is invalid, `fixed_priors` lacks the label, or the
            model would exceed a size limit.
        TypeError
            If `x` is not a mapping or `y` is not hashable.
        """
        with self._lock:
            self._weight_buffer[0] = w = check_weight(w)
            try:
                self._class_buffer[0] = self._class_indices[y]
                is_packed = w > 0 and self._feature_index.pack_sample(x)
            except KeyError, TypeError:
                is_packed = False
            if not (is_packed and process_batch(self._handle, self._learn_handle)):
                matrix, categorical_names = self._feature_index.read_one(x, keep_new=True)
                if w > 0:
                    self._learn_and_resize(matrix, categorical_names, (y,), np.array([w]))

    @learn_in_blocks
    def learn_many(
        self, X: SampleBatch[CategoricalSample], y: LabelBatch, w: WeightBatch = None
    ) -> None:
        """Learn a batch in order, with the same result as `learn_one` on each row.

        If any row is rejected, the model is unchanged.

        Parameters
        ----------
        X
            A list of samples, a data frame, a 2-D array or a sparse matrix.
        y
            One label for each row.
        w
            One weight for all rows, or one for each. None gives each row a weight of 1.

        Raises
        ------
        ValueError
            If the lengths of `X`, `y` and `w` differ, or as in `learn_one`.
        TypeError
            If a sample is not a mapping or a label is not hashable.
        """
        with self._lock:
            matrix, categorical_names = self._feature_index.read_many(X, keep_new=True)
            labels = batches.read_labels(y, len(matrix.values))
            weights = batches.read_weights(w, len(matrix.values))
            if isinstance(X, list):
                check_size_unchanged("X", X, len(matrix.values))
            if not weights.all():
                nonzero_rows = np.flatnonzero(weights)
                matrix = matrix.select_rows(nonzero_rows)
                labels, weights = [labels[i] for i in nonzero_rows], weights[nonzero_rows]
            if labels:
                self._learn_and_resize(matrix, categorical_names, labels, weights)

    def predict_proba_one(self, x: CategoricalSample, **kwargs: Any) -> dict[Label, float]:
        """Predict the class probabilities of one sample.

        Parameters
        ----------
        x
            Numbers, booleans and categories by feature name. Unknown features are ignored.
        **kwargs
            Ignored. They are part of river's interface.

        Returns
        -------
        dict
            Probabilities by sorted label. It is empty if nothing has been learned.

        Raises
        ------
        ValueError
            If a numeric feature's value is not a number, or its magnitude exceeds 10⁷⁵.
        TypeError
            If `x` is not a mapping.
        """
        with self._lock:
            if self._class_indices and self._feature_index.pack_sample(x):
                process_batch(self._handle, self._predict_handle)
                return build_probability_dict(self._sorted_labels, self._probability_buffer)
            probabilities = self._predict_rows(self._encode_sample(x))
            return build_probability_dict(self._sorted_labels, probabilities)

    def novelty_one(self, x: CategoricalSample) -> float:
        """Score how anomalous one sample is relative to every known class.

        Parameters
        ----------
        x
            A sample, as for `predict_proba_one`.

        Returns
        -------
        float
            One minus a conformal p-value, in [0, 1): the fraction of the last 1,000 learned rows
            whose nonconformity score was lower. On a stationary stream, about 1% of samples score
            above 0.99.

        Raises
        ------
        ValueError, TypeError
            If `x` is invalid, as in `predict_proba_one`.
        """
        with self._lock:
            return float(self._predict_rows(self._encode_sample(x), with_novelty=True)[0, -1])

    def novelty_many(self, X: SampleBatch[CategoricalSample]) -> FloatArray:
        """Score the novelty of each row of a batch.

        Parameters
        ----------
        X
            A list of samples, a data frame, a 2-D array or a sparse matrix.

        Returns
        -------
        numpy.ndarray
            `novelty_one` of each row, with shape (rows,).

        Raises
        ------
        ValueError, TypeError
            If `X` is invalid, as in `assess_many`.
        """
        _, novelties = self.assess_many(X)
        return novelties

    def assess_many(self, X: SampleBatch[CategoricalSample]) -> tuple[FloatArray, FloatArray]:
        """Compute the class probabilities and the novelty of each row in one pass.

        Parameters
        ----------
        X
            A list of samples, a data frame, a 2-D array or a sparse matrix.

        Returns
        -------
        probabilities : numpy.ndarray
            Shape (rows, classes), with columns in the order of `classes`.
        novelties : numpy.ndarray
            Shape (rows,). See `novelty_one`.

        Raises
        ------
        ValueError
            If a value is invalid, or the columns of `X` do not match the model's features.
        TypeError
            If a sample is not a mapping.
        """
        with self._lock:
            self._check_columns(X)
            rows = self._feature_index.read_many(X).matrix.values
            output = self._predict_rows(rows, with_novelty=True)
        return output[:, :-1], output[:, -1]

    def telling_features(self, n: int = 10) -> dict[Label, list[tuple[FeatureName, float]]]:
        """Return the numeric features that most distinguish each class.

        Parameters
        ----------
        n
            The maximum number of features for each class.

        Returns
        -------
        dict
            For each label, (feature, score) pairs by decreasing magnitude. A score is the class
            mean minus the overall mean, in overall standard deviations.
        """
        with self._lock:
            z_scores = compute_standardized_means(self._ensemble)
            return self._key_by_label([get_top_features(self.features, row, n) for row in z_scores])

    def _key_by_label[T](self, values: Sequence[T]) -> dict[Label, T]:
        """Convert `values` by class index to a dict by sorted label."""
        return {label: values[self._class_indices[label]] for label in self._sorted_labels}

    def _encode_sample(self, x: CategoricalSample) -> FloatArray:
        """Return `x` as a matrix of one row, without its unknown features."""
        return self._feature_index.read_one(x).matrix.values

    def _predict_proba_rows(self, X: SampleBatch[CategoricalSample]) -> FloatArray:
        return self._predict_rows(self._feature_index.read_many(X).matrix.values)

    def _predict_rows(self, rows: FloatArray, with_novelty: bool = False) -> FloatArray:
        """Return a column of probabilities for each of `classes`, then optionally the novelty."""
        out = np.zeros((len(rows), len(self._class_indices) + with_novelty))
        if self._class_indices:
            batch = self._predict_batch._replace(rows=rows, out=out)
            process_batch(self._handle, make_struct_handle(batch))
        return out

    def _iter_contributions(
        self, x: CategoricalSample, label: Label, against: Label
    ) -> Iterable[tuple[FeatureName, float]]:
        class_pair = [self._class_indices[label], self._class_indices[against]]
        row = self._encode_sample(x)[0]
        path = build_attribution_path(self._ensemble, self.features, row, class_pair)
        columns = self._predict_batch.class_indices[class_pair]
        probabilities = self._predict_rows(path.rows)[:, columns]
        log_probabilities = np.log(np.maximum(probabilities, np.finfo(float).tiny))
        log_odds = log_probabilities[:, 0] - log_probabilities[:, 1]
        return zip(path.keys, np.diff(log_odds, prepend=0.0).tolist(), strict=True)

    @defer_sigint
    def _learn_and_resize(
        self,
        matrix: FeatureMatrix,
        categorical_names: set[FeatureName],
        labels: Sequence[Label],
        weights: FloatArray,
    ) -> None:
        """Learn `matrix`, resizing the ensemble at each row that changes its classes or features.

        Resizing at that exact row makes the result independent of the batch boundaries.
        """
        new_labels = find_new_labels(labels, self._class_indices)
        compute_prior_weights(self._fixed_priors, new_labels)  # rejects a class without a prior
        class_indices = {label: k for k, label in enumerate([*self._class_indices, *new_labels])}
        row_classes = np.array([class_indices[label] for label in labels], np.int64)
        columns = {name: j for j, name in enumerate(self._feature_index.names + matrix.new_names)}
        _check_model_size(len(class_indices), len(columns), len(categorical_names & columns.keys()))

        ensemble, handle, names, start = self._ensemble, self._handle, self.features, 0
        new_names_by_row = matrix.group_new_features() if matrix.new_names else {}
        new_class_rows = [int(np.argmax(row_classes == class_indices[y])) for y in new_labels]
        while start < len(labels):
            if start in new_names_by_row or row_classes[start] == ensemble.class_count:
                names += sort_keys(new_names_by_row.pop(start, ()))
                class_count = max(ensemble.class_count, row_classes[start] + 1)
                is_categorical = build_categorical_mask(names, categorical_names)
                ensemble = ensemble.reserve_capacity(class_count, is_categorical)
                handle = create_handle(ensemble)
                refresh_derived_state(ensemble, handle)
            stop = min(i for i in (*new_names_by_row, *new_class_rows, len(labels)) if i > start)
            rows = matrix.values[start:stop]
            if names != list(columns):
                rows = rows.take([columns[name] for name in names], axis=1)
            learned_count = _learn_with_refits(
                ensemble, handle, rows, row_classes[start:stop], weights[start:stop]
            )
            start += learned_count
            if start < stop:
                retained_features = feature_presence.get_retained_features(
                    ensemble.presence, rows[learned_count], True
                )
                names = [names[j] for j in retained_features]
                ensemble = ensemble.select_features(retained_features)
                handle = create_handle(ensemble)
                rebuild_from_reservoir(ensemble, handle)
                new_names_by_row = _group_new_features(names, list(columns), matrix.values, start)
        if ensemble is not self._ensemble:
            self._set_ensemble(list(class_indices), names, ensemble, handle)

    def _set_ensemble(
        self,
        labels: list[Label],
        feature_names: list[FeatureName],
        ensemble: EnsembleState,
        handle: EnsembleHandle,
    ) -> None:
        """Replace the learned state. `labels` and `feature_names` are in its index order."""
        self._class_indices = {label: k for k, label in enumerate(labels)}
        self._sorted_labels = tuple(sort_keys(labels))
        self._ensemble, self._handle = ensemble, handle
        categorical_names = compress(feature_names, ensemble.scales.is_categorical)
        self._feature_index = MixedFeatureIndex(feature_names, categorical_names, MAX_FEATURE_COUNT)
        self._allocate_single_row_batches()

    def _allocate_single_row_batches(self) -> None:
        """Create the batches that `learn_one` and `predict_proba_one` refill on each call."""
        row = self._feature_index.row_buffer
        class_index, weight = np.zeros(1, np.int64), np.zeros(1)
        self._class_buffer, self._weight_buffer = class_index.data, cast(Any, weight.data)
        self._learn_handle = make_struct_handle(KernelBatch.for_learning(row, class_index, weight))

        priors = compute_prior_weights(self._fixed_priors, self._class_indices)
        self._probability_buffer = np.zeros((1, len(self._class_indices)))
        self._predict_batch = KernelBatch.for_prediction(
            rows=row,
            class_columns=np.argsort([self._class_indices[y] for y in self._sorted_labels]),
            out=self._probability_buffer,
            fixed_priors=None if priors is None else priors / priors.max(initial=0),
            label_delay=DEFAULT_LABEL_DELAY if self._label_delay is None else self._label_delay,
        )
        self._predict_handle = make_struct_handle(self._predict_batch)

    def _get_feature_names(self) -> Collection[FeatureName]:
        return self._feature_index.indices

    def _get_state(self) -> ModelState:
        names = {
            "labels": list(self._class_indices),
            "features": self.features,
            "categories": self.categories,
        }
        return ModelState(statistics=names | encode_ensemble(self._ensemble), cache={})

    def _restore_state(self, statistics: StateDict, cache: StateDict | None) -> None:
        labels = list(dict.fromkeys(statistics["labels"]))
        feature_names = list(dict.fromkeys(statistics["features"]))
        is_categorical = build_categorical_mask(feature_names, set(statistics["categories"]))
        _check_model_size(len(labels), len(feature_names), int(is_categorical.sum()))
        ensemble = restore_ensemble(len(labels), is_categorical, statistics)
        self._set_ensemble(labels, feature_names, ensemble, create_handle(ensemble))


def _learn_with_refits(
    ensemble: EnsembleState,
    handle: EnsembleHandle,
    rows: FloatArray,
    class_indices: IntArray,
    weights: FloatArray,
) -> int:
    """Learn `rows`, refitting when due, and return the number learned.

    Learning stops before a row that requires the removal of stale features.
    """
    start = 0
    while True:
        batch = KernelBatch.for_learning(rows[start:], class_indices[start:], weights[start:])
        start += process_batch(handle, make_struct_handle(batch))
        if start == len(rows) or ensemble.reservoir.clock[0] < ensemble.schedule.next_refit_time[0]:
            return start
        refit_ensemble(ensemble, handle)


def _group_new_features(
    known_names: list[FeatureName], column_names: list[FeatureName], values: FloatArray, start: int
) -> dict[int, list[FeatureName]]:
    """Group the columns not in `known_names` by the first row from `start` that observes them."""
    remaining_rows = batches.Table(column_names, values[start:])
    matrix = FeatureIndex(known_names, MAX_FEATURE_COUNT).read_many(remaining_rows, keep_new=True)
    return {start + i: names for i, names in matrix.group_new_features().items()}


def _validate_label_delay(label_delay: object) -> float | None:
    return None if label_delay is None else check_positive("label_delay", label_delay, or_zero=True)


def _check_model_size(class_count: int, feature_count: int, categorical_count: int) -> None:
    if feature_count > MAX_FEATURE_COUNT:
        raise ValueError(
            f"AdaptiveGDA allows at most {MAX_FEATURE_COUNT:,} features; got {feature_count:,}"
        )
    size = (class_count + 1) * (feature_count**2 + CATEGORICAL_BIN_COUNT * categorical_count)
    if size > MAX_MODEL_SIZE:
        raise ValueError(
            f"AdaptiveGDA requires (classes + 1) × (features² + {CATEGORICAL_BIN_COUNT} × "
            f"categorical features) ≤ {MAX_MODEL_SIZE:,}; got {size:,} for {class_count:,} classes "
            f"and {feature_count:,} features, {categorical_count:,} of them categorical; "
            "is the label an id or a measurement?"
        )
