"""Any streamgen estimator as a scikit-learn classifier. This module needs the `sklearn` extra."""

from typing import Any, Self

import numpy as np

from .core import batches
from .core.estimator import Estimator
from .core.types import LabelBatch, SampleBatch, WeightBatch
from .core.validation import Label
from .jit import FloatArray

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import Tags
    from sklearn.utils.multiclass import check_classification_targets, unique_labels
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        "streamgen.sklearn needs scikit-learn: "
        "in streamgen's source directory, run pip install '.[sklearn]'"
    ) from error

_NESTED_PREFIX = "model__"


class Classifier[SampleT = Any](ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A streamgen estimator for scikit-learn's pipelines, searches and cross-validation.

    The model's parameters and thresholds are nested parameters, such as `model__ridge` and
    `model__thresholds`. Those of the model inside a `Window` are like `model__model__ridge`.

    Parameters
    ----------
    model
        The prototype of the model to fit. It is never changed, and what it has learned is not used.

    Attributes
    ----------
    model_
        The fitted streamgen model, which can explain its predictions and be saved.
    classes_
        The sorted labels, in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from streamgen import GDA
    >>> classifier = Classifier(GDA()).fit([[0], [1], [10], [11]], ["cold", "cold", "warm", "warm"])
    >>> classifier.predict([[2], [20]]).tolist()
    ['cold', 'warm']
    """

    model_: Estimator[SampleT]
    classes_: np.ndarray

    def __init__(self, model: Estimator[SampleT]) -> None:
        self.model = model

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the classifier's parameters.

        Parameters
        ----------
        deep
            Whether to include the parameters and thresholds of `model`, as `model__NAME`.

        Returns
        -------
        The values by name.
        """
        params: dict[str, Any] = super().get_params(deep=False)
        return params | _get_nested_params(self.model) if deep else params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A nested parameter is set on a clone of `model`, which replaces it.

        Parameters
        ----------
        **params
            New values, by the names that `get_params` returns.

        Returns
        -------
        This classifier.

        Raises
        ------
        ValueError, TypeError
            If a name is unknown, or a value is invalid.
        """
        model = params.get("model", self.model)
        valid_names = {"model", *_get_nested_params(model)}
        for name in params.keys() - valid_names:
            raise ValueError(
                f"unknown parameter {name!r}; the parameters are {', '.join(sorted(valid_names))}"
            )
        self.model = _apply_nested_params(model, params)
        return self

    def fit(
        self, X: SampleBatch[SampleT], y: LabelBatch, sample_weight: WeightBatch = None
    ) -> Self:
        """Learn the rows of `X` in order, starting from an empty model.

        Parameters
        ----------
        X
            Anything that the model's `learn_many` accepts.
        y
            One label for each row.
        sample_weight
            One weight for each row, or one for all rows. None gives each row a weight of 1.

        Returns
        -------
        This classifier.

        Raises
        ------
        ValueError, TypeError
            If `model`, a row, a label or a weight is invalid, or no weight is above 0.
        """
        for name in ("model_", "classes_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        return self.partial_fit(X, y, sample_weight=sample_weight)

    def partial_fit(
        self,
        X: SampleBatch[SampleT],
        y: LabelBatch,
        classes: LabelBatch | None = None,
        sample_weight: WeightBatch = None,
    ) -> Self:
        """Learn more rows, in order. Any call may introduce new labels.

        Parameters
        ----------
        X
            Anything that the model's `learn_many` accepts.
        y
            One label for each row.
        classes
            Labels to add to `classes_` before they are learned.
        sample_weight
            One weight for each row, or one for all rows. None gives each row a weight of 1.

        Returns
        -------
        This classifier.

        Raises
        ------
        ValueError, TypeError
            If `model`, a row, a label or a weight is invalid, or the first call has no weight
            above 0. No row is learned.
        """
        if not isinstance(self.model, Estimator):
            raise TypeError(f"model must be a streamgen estimator, not {type(self.model).__name__}")
        is_first_call = not self.__sklearn_is_fitted__()
        model = self.model.clone() if is_first_call else self.model_
        X, labels = self._validate_samples(X, reset=is_first_call), column_or_1d(y, warn=True)
        check_classification_targets(labels)
        known_classes = model.classes if is_first_call else self.classes_
        label_groups: list[Any] = [labels, () if classes is None else classes, known_classes]
        all_classes = unique_labels(*filter(len, label_groups))
        if is_first_call and not batches.read_weights(sample_weight, len(labels)).any():
            raise ValueError("sample_weight must have at least one weight above zero")
        model.learn_many(X, labels, sample_weight)
        self.model_, self.classes_ = model, all_classes
        return self

    def predict_proba(self, X: SampleBatch[SampleT]) -> FloatArray:
        """Predict the probability of each class.

        Parameters
        ----------
        X
            Anything that the model's `predict_proba_many` accepts.

        Returns
        -------
        A row for each sample and a column for each of `classes_`. The column of a class that has
        not been learned is 0.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If neither `fit` nor `partial_fit` has been called.
        ValueError, TypeError
            If `X` is invalid.
        """
        check_is_fitted(self)
        samples = self._validate_samples(X, reset=False)
        model_probabilities = np.asarray(self.model_.predict_proba_many(samples))
        probabilities = np.zeros((len(model_probabilities), len(self.classes_)))
        probabilities[:, self._get_class_indices(self.model_.classes)] = model_probabilities
        return probabilities

    def predict(self, X: SampleBatch[SampleT]) -> np.ndarray:
        """Predict labels, with the model's thresholds.

        Parameters
        ----------
        X
            Anything that the model's `predict_many` accepts.

        Returns
        -------
        One of `classes_` for each row.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If neither `fit` nor `partial_fit` has been called.
        ValueError, TypeError
            If `X` is invalid.
        """
        check_is_fitted(self)
        labels = self.model_.predict_many(self._validate_samples(X, reset=False))
        return self.classes_[self._get_class_indices(batches.convert_to_list(labels))]

    def _get_class_indices(self, labels: list[Label]) -> list[int]:
        class_indices = {label: index for index, label in enumerate(self.classes_.tolist())}
        return [class_indices[label] for label in labels]

    def _validate_samples(self, X: Any, reset: bool) -> Any:
        """Validate a table as scikit-learn does. A frame keeps its column names and dtypes."""
        input_type = self.model.input_type
        if input_type == "messages":
            return X
        if isinstance(X, np.ndarray) and X.ndim == 1 and batches.is_dict_list(X[:1].tolist()):
            X = X.tolist()
        if batches.is_dict_list(X):
            return X
        if hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        # numpy would convert the numbers to strings in a list that also has strings.
        categorical_dtype = object if isinstance(X, list | tuple) else None
        return validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype="numeric" if input_type in ("numbers", "counts") else categorical_dtype,
            ensure_all_finite=False,
            ensure_non_negative=input_type == "counts",
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags, input_type = super().__sklearn_tags__(), getattr(self.model, "input_type", None)
        input_tags, accepts_tables = tags.input_tags, input_type != "messages"
        input_tags.two_d_array = input_tags.sparse = input_tags.allow_nan = accepts_tables
        input_tags.string = input_type in ("mixed", "categories", "messages")
        input_tags.categorical = input_type == "categories"
        input_tags.positive_only = input_type == "counts"
        tags.classifier_tags.multi_class = accepts_tables
        # scikit-learn's checks score a classifier on continuous data.
        tags.classifier_tags.poor_score = input_type in ("counts", "categories")
        return tags


def _get_nested_params(model: object) -> dict[str, Any]:
    """Return the parameters and thresholds of `model`, recursively, with `model__` prefixes."""
    if not isinstance(model, Estimator):
        return {}
    params = {name: getattr(model, name) for name in (*model.parameters, "thresholds")}
    params |= _get_nested_params(params.get("model"))
    return {
        _NESTED_PREFIX + name: dict(value) if isinstance(value, dict) else value
        for name, value in params.items()
    }


def _apply_nested_params(model: Any, params: dict[str, Any]) -> Any:
    """Return a clone of `model` with the `model__` entries of `params`, or `model` if none."""
    nested_params = {
        name.removeprefix(_NESTED_PREFIX): value
        for name, value in params.items()
        if name.startswith(_NESTED_PREFIX)
    }
    direct_params = {
        name: value for name, value in nested_params.items() if not name.startswith(_NESTED_PREFIX)
    }
    if len(direct_params) < len(nested_params):
        wrapped_model = direct_params.get("model", model.model)
        direct_params["model"] = _apply_nested_params(wrapped_model, nested_params)
    return model.clone(direct_params) if direct_params else model
