"""Stale features are dropped, and temporarily missing features are retained."""

import numpy as np
import pytest

from streamgen import GDA, AdaptiveGDA, Window
from streamgen.persistence.model_file import serialize_model
from tests.samples import fit_model, generate_samples

FULL_COVARIANCE_MODELS = [
    GDA(),
    GDA("per_class"),
    GDA(half_life=500),
    Window(GDA(), 300),
    AdaptiveGDA(),
]
BASE_FEATURES = {"a", "b", "c", "switch", "far"}


def add_extra_features(rows, row_indices, feature_count):
    """Return a copy of `rows` with `feature_count` noise features in the rows at `row_indices`."""
    rng, rows = np.random.default_rng(1), list(rows)
    for index in row_indices:
        x, y, w = rows[index]
        rows[index] = x | {f"_{j}": rng.normal() for j in range(feature_count)}, y, w
    return rows


def transpose_rows(rows):
    """Convert (x, y, w) triples to the arguments of `learn_many`."""
    return map(list, zip(*rows, strict=True))


@pytest.mark.parametrize("empty_model", [*FULL_COVARIANCE_MODELS, GDA("diagonal")], ids=str)
@pytest.mark.parametrize("row_indices", [[0, 1], [200, 201, 202], [200, 210], range(200, 230)])
def test_dropped_bulk_features_leave_predictions_unchanged(empty_model, row_indices):
    base_rows = generate_samples(GDA(), 400)
    rows = add_extra_features(base_rows, row_indices, 150)
    assert set(fit_model(empty_model, rows[: row_indices[-1] + 40]).features) == BASE_FEATURES
    model, reference_model = fit_model(empty_model, rows), fit_model(empty_model, base_rows)
    batch_model = empty_model.clone()
    batch_model.learn_many(*transpose_rows(rows))
    test_samples = [x for x, *_ in generate_samples(GDA(), 500)[400:]]
    actual = model.predict_proba_many(test_samples)
    np.testing.assert_allclose(batch_model.predict_proba_many(test_samples), actual, atol=1e-9)
    tolerance = 0.05 if isinstance(empty_model, AdaptiveGDA) else 1e-9
    assert abs(actual - reference_model.predict_proba_many(test_samples)).mean() < tolerance


@pytest.mark.parametrize("batch_size", [3, 50, 400])
def test_adaptive_gda_drops_features_independently_of_batch_size(batch_size):
    rows = add_extra_features(generate_samples(GDA(), 400), [40, 41, 45, 70, 300], 250)
    model = AdaptiveGDA()
    for start in range(0, len(rows), batch_size):
        model.learn_many(*transpose_rows(rows[start : start + batch_size]))
    assert set(model.features) == BASE_FEATURES
    assert serialize_model(model) == serialize_model(fit_model(AdaptiveGDA(), rows))


@pytest.mark.parametrize("empty_model", [GDA(), AdaptiveGDA()], ids=str)
def test_individually_stale_features_are_dropped_at_imputation_cost_limit(empty_model):
    rows = [
        (x | {f"_{i}": 1.0} if i < 200 else x, y, w)
        for i, (x, y, w) in enumerate(generate_samples(GDA(), 1000))
    ]
    assert len(fit_model(empty_model, rows).features) < 50


@pytest.mark.parametrize("empty_model", FULL_COVARIANCE_MODELS, ids=str)
def test_short_outage_retains_established_features(empty_model):
    rows = add_extra_features(generate_samples(GDA(), 210), range(200), 100)
    assert len(fit_model(empty_model, rows).features) == 105


@pytest.mark.parametrize("empty_model", [GDA(), GDA("diagonal")], ids=repr)
def test_sparse_rows_retain_all_features(empty_model):
    rng = np.random.default_rng(0)
    rows = [(dict.fromkeys(rng.choice(100, 10).tolist(), i), i % 2) for i in range(300)]
    assert len(fit_model(empty_model, rows).features) == 100


@pytest.mark.parametrize("empty_model", [GDA(), GDA("diagonal"), AdaptiveGDA()], ids=repr)
@pytest.mark.parametrize("x", [{"a": 1}, {}])
def test_large_bulk_of_features_is_dropped_at_next_row(empty_model, x):
    wide_rows = add_extra_features([(x, "p", 1), (x, "q", 1)], [0, 1], 900)
    model = fit_model(empty_model, [*wide_rows, (x, "p")])
    assert model.features == list(x)
    assert model.predict_proba_one(x)["p"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("empty_model", [GDA(), AdaptiveGDA()], ids=str)
def test_alternating_wide_and_narrow_rows_retain_all_features(empty_model):
    rows = add_extra_features(generate_samples(GDA(), 61), range(0, 61, 3), 100)
    assert len(fit_model(empty_model, rows[:-1]).features) == 105
