"""The kernels that read and build dicts."""

import gc
import os
import sys
from collections import defaultdict
from fractions import Fraction
from types import MappingProxyType

import numpy as np
import pytest

from streamgen import GDA, AdaptiveGDA, BernoulliNB, CategoricalNB, MultinomialNB
from streamgen.gaussian.features import FeatureIndex
from streamgen.persistence.model_file import serialize_model
from tests.samples import EXACT_MODELS, generate_samples


class InterruptingNumber:
    def __float__(self):
        raise KeyboardInterrupt


def test_pack_sample_accepts_only_dicts_of_known_numeric_features():
    features = FeatureIndex(["a", 2, "c"], 10)
    assert features.pack_sample({2: Fraction(-1), "a": np.float32(0.5), "c": None})
    np.testing.assert_array_equal(features.row_buffer.values, [[0.5, -1, np.nan]])
    for x in ({"a": "1"}, {"a": 10**400}, {"a": 1e80}, {"b": 1}, defaultdict(int), []):
        assert not features.pack_sample(x)


@pytest.mark.skipif("NUMBA_DISABLE_JIT" in os.environ, reason="struct.pack replaces the exception")
def test_keyboard_interrupt_in_float_conversion_propagates():
    with pytest.raises(KeyboardInterrupt):
        FeatureIndex(["a"], 10).pack_sample({"a": InterruptingNumber()})


@pytest.mark.parametrize(
    "model_class", [GDA, AdaptiveGDA, MultinomialNB, BernoulliNB, CategoricalNB]
)
def test_dict_kernels_leak_no_references(model_class):
    name, label, value = ("name",), ("label",), float("2.5")
    model, x = model_class(), {name: value}
    model.learn_many([x, {name: 1.0}], [label, ("other",)])
    gc.collect()  # the models of earlier tests reference the same objects
    before = list(map(sys.getrefcount, (name, label, value, x)))
    for _ in range(100):
        model.learn_one(x, label)
        model.predict_proba_one(x)
    assert list(map(sys.getrefcount, (name, label, value, x))) == before
    probabilities, reference = model.predict_proba_one(x), {label: float("0.5")}
    assert sys.getrefcount(probabilities) == sys.getrefcount(reference)
    assert sys.getrefcount(probabilities[label]) == sys.getrefcount(reference[label])


def test_inserted_token_gains_one_reference():
    model, token = MultinomialNB(), ("token",)
    for known_token in range(100):
        model.learn_one({known_token: 1}, "a")
    before = sys.getrefcount(token)
    model.learn_one({token: 1}, "a")
    assert sys.getrefcount(token) == before + 1


@pytest.mark.parametrize("empty_model", EXACT_MODELS.values(), ids=EXACT_MODELS)
def test_fast_path_matches_slow_path_in_any_key_order(empty_model):
    fast_model, slow_model = empty_model.clone(), empty_model.clone()
    for index, (x, y, w) in enumerate(generate_samples(empty_model, 200)):
        sample = dict(reversed(x.items())) if index % 3 else x
        assert fast_model.predict_proba_one(sample) == slow_model.predict_proba_one(
            MappingProxyType(sample)
        )
        fast_model.learn_one(sample, y, w)
        slow_model.learn_one(MappingProxyType(sample), y, w)
    assert serialize_model(fast_model) == serialize_model(slow_model)


@pytest.mark.parametrize("empty_model", EXACT_MODELS.values(), ids=EXACT_MODELS)
def test_fast_path_rejects_invalid_label_or_weight(empty_model):
    model, (x, y, _) = empty_model.clone(), generate_samples(empty_model, 1)[0]
    model.learn_one(x, y)
    before = serialize_model(model)
    for label, w in ([], 1), (None, 1), (y, -1), (y, np.nan), (y, 1e31), (y, 10**400), (y, "1"):
        with pytest.raises((TypeError, ValueError)):
            model.learn_one(x, label, w)
    model.learn_one(x, y, 0)
    assert serialize_model(model) == before


@pytest.mark.parametrize("name", [None, "a"])
def test_missing_feature_does_not_hide_unknown_feature(name):
    features = FeatureIndex(["b", name], 10)
    assert features.pack_sample({"b": 1})
    assert not features.pack_sample({"new": 2, "b": 1})
    assert not features.pack_sample({"b": 1, "new": 2})


def test_unhashable_category_or_label_error_names_value():
    model = CategoricalNB()
    with pytest.raises(TypeError, match=r"a category must be .*'b', \[2\]"):
        model.learn_many([{"a": 1}, {"a": 1, "b": [2]}], [0, 1])
    with pytest.raises(TypeError, match=r"a label must be .*\[1\]"):
        model.learn_many([{"a": 1}, {"a": 2}], [0, [1]])
    assert serialize_model(model) == serialize_model(CategoricalNB())
