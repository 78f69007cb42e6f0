"""Simulations of a mail server's labelling conditions on a stream, for tests and benchmarks."""

import random
import re
from collections import Counter, deque

import numpy as np

#: Every simulation starts with this many labeled messages, whose verdicts are not counted.
WARM_UP = 300
STREAMS = ("spamassassin", "enron1", "enron2", "enron4", "sms", "chinese")

_REPORT_DELAY_MESSAGES = 100
_REPORT_PROBABILITY = 0.3


def compute_verdict_rates(outcomes):
    """Return the spam recall, false positive rate and unsure rate of ham, in percent.

    `outcomes` is a list of (label, verdict) pairs, of which the first `WARM_UP` are skipped.
    """
    counts = Counter(outcomes[WARM_UP:])
    class_totals = Counter(y for y, _ in outcomes[WARM_UP:])
    cases = (True, "spam"), (False, "spam"), (False, "unsure")
    return np.array([100 * counts[y, verdict] / class_totals[y] for y, verdict in cases])


def simulate_label_noise(model, stream, noise_rate, seed=0):
    """Flip each label with probability `noise_rate`, and return `compute_verdict_rates`."""
    rng, outcomes = random.Random(seed), []
    for x, y in stream:
        outcomes.append((y, model.verdict_one(x)))
        model.learn_one(x, y != (rng.random() < noise_rate))
    return compute_verdict_rates(outcomes)


def simulate_error_reports(model, stream, confirm=True, seed=0):
    """Label only some of the errors, after a delay, and return `compute_verdict_rates`.

    With `confirm`, the other spam and ham verdicts are passed to `confirm_one`.
    """
    rng, outcomes, pending = random.Random(seed), [], deque()
    for x, y in stream:
        outcomes.append((y, verdict := model.verdict_one(x)))
        if len(outcomes) <= WARM_UP:
            model.learn_one(x, y)
            continue
        pending.append((x, y, verdict))
        if len(pending) > _REPORT_DELAY_MESSAGES:
            x, y, verdict = pending.popleft()
            if y != (verdict == "spam") and rng.random() < _REPORT_PROBABILITY:
                model.learn_one(x, y)
            elif confirm and verdict != "unsure":
                model.confirm_one(x, verdict == "spam")
    return compute_verdict_rates(outcomes)


def simulate_ham_padding(model, stream, prepend, seed=0):
    """Pad each spam with the text of an earlier ham, and return the percentage classified ham."""
    rng, ham_messages, is_missed = random.Random(seed), [], []
    for index, (x, y) in enumerate(stream):
        if not y:
            ham_messages.append(x)
        elif index >= WARM_UP:
            padded = _pad_with_ham(x, rng.choice(ham_messages), prepend)
            is_missed.append(model.verdict_one(padded) == "ham")
        model.learn_one(x, y)
    return 100 * np.mean(is_missed)


def _pad_with_ham(spam, ham, prepend):
    if isinstance(spam, str):
        return f"{ham}\n{spam}" if prepend else f"{spam}\n{ham}"
    offset = spam.find(b"\n\n") if prepend else len(spam)
    return spam[:offset] + ham[ham.find(b"\n\n") :] + spam[offset:]


def simulate_five_users(model, stream, others_only_confirm):
    """Spread `stream` over five users, of whom user 0 labels the largest mailing list spam.

    Return the percentage of that list classified spam in the second half of the stream: for user 0,
    and for the others. With `others_only_confirm`, the others give no labels after the warm-up.
    """
    list_ids = [None if y else _find_list_id(x) for x, y in stream]
    ((largest_list_id, _),) = Counter(filter(None, list_ids)).most_common(1)
    reporter_results, other_results = [], []
    for index, (x, y) in enumerate(stream):
        user, is_list_mail = index % 5, list_ids[index] == largest_list_id
        verdict = model.verdict_one(x, user=user)
        if is_list_mail and 2 * index >= len(stream):
            (other_results if user else reporter_results).append(verdict == "spam")
        if user == 0 or not others_only_confirm or index < WARM_UP:
            model.learn_one(x, y or (is_list_mail and user == 0), user=user)
        elif verdict != "unsure":
            model.confirm_one(x, verdict == "spam", user=user)
    return 100 * np.mean(reporter_results), 100 * np.mean(other_results)


def _find_list_id(raw):
    match = re.search(rb"(?im)^List-Id:.*<(.*)>", raw.partition(b"\n\n")[0])
    return match[1] if match else None
