"""The sliding window."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from streamgen import GDA, MultinomialNB, Window
from tests.samples import assert_models_close, fit_model, generate_samples, parametrize_exact_models


@parametrize_exact_models
@given(seed=st.integers(0, 10**6), size=st.integers(1, 25))
def test_window_equals_fit_on_last_samples(empty_model, seed, size):
    rows, window = generate_samples(empty_model, 50, seed), Window(empty_model.clone(), size)
    for end, row in enumerate(rows, 1):
        window.learn_one(*row)
        if end % 10 == 0:
            assert_models_close(window, fit_model(empty_model, rows[:end][-size:]), rows[:5])


@parametrize_exact_models
@pytest.mark.parametrize("step", [2, 10, 70])
def test_learn_many_slides_window_like_learn_one(empty_model, step):
    rows, window = generate_samples(empty_model, 140), Window(empty_model.clone(), 40)
    for start in range(0, len(rows), step):
        window.learn_many(*map(list, zip(*rows[start : start + step], strict=True)))
    assert_models_close(window, fit_model(empty_model, rows[-40:]), rows[:5])


def test_window_accepts_frames_and_sparse_matrices():
    X, y = np.random.default_rng(0).poisson(1, (30, 5)), np.arange(30) % 2
    for empty_model, table in [(GDA(), pd.DataFrame(X)), (MultinomialNB(), sparse.csr_array(X))]:
        window, rows = (
            Window(empty_model.clone(), 10),
            [(dict(enumerate(x)), i % 2) for i, x in enumerate(X)],
        )
        window.learn_many(table, y)
        window.learn_one(*rows[0])
        assert_models_close(window, fit_model(empty_model, rows[-9:] + rows[:1]), rows[:5])


@pytest.mark.parametrize("covariance", ["pooled", "per_class", "diagonal"])
def test_small_window_stays_exact_with_missing_values(covariance):
    empty_model = GDA(covariance)
    rows, window = generate_samples(empty_model, 80), Window(empty_model.clone(), 20)
    for i in (25, 26, 40):
        del rows[i][0]["b"]
    for end, row in enumerate(rows, 1):
        window.learn_one(*row)
        assert_models_close(window, fit_model(empty_model, rows[:end][-20:]), rows[:3])


def test_rejected_sample_evicts_nothing():
    window = fit_model(Window(GDA(), 2), [({"t": 1}, "a"), ({"t": 3}, "a")])
    with pytest.raises(ValueError, match="finite"):
        window.learn_one({"t": np.inf}, "a")
    assert window.means["a"] == [2]


def test_window_requires_empty_exact_model():
    with pytest.raises(ValueError, match="half_life"):
        Window(GDA(half_life=5), 3)
    with pytest.raises(ValueError, match="learned nothing"):
        Window(fit_model(GDA(), [({"t": 1}, "a")]), 3)
    with pytest.raises(TypeError, match="naive Bayes"):
        Window(Window(GDA(), 3), 3)


@pytest.mark.parametrize("size", [200, 2000])
def test_large_window_with_missing_value_refits_rarely_and_stays_accurate(size, monkeypatch):
    rows, window, refits = generate_samples(GDA(), 3 * size), Window(GDA(), size), []
    del rows[size][0]["b"]
    reset_state = GDA._reset_state
    monkeypatch.setattr(
        GDA, "_reset_state", lambda model: (refits.append(model), reset_state(model))
    )
    for end, row in enumerate(rows, 1):
        window.learn_one(*row)
        if end == size + size // 5:
            expected = fit_model(GDA(), rows[end - size : end])
            np.testing.assert_allclose(window.means["p"], expected.means["p"])
            np.testing.assert_allclose(
                window.covariance_matrix(), expected.covariance_matrix(), atol=0.01
            )
    assert refits.count(window.model) <= 6
    assert_models_close(window, fit_model(GDA(), rows[-size:]), rows[:5])
