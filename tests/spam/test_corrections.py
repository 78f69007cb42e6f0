import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgen import SpamFilter
from streamgen.persistence import model_file
from streamgen.spam import state
from tests.spam.generated import (
    HAM,
    SPAM,
    build_mail,
    compute_probe_scores,
    generate_texts,
    train_filter,
)

SENDER_HEADERS = (
    "From: ann@example.org",
    "Date: 3 Jan 2024 10:00:00 +0000",
    "Message-ID: <1@example.org>",
)
DELIVERY_HEADERS = (
    "Return-Path: <ann@example.org>",
    "Delivered-To: bob",
    "Received: from a by b; today",
)


def test_repeated_label_leaves_model_unchanged():
    model = train_filter()
    model.learn_one(SPAM, False, id=7)
    serialized_before = model_file.serialize_model(model)
    model.learn_many([SPAM, SPAM], [False, False], ids=[7, "7"])
    assert model_file.serialize_model(model) == serialized_before


@pytest.mark.parametrize("weight", [1, 0.3, 2.5])
def test_corrected_label_equals_learning_correct_label(weight):
    corrected, expected = train_filter(), train_filter()
    corrected.learn_one(HAM, True, w=weight, id="m")
    corrected.learn_one(HAM, False, id="m")
    expected.learn_one(HAM, False, id="m")
    assert corrected.class_counts == pytest.approx(expected.class_counts, abs=1e-12)
    assert compute_probe_scores(corrected) == pytest.approx(
        compute_probe_scores(expected), rel=1e-9
    )


def test_late_unlearn_removes_all_token_counts():
    model = train_filter()
    model.learn_one("zebra quagga", True, id="m")
    model.learn_many(*zip(*generate_texts(100, seed=1), strict=True))
    assert model.explain_one("zebra quagga")["zebra quagga"] > 0
    model.unlearn_one("zebra quagga", True, id="m")
    assert "zebra quagga" not in model.explain_one("zebra quagga")


def test_unlearn_subtracts_only_undecayed_weight(monkeypatch):
    monkeypatch.setattr(state, "_COUNT_HALF_LIFE_LABELS", 202)
    monkeypatch.setattr(state, "_CALIBRATION_HALF_LIFE_LABELS", 202)
    model, expected = train_filter(), train_filter()
    model.learn_one("", False, w=1e-300)
    model.learn_one(SPAM, False, id="m")
    model.unlearn_one(SPAM, False, id="m")
    expected.learn_many(["", ""], [False, False], w=1e-300)
    assert compute_probe_scores(expected) != pytest.approx(
        compute_probe_scores(train_filter()), rel=1e-3
    )
    assert compute_probe_scores(model) == pytest.approx(compute_probe_scores(expected), rel=1e-9)


def test_unlearn_removes_words_from_model_file():
    model = train_filter([("confidential", True)])
    assert b"confidential" in model_file.serialize_model(model)
    model.unlearn_one("confidential", True)
    assert b"confidential" not in model_file.serialize_model(model)


def test_same_id_with_different_content_is_separate_message():
    model = SpamFilter()
    model.learn_many([SPAM, HAM], [True, False], ids=["m", "m"])
    assert model.class_counts == {False: 1, True: 1}


def test_correction_matches_message_with_verdict_header_and_tag():
    model = SpamFilter()
    model.learn_one(build_mail(HAM, "Subject: Plans"), True, id="m")
    model.learn_one(build_mail(HAM, "X-Spam-Flag: YES", "Subject: [SPAM] Plans"), False, id="m")
    assert model.class_counts == {False: 1, True: 0}


@pytest.mark.parametrize("id", [None, "m"])
def test_unlearn_reverts_learn(id):
    model = train_filter()
    model.learn_one(SPAM, False, w=2, id=id)
    model.unlearn_one(SPAM, False, w=2, id=id)
    assert model.class_counts == train_filter().class_counts
    assert compute_probe_scores(model) == pytest.approx(
        compute_probe_scores(train_filter()), rel=1e-9
    )


