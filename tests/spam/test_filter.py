import copy
import math
import os
import random
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import checks, evaluate, metrics

import streamgen
from streamgen import SpamFilter
from streamgen.mail import MAX_MESSAGE_BYTES
from streamgen.persistence import model_file
from streamgen.spam import filter as filter_module
from tests.spam.generated import (
    HAM,
    SPAM,
    build_mail,
    compute_probe_scores,
    generate_texts,
    train_filter,
)


def test_filter_passes_all_river_checks():
    assert not SpamFilter()._unit_test_skips()
    checks.check_estimator(SpamFilter())


def test_filter_runs_in_river_progressive_validation():
    samples = [({"body": x}, y) for x, y in generate_texts(300)]
    accuracy = evaluate.progressive_val_score(samples, SpamFilter(), metrics.Accuracy(), delay=5)
    assert accuracy.get() > 0.93


def test_empty_filter_predicts_even_odds():
    assert SpamFilter().predict_proba_one(SPAM) == {False: 0.5, True: 0.5}


def test_verdict_applies_cutoffs():
    model = train_filter()
    assert [model.verdict_one(x) for x in (SPAM, HAM)] == ["spam", "ham"]
    model.mutate({"spam_cutoff": 0.7, "ham_cutoff": 0.4})
    assert [model.verdict(p) for p in (0.4, 0.41, 0.69, 0.7)] == ["ham", "unsure", "unsure", "spam"]


def test_verdict_is_unsure_until_ten_labels_per_class():
    model = train_filter([(x, y) for x, y in generate_texts(200) if not y] + [(SPAM, True)] * 9)
    assert {model.verdict(0.0), model.verdict(1.0)} == {"unsure"}
    model.learn_one(SPAM, True)
    assert model.verdict(1.0) == "spam"


@pytest.mark.parametrize("cutoff", [0.1, 1.5, math.nan, "0.9", None])
def test_invalid_cutoff_is_rejected_and_not_stored(cutoff):
    model = SpamFilter()
    with pytest.raises(ValueError, match="cutoffs"):
        model.spam_cutoff = cutoff
    assert model.spam_cutoff == 0.95


def test_bulk_import_gives_confident_verdicts_in_either_order():
    ham_first = train_filter(sorted(generate_texts(400), key=lambda sample: sample[1]))
    spam_first = train_filter(sorted(generate_texts(400), key=lambda sample: not sample[1]))
    assert [ham_first.verdict_one(x) for x in (SPAM, HAM)] == ["spam", "ham"]
    assert compute_probe_scores(ham_first) == compute_probe_scores(spam_first)


def test_unknown_words_do_not_turn_ham_into_spam():
    model = train_filter([("hi " * 100, False), ("buy " * 10, True)])
    assert model.predict_one("hi") is False
    assert model.predict_one("hi foo bar baz") is False


def test_learning_empty_message_keeps_prior():
    assert train_filter([({}, True)]).predict_proba_one({"a": 1}) == {False: 0.5, True: 0.5}


def test_weight_two_equals_repeated_sample():
    weighted, repeated = train_filter(), train_filter()
    weighted.learn_one("prize meeting", True, w=2)
    repeated.learn_many(["prize meeting"] * 2, [True] * 2)
    assert model_file.serialize_model(weighted) == model_file.serialize_model(repeated)


def test_huge_weight_is_counted_but_does_not_dominate():
    model = train_filter()
    model.learn_one(SPAM, True, w=1e30)
    assert model.class_counts[True] == pytest.approx(1e30)
    assert model.verdict_one(HAM) == "ham"


def test_boolean_and_integer_labels_map_to_two_classes():
    model = SpamFilter()
    model.learn_many([SPAM, HAM], np.array([1, 0]))
    for label in (0, np.False_, np.int8(1)):
        model.learn_one(HAM, label)
    assert model.class_counts == {False: 3, True: 2}


