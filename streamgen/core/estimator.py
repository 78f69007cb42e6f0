"""The base class of every streamgen classifier."""

import abc
import contextlib
import copy
import functools
import inspect
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, ClassVar, Literal, Self, cast, overload

import numpy as np
from river import base

from ..jit import FloatArray
from ..persistence import model_file
from ..persistence.state import ModelState, StateDict, compute_cache_key, copy_state
from . import batches
from .explanation import Explanation
from .interrupts import defer_sigint
from .locks import create_lock
from .thresholds import Thresholds, compute_decision_scores, validate_thresholds
from .types import Capability, LabelBatch, SampleBatch, Shaped, WeightBatch
from .validation import FeatureName, FrozenDict, Label, format_value

type InputType = Literal["numbers", "mixed", "counts", "categories", "messages"]

# For these input types a zero is an ordinary value, so sparse input must be made dense.
_DENSE_INPUT_TYPES = ("numbers", "mixed", "categories")


class _ImmutableParameter(property):
    """A constructor parameter that can be set only once, because the statistics depend on it."""

    def __init__(self, name: str) -> None:
        attribute_name = f"_parameter_{name}"

        def set_once(model: object, value: object) -> None:
            if hasattr(model, attribute_name):
                raise AttributeError(_format_immutable_message(name))
            setattr(model, attribute_name, value)

        super().__init__(attrgetter(attribute_name), set_once)


def _format_immutable_message(name: str) -> str:
    return (
        f"{name} cannot be changed after a model is created; "
        f"model.clone({{{name!r}: ...}}) creates an empty model with the new value"
    )


