"""A counter-based random number generator for kernels (SplitMix64)."""

from numpy import uint64

from ..jit import IntArray, Signed, kernel

#: [1]: the number of draws so far. It is saved with the model.
type RandomState = IntArray


@kernel
def draw_integer(random_state: RandomState, limit: int) -> int:
    """Return a uniform random integer in [0, `limit`). `limit` must be less than 2³²."""
    random_state[0] += 1
    bits = uint64(random_state[0]) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int(Signed((bits >> uint64(32)) * uint64(limit) >> uint64(32)))