@pytest.mark.parametrize(
    "invalid",
    [
        *({"y": y} for y in ("spam", 2, 0.5, None)),
        *({"w": w} for w in (-1, math.nan, "2")),
        *({"x": x} for x in (None, 3, {"body": ["a"]})),
        *({"id": id} for id in (1.5, True, b"m")),
    ],
)
def test_rejected_sample_leaves_model_unchanged(invalid):
    model = train_filter()
    serialized_before = model_file.serialize_model(model)
    valid = {"x": SPAM, "y": False, "w": 1.0, "id": "m"}
    with pytest.raises((TypeError, ValueError), match="must be"):
        model.learn_one(**valid | invalid)
    with pytest.raises((TypeError, ValueError), match="must be"):
        model.learn_many(*([valid[name], (valid | invalid)[name]] for name in valid))
    assert model_file.serialize_model(model) == serialized_before


@pytest.mark.parametrize(
    "make_sample", [str, str.encode, lambda text: {"a": text[:9], "b": text[9:]}]
)
def test_oversized_message_is_rejected(make_sample):
    with pytest.raises(ValueError, match="larger than the limit"):
        SpamFilter().predict_proba_one(make_sample("x" * (MAX_MESSAGE_BYTES + 1)))


@pytest.mark.parametrize(
    "make_batch",
    [
        list,
        np.array,
        pd.Series,
        pl.Series,
        lambda texts: pd.DataFrame({"text": texts, "subject": None}),
        lambda texts: pl.DataFrame({"body": texts}),
        lambda texts: [{"body": text} for text in texts],
    ],
)
def test_batch_methods_equal_single_sample_methods(make_batch):
    texts, labels = map(list, zip(*generate_texts(200), strict=True))
    sequential, batched, X = train_filter(), SpamFilter(), make_batch(texts)
    batched.learn_many(X, labels)
    assert model_file.serialize_model(batched) == model_file.serialize_model(sequential)
    expected = [sequential.predict_proba_one(text)[True] for text in texts]
    assert np.asarray(batched.predict_proba_many(X))[:, 1].tolist() == expected
    assert list(batched.predict_many(X)) == [p > 0.5 for p in expected]
    assert str(X) == str(make_batch(texts))


def test_prediction_leaves_model_unchanged():
    model = SpamFilter()
    for x, y in generate_texts(200):
        model.predict_proba_one(x)
        if y:
            model.explain_one("never learned")
        model.learn_one(x, y)
    assert model_file.serialize_model(model) == model_file.serialize_model(train_filter())


@pytest.mark.parametrize("x", [SPAM, build_mail(SPAM), {"body": SPAM}])
def test_predict_then_learn_parses_message_once(x, monkeypatch):
    calls, normalize = [], filter_module.normalize_message
    monkeypatch.setattr(
        filter_module, "normalize_message", lambda x: calls.append(x) or normalize(x)
    )
    model = SpamFilter()
    model.predict_proba_one(x)
    model.learn_one(x, True)
    assert len(calls) == 1


def test_mutated_dict_is_parsed_again():
    model, x = train_filter(), {"body": SPAM}
    assert model.predict_one(x) is True
    x["body"] = HAM
    assert model.predict_one(x) is False


def test_loaded_filter_continues_bit_for_bit_through_eviction(tmp_path):
    model = train_filter(max_tokens=1000, max_history=50)
    model.spam_cutoff = 0.8
    model.learn_one(SPAM, False, id="m")
    model.save(tmp_path / "model")
    loaded = streamgen.load(tmp_path / "model")
    for spam_filter in (model, loaded):
        spam_filter.learn_one(SPAM, True, id="m")
        spam_filter.learn_many(*zip(*generate_texts(300, seed=1), strict=True))
    assert loaded.spam_cutoff == 0.8
    assert model_file.serialize_model(loaded) == model_file.serialize_model(model)


