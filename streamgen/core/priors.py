"""The parameter `fixed_priors`: a p(y) that replaces the class frequencies of the stream."""

from collections.abc import Collection, Mapping
from typing import Final, Literal

import numpy as np

from ..jit import FloatArray
from .validation import FrozenDict, Label, check_positive, format_value

#: Equal priors for any number of classes.
BALANCED: Final = "balanced"

type FixedPriors = Mapping[Label, float] | Literal["balanced"] | None


def validate_priors(fixed_priors: object) -> FixedPriors:
    """Return `fixed_priors` as a model stores it: None, "balanced" or a `FrozenDict`."""
    if fixed_priors is None:
        return None
    if isinstance(fixed_priors, str) and fixed_priors == BALANCED:
        return BALANCED
    if not (isinstance(fixed_priors, Mapping) and fixed_priors):
        raise (ValueError if isinstance(fixed_priors, str) else TypeError)(
            f"fixed_priors must be {BALANCED!r} or a dict from each label to its probability, "
            f"not {format_value(fixed_priors)}"
        )
    return FrozenDict(
        (label, check_positive(f"the prior of {format_value(label)}", prior))
        for label, prior in fixed_priors.items()
    )


def compute_prior_weights(
    fixed_priors: FixedPriors, labels: Collection[Label]
) -> FloatArray | None:
    """Return the unnormalized priors of `labels`, or None if `fixed_priors` is None.

    Raise `ValueError` if a label has no prior.
    """
    if not isinstance(fixed_priors, Mapping):
        return None if fixed_priors is None else np.ones(len(labels))
    for label in labels:
        if label not in fixed_priors:
            raise ValueError(f"the label {format_value(label)} is not in fixed_priors")
    return np.array([fixed_priors[label] for label in labels], np.float64)
