"""The interface that every estimator implements, including river's."""

import inspect
import math
import subprocess
import sys
from typing import get_args

import pandas as pd
import pytest
from river import (
    checks,
    compose,
    datasets,
    ensemble,
    evaluate,
    feature_extraction,
    metrics,
    preprocessing,
)

import streamgen
from streamgen import GDA, MultinomialNB
from streamgen.core.estimator import InputType
from streamgen.core.types import Capability
from tests.samples import ALL_MODELS, fit_model, generate_samples, parametrize_all_models


@parametrize_all_models
@pytest.mark.slow
def test_river_checks_pass_without_skips(empty_model):
    assert not empty_model._unit_test_skips()
    checks.check_estimator(empty_model.clone())


@parametrize_all_models
def test_river_progressive_validation_passes_weights_and_delays_labels(empty_model):
    rows, model = generate_samples(empty_model, 400, classes=2), empty_model.clone()
    dataset = [(x, y, {"w": w}) for x, y, w in rows]
    accuracy = evaluate.progressive_val_score(dataset, model, metrics.Accuracy(), delay=10)
    assert accuracy.get() > 0.55
    assert model.class_counts == fit_model(empty_model, rows).class_counts


@parametrize_all_models
def test_estimator_works_in_river_ensemble(empty_model):
    bagging = ensemble.BaggingClassifier(empty_model.clone(), n_models=3, seed=0)
    dataset = [(x, y) for x, y, _ in generate_samples(empty_model, 400, classes=2)]
    assert evaluate.progressive_val_score(dataset, bagging, metrics.Accuracy()).get() > 0.55


@parametrize_all_models
def test_estimator_works_in_river_pipeline(empty_model):
    dataset = [(x, y) for x, y, _ in generate_samples(empty_model, 200, classes=2)]
    pipeline = compose.FuncTransformer(lambda x: x["payload"]) | empty_model.clone()
    wrapped = [({"payload": x}, y) for x, y in dataset]
    pipeline_score = evaluate.progressive_val_score(wrapped, pipeline, metrics.CrossEntropy())
    direct_score = evaluate.progressive_val_score(
        dataset, empty_model.clone(), metrics.CrossEntropy()
    )
    assert pipeline_score.get() == direct_score.get()


def test_river_transformers_feed_samples_and_batches():
    scaled_gda = preprocessing.StandardScaler() | GDA()
    assert (
        evaluate.progressive_val_score(datasets.Phishing(), scaled_gda, metrics.Accuracy()).get()
        > 0.88
    )
    text_pipeline = feature_extraction.BagOfWords() | MultinomialNB()
    text_pipeline.learn_many(pd.Series(["win a prize", "lunch at noon"]), pd.Series([True, False]))
    assert text_pipeline.predict_one("a big prize") is True
    assert list(text_pipeline.predict_many(pd.Series(["noon", "win"]))) == [False, True]


@parametrize_all_models
@pytest.mark.parametrize("classes", [2, 3])
def test_contributions_sum_to_log_odds(empty_model, classes):
    rows = generate_samples(empty_model, 120, classes=classes)
    model = fit_model(empty_model, rows[:100])
    for x, *_ in rows[100:]:
        x = dict(list(x.items())[1:]) if isinstance(x, dict) and len(str(x)) % 2 else x
        p, explanation = model.predict_proba_one(x), model.explain_one(x)
        assert explanation.label == (model.classes[1] if len(p) == 2 else model.predict_one(x))
        assert sum(explanation.values()) == pytest.approx(
            math.log(p[explanation.label] / p[explanation.against]), abs=1e-6
        )
        assert model.explain_one(
            x, explanation.against, explanation.label
        ).log_odds == pytest.approx(-explanation.log_odds)
        assert repr(next(iter(explanation))) in model.debug_one(x)


