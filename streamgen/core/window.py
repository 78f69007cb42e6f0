"""A sliding window over an exact estimator."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..jit import FloatArray
from ..persistence.state import ModelState, StateDict
from . import batches
from .estimator import Estimator, learn_in_blocks
from .exact import ExactEstimator
from .interrupts import defer_sigint
from .registry import estimator_class
from .statistic import UnlearnError, UnlearnPrecision
from .thresholds import Thresholds
from .types import LabelBatch, SampleBatch, WeightBatch
from .validation import FeatureName, Label, check_positive_integer, check_weight, format_value

#: (x, y, w). Model files store these tuples as they are.
type _WeightedSample = tuple[dict[FeatureName, Any], Label, float]

# To bound rounding error, the model is refitted after this many windows of samples have been
# unlearned, or after the minimum number of samples if that is larger.
_REFIT_PERIOD_WINDOWS = 16
_MIN_REFIT_PERIOD_SAMPLES = 4096
# Unlearning with missing values makes correlations approximate. A window up to this size is then
# refitted on every step.
_MAX_ALWAYS_REFIT_SAMPLES = 64
# A larger one is refitted this many times per window, so the cost per step is independent of size.
_APPROXIMATE_REFITS_PER_WINDOW = 4
# A batch that replaces more than 1/8 of the window is followed by a refit instead of unlearning.
_BATCH_REFIT_DIVISOR = 8
# The members of the wrapped model that a window exposes. None of them changes the model.
_DELEGATED_ATTRIBUTES = {
    *("priors", "log_density_one", "sample", "features", "vocabulary", "token_counts"),
    *("means", "covariance_matrix", "logistic_form", "class_means", "gap_shares"),
}


class Window[SampleT = Any](Estimator[SampleT]):
    """A sliding window: `model` always equals a fit on the last `size` samples.

    Each new sample makes the model unlearn the oldest one. Where that would be inexact, as after an
    extreme outlier, the model is refitted from the samples, which the window stores and saves.

    The window shares the thresholds and the lock of `model`, and exposes its read-only members,
    such as `priors` and `log_density_one`.

    Parameters
    ----------
    model
        A GDA or naive Bayes model that has learned nothing and has no `half_life`.
    size
        The number of samples in the window.

    Raises
    ------
    TypeError
        If `model` is not an exact estimator.
    ValueError
        If `model` has learned a sample or has a `half_life`, or `size` is not a positive integer.

    Examples
    --------
    >>> from streamgen import GDA
    >>> window = Window(GDA(), size=2)
    >>> for t in (1e9, 1, 3):
    ...     window.learn_one({"t": t}, "a")
    >>> window.means
    {'a': array([2.])}
    """

    kind = "window"

    def __init__(self, model: ExactEstimator[Any, SampleT], size: int) -> None:
        if not isinstance(model, ExactEstimator):
            raise TypeError(
                f"a Window's model must be GDA or a naive Bayes model, not {type(model).__name__}"
            )
        if model.half_life is not None:
            raise ValueError(f"a Window's model must have half_life=None, not {model.half_life:g}")
        if model.classes:
            raise ValueError(
                "a Window's model must have learned nothing, "
                f"but it has the classes {format_value(model.classes)}"
            )
        super().__init__()
        self.model = model
        self.size = check_positive_integer("size", size)
        self.input_type = model.input_type
        self._lock = model._lock
        self._samples: deque[_WeightedSample] = deque()
        self._unlearned_since_refit = 0

    def __getattr__(self, name: str) -> Any:
        if name in _DELEGATED_ATTRIBUTES:
            return getattr(self.model, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def class_counts(self) -> dict[Label, float]:
        """The weight of each class in the window, by label."""
        return self.model.class_counts

    def learn_one(self, x: SampleT, y: Label, w: float = 1.0) -> None:  # type: ignore[override]
        w = check_weight(w)
        with self._lock:
            self._append_sample(x, y, w)

    @learn_in_blocks
    def learn_many(self, X: SampleBatch[SampleT], y: LabelBatch, w: WeightBatch = None) -> None:
        with self._lock:
            statistic = self.model._statistic
            batch = statistic.read_many(X, learning=True)
            row_count = statistic.count_samples(batch)
            labels, weights = batches.read_labels(y, row_count), batches.read_weights(w, row_count)
            rows = np.flatnonzero(weights)[-self.size :]
            samples = statistic.convert_to_dicts(statistic.select_rows(batch, rows))
            newest_samples = list(
                zip(samples, [labels[row] for row in rows], weights[rows].tolist(), strict=True)
            )
            batches.check_row_count(X, row_count)
            self._append_batch(batch, labels, weights, newest_samples)

    def predict_proba_one(self, x: SampleT, **kwargs: Any) -> dict[Label, float]:  # type: ignore[override]
        return self.model.predict_proba_one(x)

    def telling_features(self, n: int = 10) -> dict[Label, list[tuple[FeatureName, float]]]:
        return self.model.telling_features(n)

    @defer_sigint
    def _append_sample(self, x: Any, y: Label, w: float) -> None:
        # The copy comes first, because learning can run a key's `__hash__` after `x` is read.
        sample = dict(x) if isinstance(x, (dict, Mapping)) else x
        self.model.learn_one(x, y, w)
        if w > 0:
            self._samples.append((sample, y, w))
            self._evict_samples()

    @defer_sigint
    def _append_batch(
        self,
        batch: Any,
        labels: list[Label],
        weights: FloatArray,
        newest_samples: list[_WeightedSample],
    ) -> None:
        self.model._learn_nonzero_rows(batch, labels, weights)
        self._samples += newest_samples
        self._evict_samples(needs_refit=len(newest_samples) > self.size // _BATCH_REFIT_DIVISOR)

    def _evict_samples(self, needs_refit: bool = False) -> None:
        """Remove the samples that have left the window from the model, by unlearning or a refit."""
        while len(self._samples) > self.size:
            oldest_sample = self._samples.popleft()
            self._unlearned_since_refit += 1
            if not needs_refit:
                try:
                    precision = self.model._unlearn_sample(*oldest_sample)
                except UnlearnError:
                    precision = UnlearnPrecision.PRECISION_LOST
                if precision is not UnlearnPrecision.EXACT:
                    needs_refit = self._is_refit_due(precision)
        refit_period = max(_REFIT_PERIOD_WINDOWS * self.size, _MIN_REFIT_PERIOD_SAMPLES)
        if needs_refit or self._unlearned_since_refit > refit_period:
            self.model._reset_state()
            self.model.learn_many(*zip(*self._samples, strict=True))
            self._unlearned_since_refit = 0

    def _is_refit_due(self, precision: UnlearnPrecision) -> bool:
        """Return whether to refit after a sample was unlearned with an inexact `precision`."""
        return (
            precision is UnlearnPrecision.PRECISION_LOST
            or self.size <= _MAX_ALWAYS_REFIT_SAMPLES
            or self._unlearned_since_refit * _APPROXIMATE_REFITS_PER_WINDOW >= self.size
        )

    @property
    def _thresholds(self) -> Thresholds:  # type: ignore[override]
        return self.model.thresholds

    def _set_thresholds(self, thresholds: Thresholds) -> None:
        self.model.thresholds = thresholds

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"model", *super()._mutable_attributes}

    def _apply_parameters(self, values: dict[str, Any]) -> None:
        """As in river, the parameters of the wrapped model are a dict under the key "model"."""
        window_values = dict(values)
        if not isinstance(model_values := window_values.pop("model", {}), dict):
            raise ValueError(
                "a Window's model cannot be replaced: pass a dict of its new parameters, "
                f"not {format_value(model_values)}"
            )
        self.model.mutate(model_values | window_values)

    def _predict_proba_rows(self, X: Any) -> FloatArray:
        return self.model._predict_proba_rows(X)

    def _iter_contributions(
        self, x: Any, label: Label, against: Label
    ) -> Iterable[tuple[FeatureName, float]]:
        return self.model._iter_contributions(x, label, against)

    def _get_feature_names(self) -> Collection[FeatureName]:
        return self.model._get_feature_names()

    def _get_state(self) -> ModelState:
        model_state = self.model._get_state()
        statistics = {
            "model": model_state.statistics,
            "samples": list(self._samples),
            "unlearned": self._unlearned_since_refit,
        }
        return ModelState(statistics, model_state.cache)

    def _restore_state(self, statistics: StateDict, cache: StateDict | None) -> None:
        self.model._restore_state(statistics["model"], cache)
        self._samples = deque((dict(x), y, w) for x, y, w in statistics["samples"])
        self._unlearned_since_refit = int(statistics["unlearned"])

    def _get_saved_params(self) -> StateDict:
        return {"model": (self.model.kind, self.model.parameters), "size": self.size}

    def __setstate__(self, saved: StateDict) -> None:
        kind, params = saved["params"]["model"]
        model = estimator_class(kind)(**params)
        super().__setstate__({**saved, "params": {**saved["params"], "model": model}})

    def _more_tags(self) -> set[str]:
        return self.model._tags

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"model": estimator_class("gda")(), "size": 50}
