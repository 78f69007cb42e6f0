"""The decision rule that selects a label when some classes have a decision threshold.

1. Of the classes whose probability reaches their threshold, select the one with the largest ratio
   of probability to threshold.
2. If there is none, select the most probable class that has no threshold.
3. If every class has a threshold, select the one with the largest ratio.
"""

from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np

from ..jit import FloatArray
from .validation import FrozenDict, Label, format_value, is_missing

type Thresholds = Mapping[Label, float]


def validate_thresholds(thresholds: object) -> Thresholds:
    """Return `thresholds` as the `FrozenDict` that a model stores. None means no thresholds."""
    if thresholds is None:
        return FrozenDict()
    if not isinstance(thresholds, Mapping):
        raise TypeError(
            "thresholds must be a dict from labels to probabilities, "
            f"not {format_value(thresholds)}"
        )
    for label, threshold in thresholds.items():
        if is_missing(label):
            raise ValueError(f"a label in thresholds is missing ({format_value(label)})")
        is_number = isinstance(threshold, Real) and not isinstance(threshold, bool)
        if not (is_number and 0 < float(threshold) <= 1):
            raise ValueError(
                f"the threshold of {format_value(label)} must be a number above 0 and at most 1, "
                f"not {format_value(threshold)}"
            )
    return FrozenDict((label, float(threshold)) for label, threshold in thresholds.items())


def merge_thresholds(first: Thresholds, second: Thresholds) -> Thresholds:
    """Return the union of two models' thresholds. Raise `ValueError` if they conflict."""
    for label, threshold in first.items():
        if second.get(label, threshold) != threshold:
            raise ValueError(
                f"cannot merge models whose threshold of {format_value(label)} differs: "
                f"{threshold} and {second[label]}"
            )
    return {**first, **second}


def compute_decision_scores(
    probabilities: FloatArray, classes: Sequence[Label], thresholds: Thresholds
) -> FloatArray:
    """Return scores in the shape of `probabilities`, whose argmax in a row is its prediction."""
    if not thresholds:
        return probabilities
    scores = probabilities.copy()
    for k, label in enumerate(classes):
        if label in thresholds:
            p = probabilities[..., k]
            # The offset puts the ratio above every probability if the threshold is reached, and
            # below every probability if it is not.
            scores[..., k] = p / thresholds[label] + np.where(p >= thresholds[label], 1, -2)
    return scores
