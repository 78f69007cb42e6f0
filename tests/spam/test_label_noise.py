"""Learning from noisy labels, and from pseudo-labels when users report only errors."""

import random

import pytest

from streamgen.persistence import model_file
from tests.spam.generated import HAM, generate_texts, train_filter


@pytest.mark.parametrize("noise_rate", [0, 0.03, 0.1])
def test_noise_rate_is_estimated_and_verdicts_stay_confident(noise_rate):
    rng = random.Random(1)
    model = train_filter([(x, y != (rng.random() < noise_rate)) for x, y in generate_texts(3_000)])
    assert model.wrong_label_share == pytest.approx(noise_rate, abs=0.012)
    is_correct = [
        model.verdict_one(x) == ("spam" if y else "ham") for x, y in generate_texts(300, seed=5)
    ]
    assert sum(is_correct) > 290


def test_repeated_reports_overturn_confident_verdict():
    model, campaign = train_filter(generate_texts(2_000)), f"{HAM} at zebra quagga dot example"
    for (x, y), index in zip(generate_texts(10, seed=2), range(10), strict=True):
        model.learn_one(f"{campaign} {index}", True)
        model.learn_one(x, y)
    assert model.verdict_one(campaign) == "spam"


def test_pseudo_labels_are_learned_only_within_confirmation_budget():
    model = train_filter()
    serialized_before, counts = model_file.serialize_model(model), model.class_counts
    model.confirm_one(HAM, False)
    assert model_file.serialize_model(model) == serialized_before

    model.learn_one("the budget report on zebra", True)
    p_spam_before = model.predict_proba_one("the report on zebra")[True]
    for _ in range(100):
        model.confirm_one("the report on zebra", False)
    assert model.predict_proba_one("the report on zebra")[True] < p_spam_before
    assert model.class_counts == {False: counts[False], True: counts[True] + 1}
    serialized_before = model_file.serialize_model(model)
    model.confirm_one(HAM, False)
    assert model_file.serialize_model(model) == serialized_before
