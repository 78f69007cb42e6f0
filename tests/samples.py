"""The estimators that shared tests run on, sample generators, and model comparison."""

import numpy as np
import pytest

from streamgen import (
    GDA,
    AdaptiveGDA,
    BernoulliNB,
    CategoricalNB,
    ComplementNB,
    MultinomialNB,
    SpamFilter,
    Window,
)

EXACT_MODELS = {
    "pooled": GDA(),
    "per_class": GDA("per_class"),
    "diagonal": GDA("diagonal"),
    "multinomial": MultinomialNB(),
    "bernoulli": BernoulliNB(),
    "complement": ComplementNB(),
    "categorical": CategoricalNB(),
}
parametrize_exact_models = pytest.mark.parametrize(
    "empty_model", EXACT_MODELS.values(), ids=EXACT_MODELS
)
ALL_MODELS = {
    **EXACT_MODELS,
    "forgetting-gda": GDA(half_life=50),
    "forgetting-bernoulli": BernoulliNB(half_life=50, max_tokens=20),
    "window": Window(MultinomialNB(), 50),
    "gda-window": Window(GDA("diagonal"), 50),
    "adaptive": AdaptiveGDA(),
    "spam": SpamFilter(),
}
parametrize_all_models = pytest.mark.parametrize("empty_model", ALL_MODELS.values(), ids=ALL_MODELS)


def generate_samples(model, size, seed=0, classes=3):
    """Return `size` (x, y, w) triples for `model`. Short streams have ties and constants."""
    rng = np.random.default_rng(seed)
    mixing_matrix = rng.normal(size=(3, 3))
    rows = []
    for _ in range(size):
        k = int(rng.integers(classes))
        if model.input_type in ("numbers", "mixed"):
            x = dict(zip("abc", (rng.normal(size=3) @ mixing_matrix + k).tolist(), strict=True))
            x |= {"switch": float(rng.random() < 0.1), "far": 1e6 + rng.normal()}
            if model.input_type == "mixed":
                x["mode"] = f"m{rng.integers(2 + k)}"
        elif model.input_type == "counts":
            tokens = (rng.zipf(1.5, rng.integers(8)) + k).tolist()
            x = {f"t{token}": float(rng.choice([1, 2, 0.3])) for token in tokens}
        elif model.input_type == "categories":
            x = {name: int(rng.integers(2 + k)) for name in "abcd" if rng.random() < 0.8}
        else:
            x, k = " ".join(f"w{t}" for t in rng.zipf(1.5, 12) + 5 * (k % 2)), k % 2
        label = bool(k) if model.input_type == "messages" else "pqrstu"[k]
        rows.append((x, label, float(rng.choice([1, 1, 2, 0.7]))))
    return rows


def fit_model(empty_model, rows):
    """Return a clone of `empty_model` that has learned the (x, y) or (x, y, w) `rows`."""
    model = empty_model.clone()
    for row in rows:
        model.learn_one(*row)
    return model


def assert_models_close(model, expected, rows):
    """Assert that the models have equal classes and features, and agree on `rows`."""
    assert model.class_counts == pytest.approx(expected.class_counts, rel=1e-9)
    assert model.priors == pytest.approx(expected.priors, rel=1e-9)
    for attribute in ("features", "vocabulary"):
        assert set(getattr(model, attribute, ())) == set(getattr(expected, attribute, ()))
    for x, *_ in rows:
        assert model.predict_proba_one(x) == pytest.approx(expected.predict_proba_one(x), abs=1e-9)