def test_unlearn_accepts_partial_weight():
    model, expected = train_filter(), train_filter()
    model.learn_one(SPAM, False, w=2)
    model.unlearn_one(SPAM, False, w=1.5)
    expected.learn_one(SPAM, False, w=0.5)
    assert compute_probe_scores(model) == pytest.approx(compute_probe_scores(expected), rel=1e-9)


@pytest.mark.parametrize(
    "overrides", [{"x": HAM}, {"y": False}, {"id": "other"}, {"id": None, "w": 2}]
)
def test_unlearn_rejects_unknown_label(overrides):
    model = train_filter()
    model.learn_many([SPAM, SPAM], [True, True], ids=["m", None])
    serialized_before = model_file.serialize_model(model)
    with pytest.raises(ValueError, match="was not learned"):
        model.unlearn_one(**{"x": SPAM, "y": True, "id": "m"} | overrides)
    assert model_file.serialize_model(model) == serialized_before


def test_undo_log_is_bounded_by_max_history():
    model = SpamFilter(max_history=10)
    model.learn_many([SPAM] * 25, [True] * 25, ids=range(25))
    model.unlearn_one(SPAM, True, id=15)
    with pytest.raises(ValueError, match="not among the last 10 labels"):
        model.unlearn_one(SPAM, True, id=14)
    assert len(model._state.undo_log._rows_by_key) == 10


@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from([True, False, None])), max_size=60))
def test_class_counts_equal_active_labels(events):
    model, active_labels = SpamFilter(), {}
    for id, label in events:
        if label is not None:
            model.learn_one(f"message {id}", label, id=id)
            active_labels[id] = label
        elif id in active_labels:
            model.unlearn_one(f"message {id}", active_labels.pop(id), id=id)
    assert model.class_counts == {y: list(active_labels.values()).count(y) for y in (False, True)}
    for id, label in active_labels.items():
        model.unlearn_one(f"message {id}", label, id=id)
    assert compute_probe_scores(model) == pytest.approx(
        compute_probe_scores(SpamFilter()), abs=1e-9
    )


def test_label_replaces_pseudo_label_but_not_conversely():
    model, expected = train_filter(), train_filter()
    for spam_filter in (model, expected):
        spam_filter.learn_one(SPAM, False)
    model.confirm_one(build_mail(HAM, *SENDER_HEADERS), False)
    for spam_filter in (model, expected):
        spam_filter.learn_one(build_mail(HAM, *SENDER_HEADERS), True)
    model.confirm_one(build_mail(HAM, *SENDER_HEADERS), False)
    assert model.predict_proba_one(HAM) == pytest.approx(expected.predict_proba_one(HAM))


@pytest.mark.parametrize("id", [None, "m"])
def test_mail_is_deduplicated_despite_delivery_headers(id):
    model = SpamFilter()
    for headers in (SENDER_HEADERS, SENDER_HEADERS, DELIVERY_HEADERS + SENDER_HEADERS):
        model.learn_one(build_mail(HAM, *headers), True, id=id)
    assert model.class_counts == {False: 0, True: 1}
    model.learn_one(build_mail(HAM, *DELIVERY_HEADERS, *SENDER_HEADERS), False, id=id)
    assert model.class_counts == {False: 1, True: 0}
    model.unlearn_one(build_mail(HAM, *SENDER_HEADERS), False, id=id)
    assert model.class_counts == {False: 0, True: 0}


def test_reused_message_id_does_not_replace_label():
    model = SpamFilter()
    model.learn_many(
        [build_mail(HAM, *SENDER_HEADERS), build_mail(SPAM, *SENDER_HEADERS)], [False, True]
    )
    assert model.class_counts == {False: 1, True: 1}


def test_equal_texts_without_id_are_separate_samples():
    model = train_filter([(HAM, False), (HAM, False), (build_mail(HAM), False)] * 2)
    assert model.class_counts[False] == 6
