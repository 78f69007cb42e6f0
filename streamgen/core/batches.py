"""The arguments and results of the `_many` methods: frames, arrays, sparse matrices and lists."""

import math
import struct
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

# These are slow to import, and most programs pass no frame or sparse matrix.
lazy import narwhals.stable.v2 as nw
lazy from river.utils.dataframe import to_native_frame, to_native_series
lazy from scipy import sparse

from ..jit import FloatArray
from .validation import (
    MAX_WEIGHT,
    FeatureName,
    Label,
    check_size_unchanged,
    check_weight,
    convert_to_float,
    format_value,
)

# A Gaussian model reads dicts with different keys into one dense matrix, which may take 4 GB.
_MAX_MATRIX_CELLS = 500_000_000
# Sparse input that must be made dense is converted in blocks of 4 MB.
_MAX_BLOCK_CELLS = 2**19
# A list of dicts is treated as sparse if its longest dict exceeds this multiple of the mean length.
_SPARSE_LENGTH_RATIO = 8


@dataclass(frozen=True)
class Table:
    """A 2-D array with column names: a frame that needs no frame library."""

    names: list[FeatureName]
    cells: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape


class Block(NamedTuple):
    """Consecutive rows of a batch."""

    row_slice: slice
    samples: Any


def is_sparse(X: object) -> bool:
    """Return whether `X` is a scipy sparse matrix, without importing scipy."""
    return "scipy.sparse" in sys.modules and bool(sparse.issparse(X))


def is_dict_list(X: object) -> bool:
    """Return whether `X` is a list or tuple of mappings, or an empty one."""
    return isinstance(X, list | tuple) and (not X or isinstance(X[0], Mapping))


def _is_sparse_frame(X: object) -> bool:
    dtypes = getattr(X, "dtypes", ()) if hasattr(X, "columns") else ()
    return any(hasattr(dtype, "fill_value") for dtype in dtypes)


