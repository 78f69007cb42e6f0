"""The mapping from tokens to their rows in a count table."""

from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np

from ..core.dict_kernels import encode_keys
from ..core.validation import FeatureName
from ..jit import IntArray, Unsigned, kernel
from .count_table import pad_rows

# The rows of a sparse matrix's columns are cached up to this column index, at 8 bytes each.
_MAX_CACHED_COLUMN = 2**22


class Vocabulary:
    """The row of each token. Rows are assigned in order of first appearance."""

    def __init__(self, tokens: Iterable[FeatureName] = ()) -> None:
        self.rows: dict[FeatureName, int] = dict(zip(tokens, count()))
        # By column index: the token's row + 1, or 0 if it is not cached. The last entry is always
        # 0, and serves every index that is out of range.
        self._column_cache = np.zeros(1, np.int64)

    def find_rows(self, tokens: Sequence[FeatureName] | IntArray, insert: bool = False) -> IntArray:
        """Return each token's row. An unknown token gets the next row if `insert`, or else −1."""
        if isinstance(tokens, np.ndarray):
            return self._find_column_rows(tokens, insert)
        return encode_keys(tokens, self.rows, insert, "a category")

    def get_tokens(self, rows: IntArray) -> list[FeatureName]:
        """Return the tokens of `rows`, in time proportional to the size of the vocabulary."""
        return list(map(list(self.rows).__getitem__, rows.tolist()))

    def _find_column_rows(self, columns: IntArray, insert: bool) -> IntArray:
        """Look up a sparse matrix's `columns`, which are integer tokens; −1 is no token."""
        required_length = min(int(columns.max(initial=0)), _MAX_CACHED_COLUMN) + 2
        if required_length > len(self._column_cache):
            self._column_cache = pad_rows(self._column_cache, required_length)
        rows, misses = np.empty_like(columns), np.empty_like(columns)
        misses = misses[: _read_cached_rows(self._column_cache, columns, rows, misses)]
        missed_columns = columns[misses]
        rows[misses] = missed_rows = self.find_rows(missed_columns.tolist(), insert)
        last_index = len(self._column_cache) - 1
        self._column_cache[np.minimum(missed_columns, last_index)] = missed_rows + 1
        self._column_cache[last_index] = 0
        return rows


@kernel
def _read_cached_rows(cache: IntArray, columns: IntArray, rows: IntArray, misses: IntArray) -> int:
    """Set `rows` from `cache`, and `misses` to the indices not found there; return their number."""
    miss_count, last_index = 0, Unsigned(len(cache) - 1)
    for index in range(len(columns)):
        rows[index] = cache[min(np.int64(columns[index]).view(np.uint64), last_index)] - 1
        misses[miss_count] = index
        miss_count += (rows[index] < 0) & (columns[index] >= 0)
    return miss_count
