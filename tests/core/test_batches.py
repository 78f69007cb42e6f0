"""The input and output formats of the `_many` methods."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from streamgen import GDA, AdaptiveGDA, BernoulliNB, CategoricalNB, MultinomialNB, Window
from streamgen.core import batches
from tests.samples import ALL_MODELS, fit_model, parametrize_exact_models

X = np.random.default_rng(0).poisson(1.0, (40, 5))
y = np.arange(40) % 3
COLUMN_NAMES = list("abcde")
TABLE_FACTORIES = {
    "array": lambda: X,
    "fortran float32": lambda: np.asfortranarray(X, np.float32),
    "strided": lambda: np.repeat(X.astype(float), 2, axis=1)[:, ::2],
    "read-only": lambda: np.frombuffer(X.astype(float).tobytes()).reshape(X.shape),
    "lists": X.tolist,
    "csr": lambda: sparse.csr_array(X),
    "coo": lambda: sparse.coo_matrix(X.astype(float)),
    "pandas": lambda: pd.DataFrame(X, columns=COLUMN_NAMES, index=range(100, 140)),
    "nullable pandas": lambda: pd.DataFrame(X, columns=COLUMN_NAMES).astype("Int64"),
    "sparse pandas": lambda: pd.DataFrame.sparse.from_spmatrix(
        sparse.csr_array(X), columns=COLUMN_NAMES
    ),
    "polars": lambda: pl.DataFrame(X, schema=COLUMN_NAMES),
}


@parametrize_exact_models
@pytest.mark.parametrize("table_format", TABLE_FACTORIES)
@pytest.mark.slow
def test_table_input_matches_dict_input(empty_model, table_format):
    table = TABLE_FACTORIES[table_format]()
    names = COLUMN_NAMES if hasattr(table, "columns") else range(5)
    dicts = [dict(zip(names, row, strict=True)) for row in X.tolist()]
    expected, model = (
        fit_model(empty_model, zip(dicts, y.tolist(), strict=True)),
        empty_model.clone(),
    )
    model.learn_many(table, pl.Series(y) if table_format == "polars" else y)
    probabilities, labels = model.predict_proba_many(table), model.predict_many(table)
    np.testing.assert_allclose(
        np.asarray(probabilities), expected.predict_proba_many(dicts), atol=1e-9
    )
    assert list(labels) == [model.predict_one(x) for x in dicts]
    assert type(probabilities) is (type(table) if hasattr(table, "columns") else np.ndarray)
    if "pandas" in table_format:
        assert list(probabilities.columns) == [0, 1, 2]
        assert probabilities.index.equals(table.index)
        assert labels.index.equals(table.index)


@parametrize_exact_models
def test_columns_are_matched_by_name(empty_model):
    frame, model = TABLE_FACTORIES["pandas"](), empty_model.clone()
    model.learn_many(frame, y)
    shuffled = frame[COLUMN_NAMES[::-1]].assign(extra=1)
    np.testing.assert_allclose(model.predict_proba_many(shuffled), model.predict_proba_many(frame))


@parametrize_exact_models
@pytest.mark.parametrize("table_format", ["array", "csr", "pandas", "polars"])
def test_empty_model_and_empty_batch_are_accepted(empty_model, table_format):
    table, model = TABLE_FACTORIES[table_format](), empty_model.clone()
    assert np.asarray(model.predict_proba_many(table)).size == 0
    assert list(model.predict_many(table)) == [None] * 40
    model.learn_many(table[:0], [])
    assert model.classes == []
    model.learn_many(table, y)
    assert len(model.predict_proba_many(table[:0])) == len(model.predict_many(table[:0])) == 0


@pytest.mark.parametrize("empty_model", [MultinomialNB(), BernoulliNB()])
def test_sparse_counts_stay_sparse(empty_model):
    columns = np.arange(50_000) * 40_000
    matrix = sparse.csr_array((np.ones(50_000), columns, np.arange(50_001)), (50_000, 2**31 + 9))
    model = empty_model.clone()
    model.learn_many(matrix, np.arange(50_000) % 2)
    assert list(model.predict_many(matrix[:4])) == [0, 1, 0, 1]
    assert model.predict_one({40_000: 1}) == 1


def test_duplicate_sparse_entries_count_as_one_presence():
    model = BernoulliNB()
    model.learn_many(sparse.csr_array(([1.0, 1.0], [0, 0], [0, 2]), shape=(1, 1)), ["a"])
    assert model.token_counts(0) == {"a": 1}


def test_sparse_index_out_of_range_is_rejected():
    matrix = sparse.csr_array(np.ones((2, 2)))
    matrix.indices[0] = 7
    with pytest.raises(ValueError, match="sparse matrix"):
        MultinomialNB().learn_many(matrix, [0, 1])


def test_non_numeric_column_error_names_column():
    for column in (["x", "y"], pd.to_datetime(["2020-01-01", "2020-01-02"])):
        for frame in (
            pd.DataFrame({"t": [1, 2], "invalid": column}),
            pd.DataFrame({"invalid": column}),
        ):
            with pytest.raises(ValueError, match="'invalid'"):
                GDA().learn_many(frame, [0, 1])


def test_categories_keep_column_types():
    model = CategoricalNB()
    model.learn_many(pl.DataFrame({"sky": ["clear", None], "wind": [1, 2]}), ["a", "b"])
    assert model.vocabulary == [("sky", "clear"), ("wind", 1), ("wind", 2)]


@pytest.mark.parametrize(
    "empty_model", [GDA("diagonal"), CategoricalNB(), Window(GDA(), 30), AdaptiveGDA()]
)
@pytest.mark.parametrize("table_format", ["csr", "sparse pandas"])
def test_dense_models_learn_sparse_input_in_atomic_blocks(empty_model, table_format, monkeypatch):
    table, expected, model = (
        TABLE_FACTORIES[table_format](),
        empty_model.clone(),
        empty_model.clone(),
    )
    expected.learn_many(table, y)
    probabilities = expected.predict_proba_many(table)
    monkeypatch.setattr(batches, "_MAX_BLOCK_CELLS", 35)
    assert len(list(batches.split_into_blocks(table))) == 6
    with pytest.raises(ValueError, match="missing"):
        model.learn_many(table, [*y[:-1], None])
    assert model.classes == []
    model.learn_many(table, y)
    np.testing.assert_allclose(model.predict_proba_many(table), probabilities, atol=1e-9)


TABULAR_MODELS = {
    name: empty_model
    for name, empty_model in ALL_MODELS.items()
    if empty_model.input_type != "messages"
}
parametrize_tabular_models = pytest.mark.parametrize(
    "empty_model", TABULAR_MODELS.values(), ids=TABULAR_MODELS
)


@parametrize_tabular_models
@pytest.mark.parametrize("table_format", [np.ma.array, list, lambda masked: masked.astype(float)])
def test_masked_cells_are_missing_values(empty_model, table_format):
    mask = np.random.default_rng(1).random(X.shape) < 0.2
    mask[0] = False
    table = table_format(np.ma.array(np.where(mask, 999, X), mask=mask))
    dicts = [
        {j: v for j, v in enumerate(row) if v != 999} for row in np.where(mask, 999, X).tolist()
    ]
    model, expected = empty_model.clone(), empty_model.clone()
    model.learn_many(table, y)
    expected.learn_many(dicts, y)
    np.testing.assert_allclose(model.predict_proba_many(table), expected.predict_proba_many(dicts))


@pytest.mark.parametrize(
    "empty_model", [GDA(), AdaptiveGDA(), MultinomialNB(), BernoulliNB()], ids=str
)
@pytest.mark.filterwarnings("ignore:.*masked element to nan")
def test_masked_dict_value_is_missing(empty_model):
    model = empty_model.clone()
    model.learn_many(X, y)
    model.learn_one({0: 1, 1: np.ma.masked}, 0)
    assert model.predict_proba_one({0: 2, 1: np.ma.masked}) == model.predict_proba_one({0: 2})


def test_masked_label_or_weight_is_rejected():
    masked = np.ma.array([1, 1], mask=[False, True])
    with pytest.raises(ValueError, match="label is missing"):
        GDA().learn_many(X[:2], masked)
    with pytest.raises(ValueError, match="weight"):
        GDA().learn_many(X[:2], [0, 1], masked)


@parametrize_tabular_models
@pytest.mark.parametrize(
    ("learn_format", "predict_format"),
    [("pandas", "array"), ("polars", "csr"), ("pandas", "lists"), ("array", "polars")],
)
def test_named_and_positional_columns_cannot_be_mixed(empty_model, learn_format, predict_format):
    model = empty_model.clone()
    model.learn_many(TABLE_FACTORIES[learn_format](), y)
    for method in {"predict_proba_many", "predict_many", "assess_many"} & set(dir(model)):
        with pytest.raises(ValueError, match="none of the columns of X"):
            getattr(model, method)(TABLE_FACTORIES[predict_format]())
    assert model.predict_proba_many([{"other": 1}]).sum() == pytest.approx(1)


def test_unknown_columns_are_ignored_for_tokens_and_rejected_for_features():
    frame, naive_bayes, gda = TABLE_FACTORIES["pandas"](), MultinomialNB(), GDA()
    for model in (naive_bayes, gda):
        model.learn_many(frame, y)
    renamed = frame.rename(columns=str.upper)
    assert naive_bayes.predict_proba_many(renamed).iloc[0].to_dict() == pytest.approx(
        naive_bayes.priors
    )
    with pytest.raises(ValueError, match="none of the columns of X"):
        gda.predict_proba_many(renamed)


@pytest.mark.parametrize("empty_model", [GDA(), GDA("diagonal"), AdaptiveGDA()], ids=repr)
@pytest.mark.slow
def test_wide_sample_does_not_widen_batch_matrix(empty_model):
    model, samples = empty_model.clone(), [dict(enumerate(row)) for row in X.tolist()] * 25
    model.learn_many(samples[:40], y)
    expected = model.predict_proba_many(samples)
    samples[500] = samples[500] | {f"f{i}": 1.0 for i in range(60_000)}
    tracemalloc.start()
    try:
        np.testing.assert_array_equal(model.predict_proba_many(samples), expected)
        if getattr(model, "covariance", None) == "diagonal":
            model.learn_many(samples, np.tile(y, 25))
        else:
            with pytest.raises(ValueError, match="60,005 features"):
                model.learn_many(samples, np.tile(y, 25))
        assert tracemalloc.get_traced_memory()[1] < 100e6  # a dense batch would take 480 MB
    finally:
        tracemalloc.stop()
    assert model.features == list(range(5))