class Estimator[SampleT = Any](base.Classifier):
    """A river classifier that also takes batches, explains its predictions and can be saved.

    `SampleT` is the type of a sample `x`. A method that reads samples raises `RuntimeError` if a
    sample or a list of samples is resized while it is being read.

    A subclass follows these rules:

    - It stores each constructor argument under the parameter's name. The attribute is immutable
      unless it is a property whose setter validates the value; `mutate` accepts those.
    - It holds `_lock` while it reads or changes its statistics.
    - It validates a whole update before it applies any of it, and decorates an update of more than
      one step with `defer_sigint`.

    Attributes
    ----------
    kind
        The estimator's key in `streamgen.KINDS`.
    input_type
        What a sample holds: "numbers", "mixed" (numbers and categories), "counts", "categories"
        or "messages".
    capabilities
        The optional parts of the interface that the estimator implements: "unlearn", "merge",
        "users" and "novelty".
    metadata
        Data of built-in types that is saved with the model, such as a worker's offsets.
    """

    kind: ClassVar[str]
    input_type: InputType
    capabilities: ClassVar[frozenset[Capability]] = frozenset()
    _thresholds: Thresholds = FrozenDict()

    def __init_subclass__(cls) -> None:
        """Make each constructor parameter immutable, unless the class defines it as a property."""
        super().__init_subclass__()
        for name in list(inspect.signature(cls.__init__).parameters)[1:]:
            if not hasattr(cls, name):
                setattr(cls, name, _ImmutableParameter(name))

    def __init__(self) -> None:
        self._lock = create_lock()
        self.metadata: dict[str, Any] = {}

    @property
    @abc.abstractmethod
    def class_counts(self) -> dict[Label, float]:
        """The weight that each class has learned and not unlearned, without decay, by label."""

    @property
    def classes(self) -> list[Label]:
        """The labels that the model can predict, sorted."""
        return list(self.class_counts)

    @property
    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments by name. A nested model is a (class, parameters) pair."""
        return self._get_params()

    @property
    def mutable_parameters(self) -> set[str]:
        """The names that `mutate` accepts."""
        return self._mutable_attributes

    @property
    def lock(self) -> contextlib.AbstractContextManager[object]:
        """The model's reentrant lock. While a thread holds it, no other can change the model.

        A `fork` in another thread waits until it is released.
        """
        return self._lock

    @property
    def thresholds(self) -> Thresholds:
        """Decision thresholds by label: the least probability at which a class is predicted.

        They can be set at any time, even for a class that has not been learned, and they change no
        probability. Each must be above 0 and at most 1. `core.thresholds` has the decision rule.
        """
        return self._thresholds

    @thresholds.setter
    def thresholds(self, value: Thresholds | None) -> None:
        self._set_thresholds(validate_thresholds(value))

    @abc.abstractmethod
    def learn_one(self, x: SampleT, y: Label, w: float = 1.0) -> None:  # type: ignore[override]
        """Learn one sample.

        Parameters
        ----------
        x
            The sample.
        y
            Its label.
        w
            Its weight: learning with `w=2` equals learning twice. With 0, `x` is only validated.

        Raises
        ------
        ValueError, TypeError
            If `x`, `y` or `w` is invalid, or a limit would be exceeded. The model is unchanged.
        """

    @abc.abstractmethod
    def learn_many(self, X: SampleBatch[SampleT], y: LabelBatch, w: WeightBatch = None) -> None:
        """Learn a batch of samples in order, atomically.

        Parameters
        ----------
        X
            A list of samples, a pandas or polars frame, a 2-D array or a sparse matrix.
        y
            One label for each row.
        w
            One weight for each row, or one for all rows. None gives each row a weight of 1.

        Raises
        ------
        ValueError, TypeError
            If any row, label or weight is invalid, or a limit would be exceeded. No row is learned.
        """

    @abc.abstractmethod
    def predict_proba_one(self, x: SampleT, **kwargs: Any) -> dict[Label, float]:  # type: ignore[override]
        """Predict the probability of each class for one sample.

        Parameters
        ----------
        x
            The sample.
        **kwargs
            Accepted for compatibility with river. An estimator ignores those it does not define.

        Returns
        -------
        The probabilities by label, or `{}` if the model has no class.

        Raises
        ------
        ValueError, TypeError
            If `x` is invalid.
        """

    def predict_one(self, x: SampleT, **kwargs: Any) -> Label:  # type: ignore[override]
        """Predict the label of one sample.

        Parameters
        ----------
        x
            The sample.
        **kwargs
            Passed to `predict_proba_one`.

        Returns
        -------
        The label that `choose` selects, or None if the model has no class.

        Raises
        ------
        ValueError, TypeError
            If `x` is invalid.
        """
        return self.choose(self.predict_proba_one(x, **kwargs))

    def choose(self, probabilities: Mapping[Label, float]) -> Label:
        """Apply the decision rule of `predict_one` to probabilities.

        Parameters
        ----------
        probabilities
            Probabilities by label, as `predict_proba_one` returns them.

        Returns
        -------
        The most probable label, unless `thresholds` select another. None for an empty mapping.
        """
        if not probabilities:
            return None
        if not self._thresholds:
            return max(probabilities, key=probabilities.__getitem__)
        labels, row = list(probabilities), np.array(list(probabilities.values()), np.float64)
        return labels[compute_decision_scores(row, labels, self._thresholds).argmax()]

    @overload
    def predict_proba_many(
        self, X: Sequence[SampleT | Sequence[object]] | np.ndarray
    ) -> FloatArray: ...

    @overload
    def predict_proba_many(self, X: Shaped) -> Any: ...

    def predict_proba_many(self, X: SampleBatch[SampleT]) -> Any:
        """Predict the probability of each class for a batch.

        Parameters
        ----------
        X
            A list of samples, a pandas or polars frame, a 2-D array or a sparse matrix.

        Returns
        -------
        A row for each sample and a column for each of `classes`. If `X` is a frame, the result is
        a frame of the same library with the same index; otherwise it is an array.

        Raises
        ------
        ValueError, TypeError
            If a row is invalid, or if `X` is a table that has none of the model's features.
        """
        with self._lock:
            return batches.format_probabilities(X, self._predict_in_blocks(X), self.classes)

    @overload
    def predict_many(self, X: Sequence[SampleT | Sequence[object]] | np.ndarray) -> np.ndarray: ...

    @overload
    def predict_many(self, X: Shaped) -> Any: ...

    def predict_many(self, X: SampleBatch[SampleT]) -> Any:
        """Predict the labels of a batch.

        Parameters
        ----------
        X
            A list of samples, a pandas or polars frame, a 2-D array or a sparse matrix.

        Returns
        -------
        The result of `predict_one` for each row: a series if `X` is a frame, otherwise an array.

        Raises
        ------
        ValueError, TypeError
            If a row is invalid, or if `X` is a table that has none of the model's features.
        """
        with self._lock:
            probabilities, classes = self._predict_in_blocks(X), self.classes
        scores = compute_decision_scores(probabilities, classes, self._thresholds)
        return batches.format_labels(X, scores, classes)

    def explain_one(self, x: SampleT, label: Label = None, against: Label = None) -> Explanation:
        """Split the log-odds of `label` against `against` into one contribution for each feature.

        Parameters
        ----------
        x
            The sample.
        label
            The class to explain. With two classes, the default is the later one in sorted order
            (spam, for a spam filter). With more, it is the most probable class.
        against
            The class to compare with. The default is the most probable of the other classes.

        Returns
        -------
        The contributions, largest first. They are empty if the model has fewer than two classes.

        Raises
        ------
        ValueError, TypeError
            If `x` is invalid, or if `label` or `against` is not one of `classes`.
        """
        with self._lock:
            probabilities = self.predict_proba_one(x)
            for requested_label in (label, against):
                if requested_label is not None and requested_label not in probabilities:
                    raise ValueError(
                        f"the model has not learned the class {format_value(requested_label)}"
                    )
            if len(probabilities) < 2:
                return Explanation(next(iter(probabilities), None))
            candidates = sorted(probabilities, key=probabilities.__getitem__, reverse=True)
            if len(candidates) == 2:
                candidates = self.classes[::-1]
            if label is None:
                label = next(candidate for candidate in candidates if candidate != against)
            if against is None:
                against = next(candidate for candidate in candidates if candidate != label)
            return Explanation(label, against, self._iter_contributions(x, label, against))

    def debug_one(self, x: SampleT) -> str:
        """Format the result of `explain_one` for printing, as river's estimators do.

        Parameters
        ----------
        x
            The sample.

        Returns
        -------
        A table with a line for each contribution.

        Raises
        ------
        ValueError, TypeError
            If `x` is invalid.
        """
        return str(self.explain_one(x))

    @abc.abstractmethod
    def telling_features(self, n: int = 10) -> dict[Label, list[tuple[FeatureName, float]]]:
        """Return the most discriminative features of each class.

        Parameters
        ----------
        n
            The maximum number of features for each class.

        Returns
        -------
        By label, (feature, score) pairs, strongest first. Each estimator defines its own score.
        """

    def mutate(self, new_attrs: dict[str, Any]) -> None:
        """Change several parameters atomically, and keep what the model has learned.

        Parameters
        ----------
        new_attrs
            New values by name. Each name must be in `mutable_parameters`.

        Raises
        ------
        ValueError, TypeError
            If a name is unknown or immutable, or a value is invalid. No parameter is changed.
        """
        mutable_names = self.mutable_parameters
        for name in new_attrs:
            if name not in mutable_names:
                raise ValueError(
                    _format_immutable_message(name)
                    if name in self.parameters
                    else f"{type(self).__name__} has no parameter {format_value(name)}; "
                    f"its mutable parameters are {', '.join(sorted(mutable_names))}"
                )
        with self._lock:
            self._apply_parameters(new_attrs)

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """Return a new model with the same parameters and thresholds.

        Parameters
        ----------
        new_params
            Values that replace constructor parameters or `thresholds`, by name.
        include_attributes
            Whether to copy what this model has learned. `metadata` is not copied.

        Returns
        -------
        A model that shares no state with this one. It is empty unless `include_attributes`.

        Raises
        ------
        ValueError, TypeError
            If a name in `new_params` is unknown, or a value is invalid.
        """
        params = dict(new_params or {})
        model = super().clone({name: params[name] for name in params.keys() - {"thresholds"}})
        model.thresholds = params.get("thresholds", model.thresholds or self.thresholds)
        if include_attributes:
            with self._lock:
                model._restore_state(*self._get_state())
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file atomically and durably. `streamgen.load` reads it.

        Parameters
        ----------
        path
            The file to create or replace. After an error, an existing file is unchanged.

        Raises
        ------
        ModelFileError
            If another process is writing the file.
        TypeError
            If a label, a feature name or a value in `metadata` has a type that cannot be saved.
        OSError
            If the file cannot be written, or its directory does not exist.
        """
        with model_file.ModelFileWriter(path) as writer:
            writer.write(model_file.serialize_model(self))

    def _set_thresholds(self, thresholds: Thresholds, /) -> None:
        """Store thresholds that have been validated."""
        self._thresholds = thresholds

    @defer_sigint
    def _apply_parameters(self, values: dict[str, Any], /) -> None:
        """Assign each of `values`, and roll all of them back if a setter raises."""
        with contextlib.ExitStack() as rollback:
            for name, value in values.items():
                previous_value = getattr(self, name)
                setattr(self, name, value)
                rollback.callback(setattr, self, name, previous_value)
            rollback.pop_all()

    def _get_feature_names(self) -> Collection[FeatureName]:
        """Return the known features or tokens, if the model matches a table's columns to them."""
        return ()

    def _check_columns(self, X: Any) -> None:
        batches.check_columns(X, self._get_feature_names(), are_tokens=self.input_type == "counts")

    def _predict_in_blocks(self, X: Any) -> FloatArray:
        row_count = len(X) if isinstance(X, list) else 0
        self._check_columns(X)
        blocks = batches.split_into_blocks(X) if self.input_type in _DENSE_INPUT_TYPES else None
        if blocks is None:
            probabilities = self._predict_proba_rows(X)
        else:
            probabilities = np.concatenate(
                [self._predict_proba_rows(block.samples) for block in blocks]
            )
        batches.check_row_count(X, row_count)
        return probabilities

    @abc.abstractmethod
    def _predict_proba_rows(self, X: Any) -> FloatArray:
        """Return probabilities with a row for each sample and a column for each of `classes`."""

    @abc.abstractmethod
    def _iter_contributions(
        self, x: Any, label: Label, against: Label
    ) -> Iterable[tuple[FeatureName, float]]:
        """Yield (feature, term) pairs that sum to the log-odds of two known classes."""

    @abc.abstractmethod
    def _get_state(self) -> ModelState:
        """Return everything that the model has learned."""

    @abc.abstractmethod
    def _restore_state(self, statistics: StateDict, cache: StateDict | None) -> None:
        """Replace the learned state by a copy of a saved one. Raise `ValueError` if it is invalid.

        If `cache` is None, recompute it from `statistics`.
        """

    def _get_saved_params(self) -> StateDict:
        """Return the parameters as data that a model file can hold."""
        return self._get_params()

    def _get_saved_state(self) -> StateDict:
        """Return the contents of a model file. They are views, valid while `_lock` is held."""
        params, state = self._get_saved_params(), self._get_state()
        return {
            "kind": self.kind,
            "params": params,
            "thresholds": self.thresholds,
            "metadata": self.metadata,
            "statistics": state.statistics,
            "cache": {compute_cache_key(params): state.cache},
        }

    def __getstate__(self) -> StateDict:
        with self._lock:  # copy, because another thread may learn before the caller reads it
            return {**copy_state(self._get_saved_state()), "metadata": copy.deepcopy(self.metadata)}

    def __setstate__(self, saved: StateDict) -> None:
        if hasattr(self, "_lock"):  # an initialized model takes the saved parameters too
            vars(self).clear()
        type(self).__init__(self, **saved["params"])
        cache = saved.get("cache", {}).get(compute_cache_key(self._get_saved_params()))
        self._restore_state(saved["statistics"], cache)
        self.thresholds = saved.get("thresholds")
        self.metadata = dict(saved["metadata"])

    @property
    def _mutable_attributes(self) -> set[str]:
        """river's hook: `thresholds`, and the parameters that are properties with a setter."""
        attributes = {name: getattr(type(self), name) for name in (*self.parameters, "thresholds")}
        return {
            name
            for name, attribute in attributes.items()
            if type(attribute) is property and attribute.fset is not None
        }

    @property
    def _multiclass(self) -> bool:
        return True


def learn_in_blocks[MethodT: Callable[..., None]](learn_many: MethodT) -> MethodT:
    """Decorate `learn_many` to learn large sparse input block by block, but still atomically."""

    @functools.wraps(learn_many)
    def learn_blocks(self: Estimator, X: Any, y: Any, w: Any = None) -> None:
        blocks = batches.split_into_blocks(X) if self.input_type in _DENSE_INPUT_TYPES else None
        if blocks is None:
            return learn_many(self, X, y, w)
        row_count = X.shape[0] if hasattr(X, "shape") else len(X)
        labels, weights = batches.read_labels(y, row_count), batches.read_weights(w, row_count)
        with self._lock:
            working_copy = self.clone(include_attributes=True)
            for row_slice, samples in blocks:
                learn_many(working_copy, samples, labels[row_slice], weights[row_slice])
            batches.check_row_count(X, row_count)
            defer_sigint(self._restore_state)(*working_copy._get_state())

    return cast(MethodT, learn_blocks)