def _wrap_frame(X: Any) -> Any:
    """Return `X` as a narwhals frame or series, or None if it is neither."""
    if isinstance(X, list | tuple | np.ndarray | Table):
        return None
    wrapped = nw.from_native(X, eager_only=True, allow_series=True, pass_through=True)
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def split_into_blocks(X: Any) -> Iterator[Block] | None:
    """Split sparse input into blocks that are small when dense. Return None if `X` needs none."""
    if is_dict_list(X):
        rows, row_count, column_count = X, len(X), _get_sparse_width(X)
    elif is_sparse(X) or _is_sparse_frame(X):
        rows = X.tocsr() if is_sparse(X) else X.iloc
        row_count, column_count = X.shape[0], X.shape[-1]
    else:
        return None
    if row_count * column_count <= _MAX_BLOCK_CELLS:
        return None
    step = max(_MAX_BLOCK_CELLS // column_count, 1)
    row_slices = (slice(start, start + step) for start in range(0, row_count, step))
    return (Block(row_slice, rows[row_slice]) for row_slice in row_slices)


def _get_sparse_width(samples: Sequence[Any]) -> int:
    """Return the length of the longest dict if a matrix that wide would be mostly empty, or 0."""
    try:
        max_length = max(map(len, samples), default=0)
    except TypeError:  # a sample is not a dict, which the estimator's reader reports
        return 0
    cell_count = max_length * len(samples)
    if cell_count > _MAX_BLOCK_CELLS and cell_count > _SPARSE_LENGTH_RATIO * sum(map(len, samples)):
        return max_length
    return 0


def convert_to_list(values: Any) -> list[Any]:
    """Return a series, a 1-D array or another sequence as a list of built-in Python values."""
    if isinstance(values, str | bytes | Mapping) or len(getattr(values, "shape", (0,))) != 1:
        raise TypeError(
            "expected a list, a 1-D array or a series with one item for each sample, "
            f"not {type(values).__name__}"
        )
    for method_name in ("tolist", "to_list", "to_pylist"):
        if hasattr(values, method_name):
            return list(getattr(values, method_name)())
    return list(values)


def read_labels(y: object, row_count: int) -> list[Label]:
    """Return `y` as a list of `row_count` labels."""
    labels = convert_to_list(y)
    if len(labels) != row_count:
        raise ValueError(f"X has {row_count} samples but y has {len(labels)} labels")
    return labels


def read_weights(w: object, row_count: int) -> FloatArray:
    """Return `row_count` validated weights, from None (all 1), one number or a sequence."""
    if w is None or np.isscalar(w):
        return np.full(row_count, 1.0 if w is None else check_weight(w))
    weights = np.asarray(_fill_masked(w))
    if weights.shape != (row_count,):
        raise ValueError(f"X has {row_count} samples but the weights w have shape {weights.shape}")
    if weights.dtype.kind not in "iuf" or not ((weights >= 0) & (weights <= MAX_WEIGHT)).all():
        return np.array([check_weight(weight) for weight in weights.tolist()])
    return np.array(weights, dtype=np.float64)


def _fill_masked(values: Any) -> Any:
    """Replace the masked elements of a masked array by NaN or None. Return anything else as is."""
    if not (isinstance(values, np.ndarray) and hasattr(values, "mask")):
        return values
    masked: Any = values
    if values.dtype.kind == "f":
        return masked.filled(math.nan)
    return np.where(masked.mask, np.array(None), masked.data) if masked.mask.any() else masked.data


def check_row_count(X: object, row_count: int) -> None:
    """Raise `RuntimeError` if `X` is a list that was resized while `row_count` rows were read."""
    if isinstance(X, list):
        check_size_unchanged("X", X, row_count)


def check_matrix_size(row_count: int, column_count: int) -> None:
    """Raise `ValueError` if a dense matrix of this shape would take too much memory."""
    if row_count * column_count > _MAX_MATRIX_CELLS:
        raise ValueError(
            f"{row_count:,} rows of {column_count:,} features are too many for one batch; "
            f"the limit is {_MAX_MATRIX_CELLS:,} values"
        )


def check_columns(X: Any, known_names: Collection[FeatureName], are_tokens: bool) -> None:
    """Raise `ValueError` if `X` is a table that has none of the columns `known_names`.

    If the names `are_tokens`, all columns may be unknown. That is an error only if the columns of
    one side have names and those of the other have positions.
    """
    if not known_names or is_dict_list(X) or isinstance(X, Table):
        return
    if hasattr(X, "columns") and (frame := _wrap_frame(X)) is not None:
        columns = frame.columns
        has_known_column = any(name in known_names for name in columns)
    else:
        shape: Any = np.shape(X[:1]) if isinstance(X, list | tuple) else getattr(X, "shape", ())
        columns = range(shape[1] if len(shape) == 2 else 0)
        has_known_column = any(
            isinstance(name, Integral) and (are_tokens or name in columns) for name in known_names
        )
    if has_known_column or not columns:
        return
    known_name = next(iter(known_names))
    if not (are_tokens and isinstance(known_name, Integral) == isinstance(columns[0], Integral)):
        raise ValueError(
            "the model has learned none of the columns of X: it has features such as "
            f"{format_value(known_name)}, and X has {format_value(columns[0])}; pass a frame to a "
            "model that learned from frames or dicts, and an array to one that learned from arrays"
        )


def _read_dense(X: Any) -> tuple[list[FeatureName], np.ndarray]:
    """Return a dense table's column names (positions, for an array) and its cells, in any dtype."""
    if isinstance(X, Table):
        return X.names, X.cells
    frame = _wrap_frame(X)
    cells: np.ndarray
    if frame is not None:
        cells = frame.to_numpy()
    elif isinstance(X, list | tuple):
        cells = np.asarray([*map(_fill_masked, X)], object)
    else:
        cells = np.asarray(_fill_masked(X))
    if cells.ndim != 2:
        raise TypeError(
            "X must be a data frame, a 2-D array, a sparse matrix or a list of dicts, "
            f"not {type(X).__name__} of shape {format_value(cells.shape)}"
        )
    return list(range(cells.shape[1]) if frame is None else frame.columns), cells


def read_by_column(X: Any) -> tuple[list[FeatureName], list[np.ndarray]]:
    """Return a dense table's column names, and each column in its own dtype."""
    if getattr(frame := _wrap_frame(X), "columns", None):
        return frame.columns, [frame.get_column(name).to_numpy() for name in frame.columns]
    names, cells = _read_dense(X)
    return names, list(cells.T)


def read_numbers(X: Any) -> tuple[list[FeatureName], FloatArray]:
    """Return a table's column names, and its cells as C-contiguous floats with NaN if missing."""
    names, cells = _read_dense(_convert_to_dense(X))
    if cells.dtype.kind in "mM" and names:
        raise ValueError(
            f"the feature {format_value(names[0])} holds dates or durations, not numbers"
        )
    if cells.dtype.kind not in "biuf":
        try:
            numbers: Any = np.frombuffer(struct.pack(f"{cells.size}d", *cells.ravel().tolist()))
        except struct.error, OverflowError:
            numbers = [list(map(convert_to_float, names, row, strict=True)) for row in cells]
        cells = np.array(numbers).reshape(cells.shape)
    return names, np.require(cells, np.float64, ["C", "A", "W", "E"])


def read_sparse(X: Any) -> tuple[Any, Any]:
    """Return a table's column names (None for a sparse matrix) and its cells as a CSR matrix."""
    if is_sparse(X):
        return None, _convert_to_csr(X)
    if _is_sparse_frame(X):
        return list(_wrap_frame(X).columns), _convert_sparse_frame(X)
    names, cells = read_numbers(X)
    return names, sparse.csr_array(cells)


def _convert_to_csr(X: Any) -> Any:
    """Return a sparse matrix in CSR format, with validated indices: kernels do not check them."""
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise TypeError(
            f"a sparse matrix must be 2-D and hold real numbers, not {X.ndim}-D of dtype {X.dtype}"
        )
    matrix = X.tocsr()
    indices = matrix.indices.view(f"u{matrix.indices.itemsize}")  # a negative index becomes large
    if indices.max(initial=0) >= max(X.shape[1], 1) or (np.diff(matrix.indptr) < 0).any():
        raise ValueError(f"the sparse matrix X has an index out of range for its shape {X.shape}")
    return matrix


def _convert_sparse_frame(X: Any) -> Any:
    """Return a pandas frame that has sparse columns as a CSR matrix."""
    row_indices, values = [], []
    for name, column in zip(X.columns, (series.array for _, series in X.items()), strict=True):
        fill_value = getattr(column.dtype, "fill_value", 1)
        if fill_value != fill_value or fill_value == 0:
            row_indices.append(column.sp_index.indices)
            values.append(column.sp_values)
        else:
            row_indices.append(np.arange(len(X)))
            values.append(np.array([convert_to_float(name, cell) for cell in column]))
    column_starts = np.cumsum([0, *map(len, row_indices)])
    data = np.concatenate(values, dtype=np.float64)
    return sparse.csc_array((data, np.concatenate(row_indices), column_starts), X.shape).tocsr()


def _convert_to_dense(X: Any) -> Any:
    """Return a sparse matrix as an array, and anything else as is."""
    if not is_sparse(X):
        return X
    check_matrix_size(*X.shape)
    return X.toarray()


def sum_duplicate_entries(X: Any) -> Any:
    """Return `X`, or a copy in canonical format if it is a sparse matrix that may repeat a cell."""
    if is_sparse(X) and not (X.format == "csr" and X.has_canonical_format):
        X = X.tocsr(copy=True)
        X.sum_duplicates()
    return X


def convert_to_dicts(X: Any) -> Sequence[Mapping[FeatureName, Any]]:
    """Return a table as one dict for each row. The values keep the type of their column."""
    if is_dict_list(X):
        return list(X)
    frame = _wrap_frame(X)
    if getattr(frame, "columns", None):
        names = frame.columns
        columns = [frame.get_column(name).to_list() for name in names]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    names, cells = _read_dense(_convert_to_dense(X))
    return [dict(zip(names, row, strict=True)) for row in cells.tolist()]


def format_probabilities(X: object, probabilities: FloatArray, classes: Sequence[Label]) -> Any:
    """Return `probabilities` as a frame with the library and index of `X`, if `X` has those."""
    frame = _get_template_frame(X)
    if frame is None:
        return probabilities
    return to_native_frame(probabilities, like=frame, columns=classes)


def format_labels(X: object, scores: FloatArray, classes: Sequence[Label]) -> Any:
    """Return the class with the highest score in each row, or None if there are no `classes`.

    The result is a series if `X` is a frame or a series, and otherwise an array.
    """
    class_array = np.fromiter(classes or [None], dtype=object)
    label_types = set(map(type, classes))
    if len(label_types) == 1 and label_types <= {bool, int, float, str}:
        class_array = np.array(classes)
    labels = class_array[scores.argmax(axis=1) if classes else np.zeros(len(scores), int)]
    frame = _get_template_frame(X)
    if frame is None:
        return labels
    return to_native_series(labels.tolist(), name=None, like=frame)


def _get_template_frame(X: object) -> Any:
    """Return the narwhals frame whose library and index a result takes, or None."""
    frame = _wrap_frame(X)
    return frame.to_frame() if hasattr(frame, "to_frame") else frame
