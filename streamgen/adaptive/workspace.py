"""The arguments of `kernel.process_batch`: an ensemble with its buffers, and a batch of rows."""

import math
from typing import NamedTuple, Self

import numpy as np

from ..jit import FloatArray, IntArray, make_struct_handle
from .ensemble import GATE_INPUTS, SEQUENTIAL_INPUTS, EnsembleState
from .forest import MAX_LEAF_SIZE, TREE_COUNT, TreeWorkspace
from .neighbors import NeighborSearch

_EMPTY_VECTOR = np.empty(0)
_EMPTY_MATRIX = np.empty((0, 0))


class ScoreCache(NamedTuple):
    """The results for the last row scored. Learning that row next reuses them."""

    row: FloatArray  # [feature]: the cache key; filled with infinity to invalidate the cache
    scores: FloatArray  # [base estimator, class]
    sequential_probabilities: FloatArray  # [class]: if the row follows the last one learned
    delayed_probabilities: FloatArray  # [class]: if the row is from any other time
    gate_probabilities: FloatArray  # [2]: that the row is from any other time, or follows directly
    neighbor_distance: FloatArray  # [1]: to the nearest row; NaN if no feature is informative
    last_row_distance: FloatArray  # [1]
    class_distance: FloatArray  # [1]: the nonconformity score from the Gaussians
    inverse_frequency: FloatArray  # [1]: the nonconformity score from the categories
    leaves: IntArray  # [tree]
    search: NeighborSearch

    @classmethod
    def create_empty(cls, class_count: int, feature_count: int) -> Self:
        return cls(
            row=np.full(feature_count, math.inf),
            scores=np.zeros((len(SEQUENTIAL_INPUTS), class_count)),
            sequential_probabilities=np.zeros(class_count),
            delayed_probabilities=np.zeros(class_count),
            gate_probabilities=np.zeros(2),
            neighbor_distance=np.zeros(1),
            last_row_distance=np.zeros(1),
            class_distance=np.zeros(1),
            inverse_frequency=np.zeros(1),
            leaves=np.zeros(TREE_COUNT, np.int64),
            search=NeighborSearch.create_empty(class_count, feature_count),
        )


class Workspace(NamedTuple):
    """Preallocated buffers, so that processing a row allocates nothing. They are not saved."""

    cache: ScoreCache
    gate_inputs: FloatArray  # [gate input, 2]: column 0 is the reference outcome, and stays 0
    validation_leaves: IntArray  # [tree]: of the row that trains the delayed combiner
    tree_workspace: TreeWorkspace
    buffers: FloatArray  # three vectors, each long enough to index by feature, class or input

    @classmethod
    def create_empty(cls, class_count: int, feature_count: int) -> Self:
        return cls(
            cache=ScoreCache.create_empty(class_count, feature_count),
            gate_inputs=np.zeros((len(GATE_INPUTS), 2)),
            validation_leaves=np.zeros(TREE_COUNT, np.int64),
            tree_workspace=TreeWorkspace.create_empty(class_count, MAX_LEAF_SIZE + 1),
            buffers=np.zeros((3, max(feature_count, class_count, len(SEQUENTIAL_INPUTS)))),
        )


class KernelBatch(NamedTuple):
    """Rows to learn in order or, if `weights` is empty, to predict."""

    rows: FloatArray  # [row, feature]
    class_indices: IntArray  # to learn, each row's class; to predict, each class's column in `out`
    weights: FloatArray  # [row]
    out: FloatArray  # [row, column]: probabilities, then the novelty if there is an extra column
    fixed_priors: FloatArray  # [class]: unnormalized; empty to use the learned priors
    label_delay: float  # the prior odds against a row directly following the last one learned

    @classmethod
    def for_learning(cls, rows: FloatArray, class_indices: IntArray, weights: FloatArray) -> Self:
        return cls(rows, class_indices, weights, _EMPTY_MATRIX, _EMPTY_VECTOR, 0.0)

    @classmethod
    def for_prediction(
        cls,
        rows: FloatArray,
        class_columns: IntArray,
        out: FloatArray,
        fixed_priors: FloatArray | None,
        label_delay: float,
    ) -> Self:
        fixed_priors = _EMPTY_VECTOR if fixed_priors is None else fixed_priors
        return cls(rows, class_columns, _EMPTY_VECTOR, out, fixed_priors, label_delay)


class EnsembleHandle(NamedTuple):
    """All that the kernels read and write, passed as one pointer."""

    ensemble: EnsembleState
    workspace: Workspace


def create_handle(ensemble: EnsembleState) -> EnsembleHandle:
    """Return a struct handle that shares the arrays of `ensemble` and has a new workspace."""
    workspace = Workspace.create_empty(ensemble.class_count, ensemble.feature_count)
    return make_struct_handle(EnsembleHandle(ensemble, workspace))
