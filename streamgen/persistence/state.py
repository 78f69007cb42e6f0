"""The saved state of a model: its statistics, and a cache of values derived from them.

Statistics have the same meaning in every release. The cache holds factors and running sums in the
kernels' layout and with their rounding, so that a loaded model continues bit for bit. Only the code
that wrote a cache reads it; any other version recomputes it from the statistics.
"""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..jit import FloatArray, IntArray

#: Arrays, values of built-in types and nested dicts, by their stored keys.
type StateDict = dict[str, Any]

_LIBRARY_DIRECTORY = Path(__file__).parents[1]


class ModelState(NamedTuple):
    """Everything that a model has learned. Its arrays may be views of the model's."""

    statistics: StateDict
    cache: StateDict


def compute_cache_key(params: StateDict) -> str:
    """Return a digest of what a cache depends on besides the statistics: code and parameters."""
    source_digest = _compute_library_digest(_LIBRARY_DIRECTORY)
    return hashlib.sha256(source_digest + ascii(params).encode()).hexdigest()[:32]


@functools.cache
def _compute_library_digest(library_directory: Path) -> bytes:
    """Return a digest of every source file of the library."""
    paths = []
    for directory, subdirectories, filenames in library_directory.walk():
        # An installed package also contains the programs, which no statistic depends on.
        subdirectories[:] = set(subdirectories) - {"consumers", "__pycache__"}
        paths += [directory / filename for filename in filenames if filename.endswith(".py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).digest()


def copy_state(value: Any) -> Any:
    """Return a copy of a state that later learning cannot change. Lists must not hold arrays."""
    if isinstance(value, dict):
        return {key: copy_state(item) for key, item in value.items()}
    return value.copy() if isinstance(value, np.ndarray | list) else value


def restore_arrays(targets: StateDict, saved: Mapping[str, Any]) -> None:
    """Fill each array in `targets`, recursively, from the array in `saved` with the same key.

    A key that `saved` lacks raises `KeyError`, which `load` reports as a `ModelFileError`.
    """
    for key, target in targets.items():
        if isinstance(target, dict):
            restore_arrays(target, saved[key])
        else:
            restore_array(target, saved[key], f"the saved array {key!r}")


def restore_array(target: np.ndarray, saved: object, description: str = "a saved array") -> None:
    """Fill `target` from `saved`. The shapes must be equal, because kernels do not check bounds."""
    if not isinstance(saved, np.ndarray):
        raise ValueError(f"{description} must have shape {target.shape}, not {type(saved)}")
    if saved.shape != target.shape:
        raise ValueError(f"{description} must have shape {target.shape}, not {saved.shape}")
    np.copyto(target, saved, casting="same_kind")


def get_ring_order(write_count: int, capacity: int) -> IntArray:
    """Return the used indices of a ring buffer after `write_count` writes, oldest first."""
    return np.arange(max(write_count - capacity, 0), write_count) % capacity


def encode_posterior(names: Sequence[str], mean: FloatArray, covariance: FloatArray) -> StateDict:
    """Return the saved form of a Gaussian posterior over the coefficients `names`."""
    return {"names": list(names), "mean": mean, "covariance": covariance}


def restore_posterior(
    names: Sequence[str], mean: FloatArray, covariance: FloatArray, saved: StateDict
) -> None:
    """Fill `mean` and `covariance` from a result of `encode_posterior`, matching by name.

    A coefficient that was not saved is left unchanged, at its prior.
    """
    saved_names, saved_mean, saved_covariance = saved["names"], saved["mean"], saved["covariance"]
    size = len(saved_names)
    if saved_mean.shape != (size,) or saved_covariance.shape != (size, size):
        raise ValueError(
            f"expected mean.shape=({size},) and covariance.shape=({size}, {size}); "
            f"got {saved_mean.shape} and {saved_covariance.shape}"
        )
    indices = [index for index, name in enumerate(names) if name in saved_names]
    saved_indices = [saved_names.index(names[index]) for index in indices]
    mean[indices] = saved_mean[saved_indices]
    covariance[np.ix_(indices, indices)] = saved_covariance[np.ix_(saved_indices, saved_indices)]
