"""Generated streams of any size, for each input type."""

from collections import Counter
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse

type LabeledStream = list[tuple[Any, Any]]


def generate_table(
    row_count: int, feature_count: int, class_count: int = 3
) -> tuple[np.ndarray, np.ndarray]:
    """Return `X` and `y`, drawn from Gaussian classes with correlated features."""
    rng = np.random.default_rng(0)
    y = rng.integers(class_count, size=row_count)
    X = rng.normal(size=(row_count, feature_count)) + rng.normal(size=(row_count, 1))
    return X + rng.normal(size=(class_count, feature_count))[y], y


def convert_to_stream(X: np.ndarray, y: np.ndarray) -> LabeledStream:
    names = [f"x{j}" for j in range(X.shape[1])]
    return [
        (dict(zip(names, row, strict=True)), label)
        for row, label in zip(X.tolist(), y.tolist(), strict=True)
    ]


def generate_numbers(row_count: int, feature_count: int, class_count: int = 3) -> LabeledStream:
    return convert_to_stream(*generate_table(row_count, feature_count, class_count))


def drop_random_features(stream: LabeledStream, missing_rate: float) -> LabeledStream:
    """Return `stream` with each feature value removed with probability `missing_rate`."""
    rng = np.random.default_rng(0)
    return [(dict(compress(x.items(), rng.random(len(x)) >= missing_rate)), y) for x, y in stream]


def generate_categories(row_count: int, feature_count: int, class_count: int = 3) -> LabeledStream:
    X, y = generate_table(row_count, feature_count, class_count)
    return convert_to_stream(np.char.add("v", X.round().astype(int).astype(str)), y)


def _generate_token_ids(
    row_count: int, token_count: int, vocabulary_size: int, class_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return token ids that follow Zipf's law, shifted by class, and the labels."""
    rng = np.random.default_rng(0)
    y = rng.integers(class_count, size=row_count)
    ranks = (vocabulary_size ** rng.random((row_count, token_count))).astype(int)
    return (ranks + y[:, None]) % vocabulary_size, y


def generate_counts(
    row_count: int, token_count: int, class_count: int = 2, vocabulary_size: int = 100_000
) -> LabeledStream:
    token_ids, y = _generate_token_ids(row_count, token_count, vocabulary_size, class_count)
    return [
        (Counter(f"w{token}" for token in row), label)
        for row, label in zip(token_ids.tolist(), y.tolist(), strict=True)
    ]


def generate_uniform_counts(
    row_count: int, token_count: int, vocabulary_size: int
) -> LabeledStream:
    """Return counts of uniformly distributed tokens, the worst case for the CPU's caches."""
    token_ids = np.random.default_rng(0).integers(vocabulary_size, size=(row_count, token_count))
    return [
        (Counter(f"w{token}" for token in row), i % 2) for i, row in enumerate(token_ids.tolist())
    ]


def generate_messages(row_count: int, token_count: int, class_count: int = 2) -> LabeledStream:
    counts = generate_counts(row_count, token_count, class_count)
    return [(" ".join(x.elements()), bool(y)) for x, y in counts]


def generate_count_matrix(
    row_count: int, token_count: int, vocabulary_size: int
) -> tuple[sparse.csr_array, np.ndarray]:
    token_ids, y = _generate_token_ids(row_count, token_count, vocabulary_size, 2)
    row_indices = np.repeat(np.arange(row_count, dtype=np.int32), token_count)
    coordinates = row_indices, token_ids.ravel().astype(np.int32)
    return sparse.csr_array((np.ones(token_ids.size), coordinates), (row_count, vocabulary_size)), y


def generate_full_vocabulary(vocabulary_size: int) -> LabeledStream:
    """Return samples of 100 tokens that together contain every token of the vocabulary."""
    return [
        ({f"w{token}": 1 for token in range(start, start + 100)}, start // 100 % 2)
        for start in range(0, vocabulary_size, 100)
    ]


#: For each `Estimator.input_type`, a function of (row count, sample width, class count).
STREAMS = {
    "numbers": generate_numbers,
    "mixed": generate_numbers,
    "categories": generate_categories,
    "counts": generate_counts,
    "messages": generate_messages,
}
