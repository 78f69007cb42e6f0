"""Saving and loading AdaptiveGDA, and the validation of a saved state."""

import contextlib
import copy
import functools
import operator
import re

import numpy as np
import pytest

import streamgen
from streamgen import AdaptiveGDA
from streamgen.persistence.model_file import serialize_model
from tests.adaptive.support import fit_stream, generate_irregular_stream


@pytest.fixture
def state():
    """The saved state of a model with two classes, three features and 20 stored rows."""
    return fit_stream(generate_irregular_stream(20)).__getstate__()


def get_nested_value(mapping, key_path):
    return functools.reduce(operator.getitem, key_path, mapping)


def iter_key_paths(mapping):
    for key, value in mapping.items():
        yield (key,)
        if isinstance(value, dict):
            yield from ((key, *key_path) for key_path in iter_key_paths(value))


@pytest.mark.parametrize("saved_row_count", [0, 1, 43, 200])
def test_loaded_model_resumes_learning_bit_for_bit(tmp_path, saved_row_count):
    stream = generate_irregular_stream()
    fit_stream(stream[:saved_row_count]).save(tmp_path / "model")
    loaded_model = streamgen.load(tmp_path / "model")
    for x, y in stream[saved_row_count:]:
        loaded_model.learn_one(x, y)
    assert serialize_model(loaded_model) == serialize_model(fit_stream(stream))


def test_copy_with_full_reservoir_resumes_learning_bit_for_bit():
    rng, model = np.random.default_rng(0), AdaptiveGDA()
    X, y = rng.normal(size=(12_000, 3)).round(1), rng.integers(3, size=12_000)
    model.learn_many(X[:10_000], y[:10_000])
    copied_model = copy.deepcopy(model)
    model.learn_many(X[10_000:], y[10_000:])
    copied_model.learn_many(X[10_000:], y[10_000:])
    assert serialize_model(copied_model) == serialize_model(model)


@pytest.mark.slow
def test_serialized_size_is_independent_of_stream_length():
    rng, model, sizes = np.random.default_rng(0), AdaptiveGDA(), []
    for row_count in (20_000, 100_000):
        model.learn_many(rng.normal(size=(row_count, 3)), np.arange(row_count) % 2)
        sizes.append(len(serialize_model(model)))
    assert sizes[1] == pytest.approx(sizes[0], rel=0.05)


def test_state_with_other_sizes_and_base_estimators_is_rebuilt():
    stream, loaded_model = generate_irregular_stream(900), AdaptiveGDA()
    model = fit_stream(stream[:600])
    state = model.__getstate__()
    state["statistics"] |= {"sizes": [1, 2, 3], "grown": "incompatible"}
    for posterior in state["statistics"]["mixers"].values():
        posterior["names"][-1] = "removed"
    loaded_model.__setstate__(state)
    X, y = map(list, zip(*stream[600:], strict=True))
    model.learn_many(X[:100], y[:100])
    loaded_model.learn_many(X[:100], y[:100])
    differences = loaded_model.predict_proba_many(X[100:]) - model.predict_proba_many(X[100:])
    assert abs(differences).mean() < 0.03


@pytest.mark.parametrize(
    ("key_path", "index", "value"),
    [
        (("history", "last_class"), 0, 2),
        (("oddities", "measured"), 0, -1),
        (("period", "start"), 0, 21),
        (("period", "stop"), 0, 19),
        (("archive", "times"), 0, 1),
        (("archive", "classes"), 0, 2),
        (("grown", "used"), 0, 0),
        (("grown", "homes"), (0, 0), 4096),
        (("grown", "trees", 3, "feature"), 0, 3),
        (("grown", "trees", 3, "outside"), 1, 0),
        (("grown", "trees", 3, "cells"), (0, 0), 20),
        (("grown", "trees", 3, "cells"), (0, -1), 16),
    ],
    ids=str,
)
def test_restore_rejects_out_of_range_value(state, key_path, index, value):
    get_nested_value(state["statistics"], key_path)[index] = value
    key = re.escape(".".join(map(str, key_path)))
    with pytest.raises(ValueError, match=f"{key}.* is out of range"):
        AdaptiveGDA().__setstate__(state)


@pytest.mark.slow
def test_restore_requires_every_key(state):
    model, accepted_key_paths = AdaptiveGDA(), set()
    for key_path in list(iter_key_paths(state["statistics"])):
        parent = get_nested_value(state["statistics"], key_path[:-1])
        value = parent.pop(key_path[-1])
        with contextlib.suppress(KeyError, ValueError):
            model.__setstate__(state)
            accepted_key_paths.add(key_path)
        parent[key_path[-1]] = value
    assert not accepted_key_paths
