"""The stored keys of a model file are fixed, and each one is required."""

from pathlib import Path

import numpy as np
import pytest

from streamgen import ModelFileError
from streamgen.persistence import model_file

RELEASED_FILES = sorted(Path(__file__).parents[1].glob("model_files/version2/*.model"))

# Without its cache, a loaded GDA adds its queued deviations to its scatter matrices.
FLUSHED_KEYS = {"pending", "scatters"}


def assert_same_statistics(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected.keys() - (FLUSHED_KEYS if "pending" in expected else set()):
            assert_same_statistics(actual[key], expected[key])
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-7)  # some are float32 in memory
    else:
        np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("path", RELEASED_FILES, ids=lambda path: path.stem)
def test_loaded_model_saves_same_statistics_under_same_keys(path, monkeypatch):
    model = model_file.load(path)
    stored = {}
    monkeypatch.setattr(type(model), "__setstate__", lambda _, state: stored.update(state))
    model_file.load(path)

    assert_same_statistics(model.__getstate__()["statistics"], stored["statistics"])


def iter_stored_keys(state):
    """Yield (dict, key) for each string key of `state` and of the dicts in it."""
    for key, value in list(state.items()):
        if isinstance(key, str):
            yield state, key
        if isinstance(value, dict):
            yield from iter_stored_keys(value)


@pytest.mark.parametrize("path", RELEASED_FILES, ids=lambda path: path.stem)
def test_missing_key_raises_error_that_names_key(path, tmp_path, monkeypatch):
    model = model_file.load(path)
    saved = model.__getstate__() | {"metadata": {}, "cache": {}}
    monkeypatch.setattr(model, "_get_saved_state", lambda: saved)
    unreported_keys = []
    for parent, key in iter_stored_keys(saved["statistics"]):
        value = parent.pop(key)
        (tmp_path / "model").write_bytes(model_file.serialize_model(model))
        parent[key] = value
        try:
            model_file.load(tmp_path / "model")
        except ModelFileError as error:
            assert f"the key {key!r} is missing" in str(error)
        else:
            unreported_keys.append(key)
    assert unreported_keys == []
