"""The properties that every exact estimator has."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgen import GDA, BernoulliNB, CategoricalNB, ComplementNB, MultinomialNB, Window
from streamgen.core.validation import MAX_CLASSES
from tests.samples import assert_models_close, fit_model, generate_samples, parametrize_exact_models

seeds, sizes = st.integers(0, 10**6), st.integers(1, 60)


@parametrize_exact_models
@given(seed=seeds, size=sizes)
def test_learn_many_equals_learn_one(empty_model, seed, size):
    rows, model = generate_samples(empty_model, size, seed), empty_model.clone()
    model.learn_many(*map(list, zip(*rows, strict=True)))
    test_rows = generate_samples(empty_model, 8, seed + 1)
    assert_models_close(model, fit_model(empty_model, rows), test_rows)
    expected = [list(model.predict_proba_one(x).values()) for x, *_ in test_rows]
    np.testing.assert_allclose(
        model.predict_proba_many([x for x, *_ in test_rows]), expected, atol=1e-12
    )


@parametrize_exact_models
@given(seed=seeds, size=sizes)
def test_merged_shards_equal_single_fit(empty_model, seed, size):
    rows = generate_samples(empty_model, size, seed)
    shard_indices = np.random.default_rng(seed).integers(3, size=size)
    a, b, c = (
        fit_model(empty_model, [rows[i] for i in np.flatnonzero(shard_indices == n)])
        for n in range(3)
    )
    before = pickle.dumps((a, b))
    merged = a.merge(b).merge(c)
    assert pickle.dumps((a, b)) == before
    assert_models_close(
        merged, fit_model(empty_model, rows), generate_samples(empty_model, 8, seed + 1)
    )
    later_rows = generate_samples(empty_model, 5, seed + 2)
    for row in later_rows:
        merged.learn_one(*row)
    assert_models_close(merged, fit_model(empty_model, rows + later_rows), later_rows)


@parametrize_exact_models
@given(seed=seeds, size=sizes, remaining_count=st.integers(0, 60))
def test_unlearning_equals_fit_on_remaining_samples(empty_model, seed, size, remaining_count):
    rows = generate_samples(empty_model, size, seed)
    model = fit_model(empty_model, rows)
    order = np.random.default_rng(seed).permutation(size)
    for i in order[remaining_count:]:
        model.unlearn_one(*rows[i])
    remaining_rows = [rows[i] for i in order[:remaining_count]]
    assert_models_close(model, fit_model(empty_model, remaining_rows), rows[:8])
    for row in rows[:3]:
        model.learn_one(*row)
    assert_models_close(model, fit_model(empty_model, remaining_rows + rows[:3]), rows[:8])


@parametrize_exact_models
@pytest.mark.parametrize("half_life", [None, 7])
def test_weight_two_equals_repetition_and_weight_zero_is_skipped(empty_model, half_life):
    empty_model = empty_model.clone({"half_life": half_life})
    rows = [(x, y) for x, y, _ in generate_samples(empty_model, 30)]
    weighted_model = fit_model(empty_model, [(x, y, 2) for x, y in rows] + [({"new": 1}, "new", 0)])
    repeated_model = fit_model(empty_model, [row for row in rows for _ in range(2)])
    assert_models_close(weighted_model, repeated_model, rows)
    batch_model = empty_model.clone()
    batch_model.learn_many(
        [*(x for x, _ in rows), {"new": 1}], [*(y for _, y in rows), "new"], [2] * 30 + [0]
    )
    assert_models_close(batch_model, repeated_model, rows)


@parametrize_exact_models
@pytest.mark.parametrize(("half_life", "size"), [(10, 100), (3, 900)])
def test_half_life_equals_decayed_weights(empty_model, half_life, size):
    empty_model = empty_model.clone({"ridge": 0}) if isinstance(empty_model, GDA) else empty_model
    rows = [(x, y) for x, y, _ in generate_samples(empty_model, size, classes=2)]
    if isinstance(empty_model, GDA):
        rows = [({name: x[name] for name in "ab"}, y) for x, y in rows]
    decayed_rows = [(x, y, 0.5 ** ((size - 1 - i) / half_life)) for i, (x, y) in enumerate(rows)]
    model, expected = (
        fit_model(empty_model.clone({"half_life": half_life}), rows),
        fit_model(empty_model, decayed_rows),
    )
    assert model.priors == pytest.approx(expected.priors, rel=1e-9)
    assert sum(model.class_counts.values()) == size
    for x, _ in rows[-10:]:
        assert model.predict_proba_one(x) == pytest.approx(expected.predict_proba_one(x), abs=1e-9)


@parametrize_exact_models
def test_fully_decayed_class_has_zero_prior_and_recovers(empty_model):
    rows = generate_samples(empty_model, 1500, classes=2)
    model = fit_model(empty_model.clone({"half_life": 1}), [(rows[0][0], "old"), *rows])
    assert model.priors["old"] == 0
    assert sum(model.predict_proba_one(rows[0][0]).values()) == pytest.approx(1)
    model.learn_one(rows[1][0], "old")
    assert model.priors["old"] == pytest.approx(0.5)
    assert sum(model.predict_proba_one(rows[0][0]).values()) == pytest.approx(1)


@parametrize_exact_models
def test_merge_uses_current_decayed_weights(empty_model):
    empty_model = empty_model.clone({"half_life": 5})
    a, b = (
        fit_model(empty_model, [(x, y) for x, y, _ in generate_samples(empty_model, n, n)])
        for n in (200, 300)
    )
    expected = {label: (a.priors[label] + b.priors[label]) / 2 for label in "pqr"}
    assert a.merge(b).priors == pytest.approx(expected)


@parametrize_exact_models
def test_unlearning_unknown_sample_is_rejected(empty_model):
    rows = generate_samples(empty_model, 40)
    model = fit_model(empty_model, rows)
    before = pickle.dumps(model)
    x, y, _ = rows[0]
    outlier = dict.fromkeys(x or ["t1"], 1e4)
    for sample in [(x, "other"), (x, y, 1000), (x | {"unseen": 1}, y), (outlier, y)]:
        if not (isinstance(empty_model, BernoulliNB) and sample[0] is outlier):
            with pytest.raises(ValueError, match=r"unlearn|not learned"):
                model.unlearn_one(*sample)
    assert pickle.dumps(model) == before


@parametrize_exact_models
def test_unlearning_with_half_life_is_rejected(empty_model):
    rows = generate_samples(empty_model, 3)
    with pytest.raises(ValueError, match="half_life"):
        fit_model(empty_model.clone({"half_life": 9}), rows).unlearn_one(*rows[0])


@parametrize_exact_models
def test_rejected_batch_leaves_model_unchanged(empty_model):
    rows = generate_samples(empty_model, 10)
    model = fit_model(empty_model, rows)
    before = pickle.dumps(model)
    valid_samples = [{"unseen": 1}, rows[0][0]]
    for X, y, w in [
        ([valid_samples[0], {"a": [1]}], ["new", "p"], None),
        (valid_samples, ["new", None], None),
        (valid_samples, ["new", math.nan], None),
        (valid_samples, ["new", ["p"]], None),
        (valid_samples, ["new"], None),
        (valid_samples, ["new", "p"], [1, -1]),
        (valid_samples, ["new", "p"], [1, "2"]),
        ([valid_samples[0], "text"], ["new", "p"], None),
        (valid_samples[:1] * MAX_CLASSES, range(MAX_CLASSES), None),
    ]:
        with pytest.raises((ValueError, TypeError)):
            model.learn_many(X, y, w)
        assert pickle.dumps(model) == before


@parametrize_exact_models
def test_fixed_priors_replace_learned_priors(empty_model):
    rows = generate_samples(empty_model, 30, classes=2)
    model = fit_model(empty_model.clone({"fixed_priors": {"p": 0.9, "q": 0.1}}), rows)
    assert model.priors == pytest.approx({"p": 0.9, "q": 0.1})
    assert model.explain_one(rows[0][0])["(prior)"] == pytest.approx(math.log(1 / 9))
    with pytest.raises(ValueError, match="fixed_priors"):
        model.learn_one(rows[0][0], "r")


def test_incompatible_merge_error_names_cause():
    with pytest.raises(TypeError, match="MultinomialNB with ComplementNB"):
        MultinomialNB().merge(ComplementNB())
    with pytest.raises(ValueError, match="covariance differs"):
        GDA().merge(GDA("diagonal"))


@pytest.mark.parametrize(
    "create_model",
    [
        lambda: GDA("full"),
        lambda: GDA(ridge=-1),
        lambda: GDA(half_life=0),
        lambda: GDA(fixed_priors={"a": 0}),
        lambda: MultinomialNB(alpha=0),
        lambda: MultinomialNB(alpha=math.nan),
        lambda: MultinomialNB(max_tokens=0),
    ],
)
def test_invalid_parameters_are_rejected(create_model):
    with pytest.raises(ValueError, match="must be"):
        create_model()


@pytest.mark.parametrize("empty_model", [GDA(), CategoricalNB(), Window(GDA(), 4)], ids=str)
def test_gap_shares_exclude_unlearned_weight(empty_model):
    assert empty_model.gap_shares == {}
    model = fit_model(empty_model, [({"a": 9}, "p", 5)])
    for row in [({"a": 1, "b": None}, "p"), ({"a": 2, "b": 4}, "q", 2), *[({"a": 3}, "q")] * 2]:
        model.learn_one(*row)
    if hasattr(model, "unlearn_one"):
        model.unlearn_one({"a": 9}, "p", 5)
    assert model.gap_shares == pytest.approx({"a": 0, "b": 3 / 5})


def test_class_means_omit_unobserved_features():
    model = fit_model(GDA(), [({"a": 1}, "p"), ({"a": 2, "b": 4}, "q", 3), ({"a": 6}, "q")])
    assert model.class_means == {"p": {"a": 1}, "q": {"a": 3, "b": 4}}
