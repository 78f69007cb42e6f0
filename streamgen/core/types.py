"""Type aliases for the arguments and results of the public API.

The keys of a `Mapping` are invariant, so a sample's keys are `Any`: with `Hashable`, a type checker
would reject a `dict[str, float]`.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Literal, Protocol, SupportsFloat


class Shaped(Protocol):
    """A numpy array, a scipy sparse matrix, or a pandas or polars frame or series."""

    @property
    def shape(self) -> tuple[int, ...]: ...


#: Numbers by feature name, or counts by token. None is a missing value.
type NumericSample = Mapping[Any, SupportsFloat | None]
#: Categories, or categories and numbers, by feature name. None is a missing value.
type CategoricalSample = Mapping[Any, Hashable]
#: Text, raw mail, or fields by name, each of which is text, raw mail or a number.
type MessageSample = str | bytes | Mapping[Any, str | bytes | SupportsFloat | None]

#: The parameter `X`: a list of samples or of rows, a 2-D array, a sparse matrix or a frame.
type SampleBatch[SampleT] = Sequence[SampleT | Sequence[object]] | Shaped
#: The parameter `y`: one label for each row.
type LabelBatch = Collection[Hashable] | Shaped
#: The parameter `w`: one weight for all rows, or one for each. None gives each row a weight of 1.
type WeightBatch = float | Sequence[float] | Shaped | None

#: What an estimator offers beyond `Estimator`: `unlearn_one`, `merge`, the parameter `user`, and
#: `novelty_one` with `assess_many`.
type Capability = Literal["unlearn", "merge", "users", "novelty"]
