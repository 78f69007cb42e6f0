"""Struct handles."""

import os
import weakref
from typing import NamedTuple

import numpy as np
import pytest

from streamgen.jit import kernel, make_struct_handle


class Inner(NamedTuple):
    row: np.ndarray
    factor: float


class Outer(NamedTuple):
    empty_array: np.ndarray
    inner: Inner
    table: np.ndarray


@kernel
def _exchange_cell(outer):
    previous_value = outer.table[1, 2, 3] + len(outer.empty_array)
    outer.table[1][2, -1] = outer.inner.row[1] * outer.inner.factor
    return previous_value


def test_handle_keeps_arrays_alive_until_deleted():
    array = np.zeros(3)
    weak_reference, handle = weakref.ref(array), make_struct_handle(Inner(array, 1.0))
    del array
    assert weak_reference() is not None
    del handle
    assert weak_reference() is None


def test_kernel_reads_and_writes_handle_fields():
    table, row = np.arange(24.0).reshape(2, 3, 4), np.array([5, 7], np.int16)
    assert _exchange_cell(make_struct_handle(Outer(np.empty((0, 2)), Inner(row, 0.5), table))) == 23
    assert table[1, 2].tolist() == [20, 21, 22, 3.5]
    if not os.environ.get("NUMBA_DISABLE_JIT"):
        with pytest.raises(AssertionError, match="only C-contiguous arrays"):
            make_struct_handle(Inner(table.T, 1.0))