@pytest.mark.slow
def test_results_are_independent_of_hash_seed():
    program = (
        "from tests.spam.generated import *; m = train_filter();"
        "m.learn_one({'b': SPAM, 'a': HAM}, True, id='m'); print(compute_probe_scores(m))"
    )
    model = train_filter()
    model.learn_one({"a": HAM, "b": SPAM}, True, id="m")
    environment = os.environ | {"PYTHONHASHSEED": "123", "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.strip() == str(compute_probe_scores(model))


@pytest.mark.parametrize(
    ("statistic", "key"), [("tokens", "ham"), ("receipts", "weight"), ("calibration", "mean")]
)
def test_state_with_mismatched_shape_is_rejected(statistic, key):
    saved = copy.deepcopy(train_filter().__getstate__())
    saved["statistics"][statistic][key] = saved["statistics"][statistic][key][:-1]
    with pytest.raises(ValueError, match="shape"):
        SpamFilter().__setstate__(saved)


@pytest.mark.parametrize(
    ("statistic", "key"), [("tokens", "spam"), ("receipts", "count_weight"), ("totals", "grams")]
)
def test_state_with_missing_key_is_rejected(statistic, key):
    saved = train_filter().__getstate__()
    del saved["statistics"][statistic][key]
    with pytest.raises(KeyError, match=key):
        SpamFilter().__setstate__(saved)


def test_model_file_is_small_after_few_labels():
    assert len(model_file.serialize_model(train_filter(generate_texts(10)))) < 30_000


def test_eviction_removes_rare_tokens_and_keeps_frequent_ones():
    model = train_filter(max_tokens=3000, max_history=100)
    for index, (x, y) in enumerate(generate_texts(2000, seed=1)):
        model.learn_one(f"{index * 7919:x} {index**3} z{index}", index % 2)
        model.learn_one(x, y)
    assert model.token_count <= 3000
    assert len(model_file.serialize_model(model)) < 100_000
    assert model.predict_proba_one(SPAM)[True] > 0.9 > 0.1 > model.predict_proba_one(HAM)[True]


def test_filter_adapts_to_swapped_classes():
    model = train_filter(
        generate_texts(1000) + [(x, not y) for x, y in generate_texts(500, seed=1)]
    )
    assert (model.predict_one(SPAM), model.predict_one(HAM)) == (False, True)


def test_concurrent_prediction_sees_only_complete_updates():
    samples, reference = generate_texts(1000), SpamFilter(max_tokens=2000)
    expected_scores = {0.5}
    for x, y in samples:
        reference.learn_one(x, y)
        expected_scores.add(reference.predict_proba_one(SPAM)[True])
    model, observed_scores = SpamFilter(max_tokens=2000), set()
    learner_thread = threading.Thread(target=lambda: [model.learn_one(x, y) for x, y in samples])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        learner_thread.start()
        while learner_thread.is_alive():
            observed_scores.add(model.predict_proba_one(SPAM)[True])
    finally:
        sys.setswitchinterval(interval)
    assert observed_scores <= expected_scores
    assert model_file.serialize_model(model) == model_file.serialize_model(reference)


@pytest.mark.parametrize(
    "filler",
    ["We met on Tuesday and talked. " * 100_000, " \n" * 500_000],
    ids=["prose", "blank"],
)
def test_long_filler_does_not_hide_message(filler):
    model = train_filter()
    assert model.predict_proba_one(filler + SPAM)[True] > 0.9
    assert model.predict_proba_one(filler + SPAM + " " + filler)[True] > 0.5
    assert model.predict_proba_one(filler + HAM)[True] < 0.1


@pytest.mark.parametrize(
    ("order", "term_name"), [(1, "(opens like spam)"), (-1, "(ends like spam)")]
)
def test_score_floor_keeps_spam_padded_with_ham_unsure(order, term_name):
    rng = random.Random(0)

    def generate_text(is_spam, word_count):
        return " ".join(f"{'hs'[is_spam]}{rng.randrange(300)}" for _ in range(word_count))

    model = train_filter([(generate_text(index % 2, 40), index % 2) for index in range(300)])
    padded = "\n".join([generate_text(True, 30), generate_text(False, 300)][::order])
    assert model.explain_one(padded)[term_name] > 1
    assert [model.verdict_one(x) for x in (padded, generate_text(False, 300))] == ["unsure", "ham"]
