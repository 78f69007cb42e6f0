"""Validation of the samples, labels, weights and parameters that all estimators accept."""

import math
import reprlib
import struct
from collections.abc import Collection, Hashable, Iterable, Mapping, Sized
from numbers import Integral, Real
from typing import Any, NoReturn

#: A class label: any hashable value. With `Hashable`, callers would have to cast every prediction.
type Label = Any
#: A feature name or a token: any hashable value.
type FeatureName = Any

#: More classes than this indicate that the label field holds an identifier.
MAX_CLASSES = 1_000
#: With a larger weight, sums of weighted squares could overflow.
MAX_WEIGHT = 1e30


class FrozenDict(dict[Label, float]):
    """A validated, read-only parameter by label. It is saved and copied as a `dict`.

    Unlike the builtin `frozendict`, it is a `dict` and prints as one, and its error says how to
    change the parameter.
    """

    def _reject_change(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("this dict cannot be changed in place; assign a new one to the model")

    __setitem__ = __delitem__ = __ior__ = _reject_change
    clear = pop = popitem = setdefault = update = _reject_change

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def format_value(value: object) -> str:
    """Return the `repr` of a user's value for an error message, truncated if it is long."""
    return reprlib.repr(value)


def check_weight(w: Any) -> float:
    """Return the sample weight `w` as a float. A weight of 0 is valid, and skips the sample."""
    if w.__class__ is float and 0.0 <= w <= MAX_WEIGHT:
        return w
    number: Any = w
    if not (isinstance(w, (float, int, Real)) and 0 <= number <= MAX_WEIGHT):
        raise ValueError(
            f"the weight w must be a number from 0 to {MAX_WEIGHT:g}, not {format_value(w)}"
        )
    return float(w)


def check_positive(name: str, value: object, *, or_zero: bool = False) -> float:
    """Return the parameter `name` as a float, if it is finite and positive (or 0, if `or_zero`)."""
    if isinstance(value, Real) and (0 < float(value) < math.inf or (or_zero and not value)):
        return float(value)
    bound = "at least" if or_zero else "above"
    raise ValueError(f"{name} must be a finite number {bound} 0, not {format_value(value)}")


def check_positive_integer(name: str, value: object, maximum: float = math.inf) -> int:
    """Return the parameter `name` as an int, if it is an integer from 1 to `maximum`."""
    if isinstance(value, Integral) and 1 <= int(value) <= maximum:
        return int(value)
    bounds = "above 0" if maximum == math.inf else f"from 1 to {maximum:,}"
    raise ValueError(f"{name} must be an integer {bounds}, not {format_value(value)}")


def is_missing(value: object) -> bool:
    """Return whether `value` is None or is not equal to itself, like NaN, NaT and pandas' NA."""
    return value is None or str(value == value) != "True"


def convert_to_float(name: FeatureName, value: object) -> float:
    """Return the value of the feature `name` as a float, or NaN if it is missing.

    A string is rejected, even if `float` would parse it.
    """
    try:
        return float(struct.unpack("d", struct.pack("d", value))[0])
    except struct.error, OverflowError:
        if isinstance(value, Hashable) and is_missing(value):
            return math.nan
        raise ValueError(
            f"the feature {format_value(name)} is {format_value(value)}, not a number"
        ) from None


def check_mapping(x: object, description: str) -> None:
    """Raise `TypeError` unless the sample `x` is a mapping. `description` names its contents."""
    if not isinstance(x, dict | Mapping):
        raise TypeError(f"a sample must be a dict of {description}, not {type(x).__name__}")


def check_size_unchanged(name: str, collection: Sized, expected_size: int) -> None:
    """Raise `RuntimeError` if the argument `name` was resized while it was being read.

    Reading can run the caller's code, such as the `__hash__` of a key or the `__float__` of a
    value. Call this after the argument is read and before the model is changed.
    """
    if len(collection) != expected_size:
        raise RuntimeError(
            f"{name} changed size from {expected_size} to {len(collection)} while it was being read"
        )


def find_new_labels(labels: Iterable[Label], known_labels: Collection[Label]) -> list[Label]:
    """Return the distinct `labels` that are not in `known_labels`, in order of appearance.

    Raise if a label is unhashable or missing, or if the total would exceed `MAX_CLASSES`.
    """
    try:
        new_labels = [label for label in dict.fromkeys(labels) if label not in known_labels]
    except TypeError as error:
        raise TypeError(
            f"a label must be a string, a number or another hashable value: {error}"
        ) from None
    if len(known_labels) + len(new_labels) > MAX_CLASSES:
        raise ValueError(
            f"a new label would exceed the limit of {MAX_CLASSES:,} classes; "
            "is the label an id or a measurement?"
        )
    for label in filter(is_missing, new_labels):
        raise ValueError(f"the label is missing ({format_value(label)})")
    return new_labels


def sort_keys(keys: Iterable[Any]) -> list[Any]:
    """Sort labels or feature names; by type name and text if their types are not comparable."""
    keys = list(keys)
    try:
        return sorted(keys)
    except TypeError:
        return sorted(keys, key=lambda key: (type(key).__name__, str(key)))
