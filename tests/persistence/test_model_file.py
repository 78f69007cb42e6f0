"""Saving and loading model files."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import streamgen
from streamgen import GDA, BernoulliNB, ModelFileError, MultinomialNB
from streamgen.persistence import model_file
from streamgen.persistence import state as model_state
from tests.samples import (
    ALL_MODELS,
    fit_model,
    generate_samples,
    parametrize_all_models,
    parametrize_exact_models,
)

RELEASED_DIRECTORY = Path(__file__).parents[1] / "model_files"


@parametrize_all_models
def test_loaded_model_continues_bit_for_bit(empty_model, tmp_path):
    rows, model, reloaded = (
        generate_samples(empty_model, 150),
        empty_model.clone(),
        empty_model.clone(),
    )
    for i, (x, y, w) in enumerate(rows):
        if i % 13 == 0:
            reloaded.save(tmp_path / "model")
            reloaded = streamgen.load(tmp_path / "model")
        if i % 17 == 16 and isinstance(x, dict):
            x = dict(list(x.items())[1:])
        assert reloaded.predict_proba_one(x) == model.predict_proba_one(x)
        model.learn_one(x, y, w)
        reloaded.learn_one(x, y, w)
    assert repr(reloaded) == repr(model)
    assert model_file.serialize_model(reloaded) == model_file.serialize_model(model)


@pytest.mark.parametrize(
    "path",
    sorted(RELEASED_DIRECTORY.glob("*/*.model")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_released_files_load_and_reproduce_predictions(path):
    """Each file's metadata holds its class counts and its predictions at the time of saving."""
    model = streamgen.load(path)
    assert model.class_counts == model.metadata["class_counts"]
    steps = model.metadata["test_then_train"]
    if (model.kind, path.parent.name) == ("spam", "version1"):
        steps = steps[:1]  # version 1 had no label noise model, so its later updates differ
    # Sums are vectorized, so their rounding depends on the CPU, and learning compounds it.
    tolerance = 1e-6
    if (model.kind, path.parent.name) == ("adaptive-gda", "version1"):
        tolerance = 0.3  # version 1 had different base estimators over the same statistics
    for x, y, probabilities in steps:
        assert model.predict_proba_one(x) == pytest.approx(probabilities, abs=tolerance)
        assert model.predict_one(x) == max(probabilities, key=probabilities.get)
        model.learn_one(x, y)


def test_every_kind_has_file_in_current_format():
    directory = RELEASED_DIRECTORY / f"version{model_file.FORMAT_VERSION}"
    assert {streamgen.load(path).kind for path in directory.glob("*.model")} == set(streamgen.KINDS)


@pytest.mark.slow
def test_file_is_independent_of_hash_seed():
    script = (
        "import hashlib\n"
        "from streamgen.persistence.model_file import serialize_model\n"
        "from tests.samples import ALL_MODELS, fit_model, generate_samples\n"
        "for model in ALL_MODELS.values():\n"
        "    contents = serialize_model(fit_model(model, generate_samples(model, 60)))\n"
        "    print(hashlib.sha256(contents).hexdigest())"
    )
    digests = [
        hashlib.sha256(
            model_file.serialize_model(fit_model(model, generate_samples(model, 60)))
        ).hexdigest()
        for model in ALL_MODELS.values()
    ]
    output = subprocess.check_output(
        [sys.executable, "-c", script],
        cwd=RELEASED_DIRECTORY.parents[1],
        env=os.environ | {"PYTHONHASHSEED": "7"},
    )
    assert output.decode().split() == digests


@parametrize_exact_models
def test_labels_and_names_keep_types(empty_model, tmp_path):
    keys = [2, 2.5, "2", True, b"2", (2, "a"), np.int32(7), np.str_("n"), "\ud800", 10**30]
    fit_model(empty_model, [({key: 1}, key) for key in keys]).save(tmp_path / "model")
    model = streamgen.load(tmp_path / "model")
    names = getattr(model, "features", None) or model.vocabulary
    for loaded in (model.classes, names):
        assert {(type(key), key) for key in loaded} == {(type(key), key) for key in keys}


def test_unsupported_type_error_names_value_and_keeps_file(tmp_path):
    GDA().save(tmp_path / "model")
    with pytest.raises(TypeError, match="frozenset"):
        fit_model(GDA(), [({}, frozenset("a"))]).save(tmp_path / "model")
    assert streamgen.load(tmp_path / "model").classes == []


