"""Kernels that read and build dicts without returning to the interpreter between entries.

A key's `__hash__` or `__eq__`, or a value's `__float__`, can resize the sample that is being read.
The kernels then raise `RuntimeError`, as a dict's iterator does, and insert no key.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..jit import ZERO, FloatArray, IntArray, PyObject, cpython_api, kernel
from .validation import Label, format_value

#: The index of a key that is not in the dict.
UNKNOWN = -1
#: The index of a key that cannot be in any dict.
UNHASHABLE = -2


@kernel
def read_floats(x: PyObject, names: PyObject, out: FloatArray) -> int:
    """Copy the values of the tuple `names` from `x` to `out`, with NaN where absent or None.

    Return the number of other keys in `x`. Return −1 if the type of `x` is not exactly `dict`, or
    if a value is not a number.
    """
    if not cpython_api.is_dict(x):
        return -1
    size = cpython_api.get_dict_size(x)
    unread_count, cursor = size, ZERO
    for j in range(len(out)):
        name = cpython_api.get_tuple_item(names, j)
        next_cursor, key, value = cpython_api.get_next_entry(x, cursor)
        # Most samples have the same key objects as `names`, in order, and need no lookup.
        if key is name and next_cursor >= 0:
            is_present, cursor = True, next_cursor
        else:
            _, is_present, value = cpython_api.get_dict_item(x, name)
        unread_count -= is_present
        out[j] = math.nan
        if is_present and not cpython_api.is_none(value):
            is_number, out[j] = cpython_api.read_float(value)
            if not is_number:
                unread_count = -1
                break
    if cpython_api.get_dict_size(x) != size:
        raise RuntimeError("a sample changed size while it was being read")
    return unread_count


@kernel
def read_values(x: PyObject, out: FloatArray) -> bool:
    """Copy the `len(out)` values of the dict `x` to `out`, and return whether all are numbers."""
    cursor, is_number = ZERO, True
    for entry in range(len(out)):
        cursor, _, value = cpython_api.get_next_entry(x, cursor)
        is_number, out[entry] = cpython_api.read_float(value)
        if not is_number:
            break
    if cursor < 0 or cpython_api.get_dict_size(x) != len(out):
        raise RuntimeError("a sample changed size while it was being read")
    return is_number


@kernel
def get_key_index(key: PyObject, indices: PyObject) -> int:
    """Return the index of `key` in the dict `indices`, or `UNKNOWN` or `UNHASHABLE`."""
    is_hashable, is_present, index = cpython_api.get_dict_item(indices, key)
    if is_present:
        return cpython_api.read_int(index)
    return UNKNOWN if is_hashable else UNHASHABLE


@kernel
def _encode_key(key: PyObject, indices: PyObject, insert: bool, rollback_size: int) -> int:
    if not insert:
        return get_key_index(key, indices)
    index = cpython_api.insert_key(indices, key, rollback_size)
    return UNHASHABLE if index < 0 else index


@kernel
def encode_dict_keys(
    x: PyObject, use_items: bool, indices: PyObject, insert: bool, out: IntArray
) -> bool:
    """Write the index of each of the `len(out)` keys of `x` to `out`; return if all are hashable.

    With `use_items`, the (key, value) pairs are encoded instead. A key that is not in `indices`
    gets the next index if `insert`, and otherwise `UNKNOWN`. After a failure, `indices` is
    unchanged.
    """
    initial_size = cpython_api.get_dict_size(indices)
    cursor, is_hashable = ZERO, True
    for entry in range(len(out)):
        cursor, key, value = cpython_api.get_next_entry(x, cursor)
        token = cpython_api.create_pair(key, value) if use_items else key
        out[entry] = _encode_key(token, indices, insert, initial_size)
        if use_items:
            cpython_api.release_reference(token)
        if out[entry] == UNHASHABLE:
            is_hashable = False
            break
    if cursor < 0 or cpython_api.get_dict_size(x) != len(out):
        cpython_api.truncate_dict(indices, initial_size)
        raise RuntimeError("a sample changed size while it was being read")
    return is_hashable


def encode_keys(
    keys: Iterable[Any], indices: dict[Any, int], insert: bool, description: str
) -> IntArray:
    """Return the index of each key, as `encode_dict_keys` does.

    An unhashable key raises `TypeError`, whose message refers to it as `description`.
    """
    keys = tuple(keys)
    key_indices = np.empty(len(keys), np.int64)
    if (encoded_count := _encode_tuple(keys, indices, insert, key_indices)) < len(keys):
        raise make_unhashable_error(description, keys[encoded_count])
    return key_indices


def make_unhashable_error(description: str, key: object) -> TypeError:
    """Return the error for the unhashable `key`, which it refers to as `description`."""
    return TypeError(
        f"{description} must be a string, a number or another hashable value, "
        f"not {format_value(key)}"
    )


@kernel
def _encode_tuple(keys: PyObject, indices: PyObject, insert: bool, out: IntArray) -> int:
    """Return the position of the first unhashable key, or the number of keys if there is none."""
    initial_size = cpython_api.get_dict_size(indices)
    for i in range(len(out)):
        out[i] = _encode_key(cpython_api.get_tuple_item(keys, i), indices, insert, initial_size)
        if out[i] == UNHASHABLE:
            return i
    return len(out)


@kernel
def build_probability_dict(labels: PyObject, probabilities: FloatArray) -> dict[Label, float]:
    """Return the one-row matrix `probabilities` as a dict whose keys are the tuple `labels`."""
    result: dict[Label, float] = cpython_api.create_dict()
    for k in range(probabilities.shape[1]):
        label = cpython_api.get_tuple_item(labels, k)
        cpython_api.set_float_item(result, label, probabilities[0, k])
    return result
