"""The interface between an exact estimator and its sufficient statistic."""

import enum
from collections.abc import Callable, Collection
from typing import Any, Protocol, Self

from ..jit import FloatArray, IntArray, PyObject, Signed, cpython_api, kernel
from ..persistence.state import ModelState, StateDict
from .class_weights import ClassWeights
from .dict_kernels import get_key_index
from .validation import MAX_WEIGHT, FeatureName, Label

#: The class index of each label, then the unvalidated `x`, `y` and `w` of `learn_one`. It is an
#: anonymous tuple because one is created for every sample, and a `NamedTuple` is slow to create.
type LearnArguments = tuple[dict[Label, int], Any, Label, Any]
_CLASS_INDICES_INDEX = Signed(0)
SAMPLE_INDEX = Signed(1)
_LABEL_INDEX = Signed(2)
_WEIGHT_INDEX = Signed(3)


class UnlearnPrecision(enum.Enum):
    """How a statistic compares, after unlearning, with a fit on the remaining samples."""

    EXACT = enum.auto()
    APPROXIMATE = enum.auto()  # missing values have made the correlations approximate
    PRECISION_LOST = enum.auto()  # cancellation has lost significant digits


class UnlearnError(ValueError):
    """A sample cannot be removed from a model."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"cannot unlearn this sample: {reason}")


class Statistic[BatchT](Protocol):
    """Sums over samples, by class index. A `BatchT` holds validated samples in arrays."""

    class_weights: ClassWeights

    @property
    def names(self) -> Collection[FeatureName]:
        """The known features or tokens."""

    def read_one(self, x: Any, learning: bool) -> BatchT:
        """Validate a sample without changing the statistic. Only `learning` needs new names."""

    def read_many(self, X: Any, learning: bool) -> BatchT:
        """Validate a batch of samples, as `read_one` does."""

    def count_samples(self, batch: BatchT) -> int:
        """Return the number of samples in `batch`."""

    def select_rows(self, batch: BatchT, rows: IntArray, /) -> BatchT:
        """Return the samples of `batch` at the indices `rows`."""

    def convert_to_dicts(self, batch: BatchT) -> list[dict[FeatureName, Any]]:
        """Return the samples of `batch` in the form that `read_one` accepts."""

    def check_capacity(self, class_count: int, batch: BatchT | None = None, /) -> None:
        """Raise `ValueError` if `class_count` classes and `batch` would exceed a size limit."""

    def reindex_classes(self, source_indices: IntArray, /) -> None:
        """Make class k the former class `source_indices[k]`, or an empty class if that is −1."""

    def learn_batch(self, batch: BatchT, class_indices: IntArray, weights: FloatArray, /) -> None:
        """Add samples with positive `weights`. A SIGINT must not leave a sample partly added."""

    @property
    def learn_fast_path(self) -> Callable[[LearnArguments], int]:
        """A function that validates and learns one sample, mostly in kernels.

        It returns 0 and changes nothing if the arguments need validation in Python, or if an array
        must grow.
        """

    def unlearn_sample(self, batch: BatchT, class_index: int, weight: float, /) -> UnlearnPrecision:
        """Subtract the one sample in `batch`, or raise `UnlearnError`."""

    def merge_from(self, other: Self) -> None:
        """Add `other`, which has the same classes and must not be used afterwards."""

    def get_state(self) -> ModelState:
        """Return the state that a model file stores."""

    def restore_state(
        self, class_count: int, statistics: StateDict, cache: StateDict | None, /
    ) -> None:
        """Replace the state by a saved one. If `cache` is None, recompute it."""


@kernel
def read_label_and_weight(
    learn_arguments: PyObject, class_indices: IntArray, weights: FloatArray
) -> bool:
    """Write one sample's class index and weight to the first element of each array.

    Return whether the label is known and the weight is valid and positive.
    """
    w = cpython_api.get_tuple_item(learn_arguments, _WEIGHT_INDEX)
    if not cpython_api.is_float_or_int(w):
        return False
    class_indices[0] = get_key_index(
        cpython_api.get_tuple_item(learn_arguments, _LABEL_INDEX),
        cpython_api.get_tuple_item(learn_arguments, _CLASS_INDICES_INDEX),
    )
    is_number, weights[0] = cpython_api.read_float(w)
    return bool(is_number and class_indices[0] >= 0 and 0 < weights[0] <= MAX_WEIGHT)