def update_checksum(contents):
    return contents[:-32] + hashlib.sha256(contents[:-32]).digest()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda contents: b"", "not a streamgen model"),
        (lambda contents: b"\x80\x04 a pickle", "not a streamgen model"),
        (lambda contents: contents[:5], "truncated"),
        (lambda contents: contents[:-1], "truncated or corrupt"),
        (lambda contents: contents[:-50] + bytes([contents[-50] ^ 1]) + contents[-49:], "corrupt"),
        (lambda contents: contents[:14] + b"\x63" + contents[15:], "version 99.*upgrade"),
        (
            lambda contents: update_checksum(contents.replace(b'"gda"', b'"new"')),
            "'new' is unknown",
        ),
        (lambda contents: update_checksum(contents.replace(b"[3, 5]", b"[3, 4]")), "shape"),
    ],
)
def test_invalid_file_error_names_cause(tmp_path, corrupt, message):
    (tmp_path / "model").write_bytes(
        corrupt(model_file.serialize_model(fit_model(GDA(), generate_samples(GDA(), 30))))
    )
    with pytest.raises(ModelFileError, match=message):
        streamgen.load(tmp_path / "model")


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.slow
def test_kill_during_save_keeps_previous_file(tmp_path, step):
    path = tmp_path / "model"
    BernoulliNB().save(path)
    script = (
        f"import os, sys, streamgen; os.{step} = lambda *_: os.kill(os.getpid(), 9); "
        "streamgen.MultinomialNB().save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -9
    assert isinstance(streamgen.load(path), BernoulliNB)
    MultinomialNB().save(path)
    assert [file.name for file in tmp_path.iterdir()] == ["model"]


def test_second_writer_is_rejected_through_symlink(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "model")
    with (
        model_file.ModelFileWriter(tmp_path / "model"),
        pytest.raises(ModelFileError, match="another"),
    ):
        GDA().save(tmp_path / "link")


def test_save_preserves_permissions_and_metadata(tmp_path):
    model = GDA()
    model.save(tmp_path / "model")
    (tmp_path / "model").chmod(0o640)
    model.metadata["offsets"] = {"labels": {0: 7}}
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o640
    assert streamgen.load(tmp_path / "model").metadata == model.metadata


def test_new_file_is_created_owner_only(tmp_path, monkeypatch):
    modes, fsync = [], os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda file: (modes.append(os.fstat(file).st_mode), fsync(file))
    )
    umask = os.umask(0)
    try:
        GDA().save(tmp_path / "model")
    finally:
        os.umask(umask)
    assert modes[0] & 0o777 == (tmp_path / "model").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "path", sorted(RELEASED_DIRECTORY.glob("version1/*")), ids=lambda path: path.stem
)
def test_migrated_model_is_saved_in_current_format(path, tmp_path):
    model = streamgen.load(path)
    model.save(tmp_path / "model")
    assert (tmp_path / "model").read_bytes()[14] == model_file.FORMAT_VERSION
    assert model_file.serialize_model(
        streamgen.load(tmp_path / "model")
    ) == model_file.serialize_model(model)


@pytest.fixture
def switch_release(monkeypatch):
    """A function that simulates a release with different source, which ignores saved caches."""
    return lambda: monkeypatch.setattr(model_state, "_compute_library_digest", lambda _: b"changed")


@parametrize_all_models
@pytest.mark.parametrize("size", [0, 1, 123])
def test_other_release_recomputes_cache_from_statistics(empty_model, size, switch_release):
    rows = generate_samples(empty_model, size + 30)
    model, rebuilt = fit_model(empty_model, rows[:size]), empty_model.clone()
    state = model.__getstate__()
    state["cache"] = dict.fromkeys(state["cache"], "unreadable by a later release")
    switch_release()
    rebuilt.__setstate__(state)
    for x, y, w in rows[size:]:
        assert rebuilt.predict_proba_one(x) == pytest.approx(model.predict_proba_one(x), abs=1e-6)
        model.learn_one(x, y, w)
        rebuilt.learn_one(x, y, w)


def test_loaded_bernoulli_model_continues_bit_for_bit_in_batches(tmp_path):
    rng, model, reloaded = np.random.default_rng(0), *(streamgen.BernoulliNB() for _ in range(2))
    for length in [400, 30, 20, 10, 5] * 6:
        X = [dict.fromkeys(rng.integers(3000, size=length).tolist(), 1) for _ in range(30)]
        y, w = rng.integers(2, size=30), rng.random(30)
        reloaded.save(tmp_path / "model")
        reloaded = streamgen.load(tmp_path / "model")
        model.learn_many(X, y, w)
        reloaded.learn_many(X, y, w)
        assert reloaded.predict_proba_many(X).tolist() == model.predict_proba_many(X).tolist()
