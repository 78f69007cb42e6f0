"""The estimators as scikit-learn classifiers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import MultinomialNB as SklearnMultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from streamgen import GDA, AdaptiveGDA, CategoricalNB, MultinomialNB, SpamFilter, Window
from streamgen.sklearn import Classifier
from tests.samples import EXACT_MODELS, fit_model, generate_samples, parametrize_all_models

WINE_FEATURES, WINE_LABELS = load_wine(return_X_y=True, as_frame=True)
TEXTS, SPAM_LABELS, _ = map(list, zip(*generate_samples(SpamFilter(), 200), strict=True))
CHECKED_MODELS = EXACT_MODELS | {"window": Window(GDA(), 1000), "adaptive": AdaptiveGDA()}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("empty_model", CHECKED_MODELS.values(), ids=CHECKED_MODELS)
@pytest.mark.slow
def test_sklearn_estimator_checks_pass(empty_model):
    order_dependent_checks = {
        f"check_sample_weight_equivalence_on_{layout}_data": "it depends on the order of the rows"
        for layout in ("dense", "sparse")
        if isinstance(empty_model, AdaptiveGDA)
    }
    check_estimator(Classifier(empty_model), expected_failed_checks=order_dependent_checks)


@parametrize_all_models
def test_partial_fit_equals_direct_learning(empty_model):
    rows = generate_samples(empty_model, 80)
    X, y, w = map(list, zip(*rows, strict=True))
    classifier = Classifier(empty_model).partial_fit(X[:1], y[:1], sample_weight=w[:1])
    classifier = pickle.loads(pickle.dumps(classifier))
    classifier.partial_fit(X[1:], y[1:], sample_weight=w[1:])
    model = fit_model(empty_model, rows)
    assert classifier.classes_.tolist() == model.classes
    assert classifier.predict_proba(X) == pytest.approx(model.predict_proba_many(X), abs=1e-6)
    assert classifier.predict(X).tolist() == model.predict_many(X).tolist()
    assert not any(empty_model.class_counts.values())


@pytest.mark.parametrize("convert_table", [pd.DataFrame, np.asarray, sparse.csc_matrix])
def test_gda_matches_sklearn_lda_for_each_table_format(convert_table):
    actual = (
        Classifier(GDA(ridge=0))
        .fit(convert_table(WINE_FEATURES), WINE_LABELS)
        .predict_proba(convert_table(WINE_FEATURES))
    )
    expected = (
        LinearDiscriminantAnalysis(solver="lsqr")
        .fit(WINE_FEATURES, WINE_LABELS)
        .predict_proba(WINE_FEATURES)
    )
    assert actual == pytest.approx(expected, abs=1e-7)


def test_frame_keeps_column_names_and_list_keeps_types():
    assert Classifier(GDA()).fit(WINE_FEATURES, WINE_LABELS).model_.features == list(WINE_FEATURES)
    model = Classifier(CategoricalNB()).fit([["red", 1], ["blue", None]], ["a", "b"]).model_
    assert set(model.vocabulary) == {(0, "red"), (1, 1), (0, "blue")}


def test_grid_search_in_pipeline_sets_model_parameters():
    def run_grid_search(classifier, name):
        search = GridSearchCV(make_pipeline(CountVectorizer(), classifier), {name: [0.01, 1, 100]})
        return search.set_params(scoring="neg_log_loss").fit(TEXTS, SPAM_LABELS).cv_results_

    actual = run_grid_search(Classifier(MultinomialNB()), "classifier__model__alpha")
    expected = run_grid_search(SklearnMultinomialNB(), "multinomialnb__alpha")
    assert actual["mean_test_score"] == pytest.approx(expected["mean_test_score"])


@pytest.mark.parametrize(
    "convert_table", [list, np.array, pd.Series, lambda x: pd.DataFrame({"text": x})]
)
def test_spam_filter_supports_cross_validation(convert_table):
    labels = np.array(SPAM_LABELS, int)
    scores = cross_val_score(
        Classifier(SpamFilter()), convert_table(TEXTS), labels, scoring="roc_auc"
    )
    assert scores.min() > 0.9


def test_window_parameters_are_set_on_clone():
    window = Window(GDA(), 10)
    new_params = {"model__size": 99, "model__model__ridge": 3.0, "model__thresholds": {2: 1e-12}}
    classifier = clone(Classifier(window).set_params(**new_params))
    assert new_params.items() <= classifier.get_params().items()
    assert (window.size, window.model.ridge, window.thresholds) == (10, 0.1, {})
    argmax_labels = classifier.fit(WINE_FEATURES, WINE_LABELS).classes_[
        classifier.predict_proba(WINE_FEATURES).argmax(axis=1)
    ]
    assert (classifier.predict(WINE_FEATURES) == 2).sum() > (argmax_labels == 2).sum()


def test_unknown_parameter_error_lists_valid_names():
    with pytest.raises(ValueError, match=r"'model__rige'.*model__ridge"):
        Classifier(GDA()).set_params(model__rige=1)


def test_declared_unlearned_class_has_zero_probability():
    classifier = Classifier(GDA()).partial_fit([[0], [1]], ["c", "c"], classes=["a", "c"])
    assert classifier.predict_proba([[0]]).tolist() == [[0, 1]]
    with pytest.raises(ValueError, match="feature"):
        classifier.partial_fit([[np.inf]], ["b"])
    assert classifier.classes_.tolist() == ["a", "c"]