@parametrize_all_models
def test_telling_features_covers_every_class(empty_model):
    top_features = fit_model(
        empty_model, generate_samples(empty_model, 200, classes=2)
    ).telling_features(2)
    assert len(top_features) == 2
    assert all(1 <= len(features) <= 2 for features in top_features.values())


@pytest.mark.slow
def test_import_loads_no_optional_dependency():
    script = (
        "import sys, streamgen; assert 'numpy' not in sys.modules; from streamgen import *; "
        "assert not {'kafka', 'matplotlib', 'click', 'streamgen.consumers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@parametrize_all_models
def test_clone_with_attributes_is_independent_copy(empty_model):
    rows = generate_samples(empty_model, 40)
    model = fit_model(empty_model, rows[:30])
    clone, before = model.clone(include_attributes=True), model.predict_proba_one(rows[0][0])
    assert clone.predict_proba_one(rows[0][0]) == before
    clone.learn_many(*map(list, zip(*rows[30:], strict=True)))
    assert model.predict_proba_one(rows[0][0]) == before


@parametrize_all_models
def test_immutable_parameter_assignment_is_rejected(empty_model):
    model = fit_model(empty_model, generate_samples(empty_model, 30))
    before = repr(model)
    for name in model.parameters.keys() - model.mutable_parameters:
        with pytest.raises(AttributeError, match=f"{name} cannot be changed"):
            setattr(model, name, 20)
    assert repr(model) == before


def test_fixed_priors_cannot_be_changed_in_place():
    model = GDA(fixed_priors={"a": 0.5, "b": 0.5})
    with pytest.raises(TypeError, match="cannot be changed"):
        model.fixed_priors["a"] = 0.9
    assert model.clone().fixed_priors == {"a": 0.5, "b": 0.5}


@parametrize_all_models
def test_capabilities_match_implemented_methods(empty_model):
    def has_parameter(method_name, name):
        return name in inspect.signature(getattr(empty_model, method_name)).parameters

    features_by_capability = {
        "unlearn": [hasattr(empty_model, "unlearn_one")],
        "merge": [hasattr(empty_model, "merge")],
        "users": [
            *(has_parameter(name, "user") for name in ("learn_one", "predict_proba_one")),
            *(has_parameter(name, "users") for name in ("learn_many", "predict_proba_many")),
        ],
        "novelty": [
            hasattr(empty_model, name) for name in ("novelty_one", "novelty_many", "assess_many")
        ],
    }
    assert empty_model.capabilities <= features_by_capability.keys()
    assert features_by_capability.keys() == set(get_args(Capability.__value__))
    for capability, is_implemented in features_by_capability.items():
        assert set(is_implemented) == {capability in empty_model.capabilities}, capability
    assert empty_model.input_type in get_args(InputType.__value__)


@parametrize_all_models
def test_mutate_accepts_every_mutable_parameter(empty_model):
    model = empty_model.clone()
    assert list(model.parameters) == list(inspect.signature(type(model)).parameters)
    model.mutate({name: getattr(model, name) for name in model.mutable_parameters - {"model"}})
    assert model.parameters == empty_model.parameters


def test_every_kind_is_exported_and_covered_by_shared_tests():
    classes = {kind: streamgen.estimator_class(kind) for kind in streamgen.KINDS}
    assert classes == {model.kind: type(model) for model in ALL_MODELS.values()}
    assert all(getattr(streamgen, cls.__name__) is cls for cls in classes.values())
    assert {cls.__name__ for cls in classes.values()} <= set(dir(streamgen))
    with pytest.raises(ValueError, match=r"kind must be one of .*gda.*, not 'lda'"):
        streamgen.estimator_class("lda")


@pytest.mark.slow
def test_attribute_access_imports_only_requested_module():
    script = (
        "import sys, streamgen; streamgen.estimator_class('gda'); "
        "assert not {'streamgen.spam', 'streamgen.adaptive', 'filelock'} & set(sys.modules); "
        "assert streamgen.plot.decision_regions and streamgen.sklearn.Classifier"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
