"""The per-user models that are added to the shared filter."""

import math
import random

import pytest

from streamgen import SpamFilter
from streamgen.persistence import model_file
from tests.spam.generated import HAM, SPAM, compute_probe_scores, generate_texts, train_filter


def generate_newsletter(seed):
    words = random.Random(seed).choices(HAM.split(), k=8)
    return f"the weekly garden letter from our club: {' '.join(words)}. see you at the meeting"


@pytest.fixture
def model():
    """A filter for which the newsletter is ham, but which the user "ann" has labeled spam."""
    model = train_filter(
        generate_texts(600) + [(generate_newsletter(seed), False) for seed in range(10)]
    )
    for seed, (x, y) in enumerate(generate_texts(30, seed=3), 10):
        model.learn_one(generate_newsletter(seed), True, user="ann")
        model.learn_one(x, y, user="ann")
    return model


def test_user_labels_change_only_that_users_verdicts(model):
    verdicts = [
        model.verdict_one(generate_newsletter(99), user) for user in ("ann", " ANN", "bob", None)
    ]
    assert verdicts == ["spam", "spam", "ham", "ham"]
    assert [model.verdict_one(x, "ann") for x in (SPAM, HAM)] == ["spam", "ham"]


def test_new_user_gets_exact_shared_probability(model):
    shared = model.predict_proba_one(generate_newsletter(99))
    assert all(
        model.predict_proba_one(generate_newsletter(99), user) == shared for user in range(200)
    )


def test_batch_methods_take_one_user_per_row(model):
    X, users = [generate_newsletter(99)] * 2, ["ann", None]
    assert model.predict_many(X, users).tolist() == [True, False]
    batched = model.clone(include_attributes=True)
    batched.learn_many(X, [False, True], users=users)
    for x, y, user in zip(X, [False, True], users, strict=True):
        model.learn_one(x, y, user=user)
    assert model_file.serialize_model(model) == model_file.serialize_model(batched)
    with pytest.raises(
        ValueError, match="users must have one value for each of the 2 samples; got 1"
    ):
        model.predict_proba_many(X, ["ann"])


def test_users_label_and_unlearn_same_message_independently():
    model = train_filter()
    model.learn_one(HAM, False, id="m", user="bob")
    scores_before = compute_probe_scores(model)
    p_spam_before = model.predict_proba_one(HAM, "ann")[True]
    model.learn_one(HAM, True, id="m", user="ann")
    assert model.predict_proba_one(HAM, "ann")[True] > 10 * p_spam_before
    with pytest.raises(ValueError, match="for this user"):
        model.unlearn_one(HAM, True, id="m", user="bob")
    model.unlearn_one(HAM, True, id="m", user="ann")
    assert compute_probe_scores(model) == pytest.approx(scores_before, rel=1e-6)
    assert model.predict_proba_one(HAM, "ann")[True] == pytest.approx(p_spam_before, rel=1e-6)


def test_user_weights_are_bounded_by_max_tokens():
    model = SpamFilter(max_tokens=5_000)
    model.learn_many(*zip(*generate_texts(200), strict=True))
    for user, (x, y) in enumerate(generate_texts(3_000, seed=1)):
        model.learn_one(x, y != (user % 10 == 0), user=user)
    assert model.token_count <= 5_000
    assert [model.verdict_one(x) for x in (SPAM, HAM)] == ["spam", "ham"]


def test_explanation_parts_sum_to_log_odds_and_include_user_term(model):
    message = {
        "from": "club@example.org",
        "subject": "weekly garden",
        "text": generate_newsletter(99),
    }
    explanation = model.explain_one(message, user="ann")
    probabilities = model.predict_proba_one(message, "ann")
    assert sum(explanation.parts.values()) == pytest.approx(explanation.log_odds)
    assert 1 / (1 + math.exp(explanation.log_odds)) == pytest.approx(probabilities[False])
    assert explanation.parts["this user's taste"] > 0 > explanation.parts["subject"]
    assert "this user's taste" not in model.explain_one(message).parts
