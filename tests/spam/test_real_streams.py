import statistics

import numpy as np
import pytest
from sklearn.metrics import log_loss

from streamgen import SpamFilter
from tests.corpora import (
    compute_ranking_error,
    get_best_peer_error,
    list_stream_names,
    load_mail_stream,
    replay_mail_stream,
)
from tests.spam import regimes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def streams(corpora):
    return {name: load_mail_stream(name) for name in list_stream_names("mail")}


def test_filter_outranks_peers_and_is_calibrated(streams):
    runs = {name: replay_mail_stream(stream, SpamFilter()) for name, stream in streams.items()}
    ratios = [
        compute_ranking_error(y, p) / get_best_peer_error(name) for name, (y, p, _) in runs.items()
    ]
    assert statistics.geometric_mean(ratios) <= 0.22
    assert max(ratios) <= 1.1
    assert max(log_loss(y, p) for y, p, _ in runs.values()) <= 0.05
    labels, _, verdicts = map(np.concatenate, zip(*runs.values(), strict=True))
    assert np.mean(verdicts[~labels] == "spam") <= 0.001
    assert np.mean(verdicts[labels] == "spam") >= 0.8


def test_small_filter_adapts_to_consecutive_streams(streams):
    model = SpamFilter(max_tokens=100_000)
    for name in ("enron1", "chinese", "enron4", "sms"):
        labels, probabilities, _ = replay_mail_stream(streams[name], model)
        assert compute_ranking_error(labels[500:], probabilities[500:]) < get_best_peer_error(name)
        assert model.token_count <= 100_000


@pytest.mark.parametrize(("noise_rate", "min_recall"), [(0, 93), (0.02, 90), (0.05, 85)])
def test_spam_recall_stays_high_under_label_noise(streams, noise_rate, min_recall):
    runs = [
        regimes.simulate_label_noise(SpamFilter(), streams[name], noise_rate)
        for name in regimes.STREAMS
    ]
    recall, false_positive_rate, _ = np.mean(runs, axis=0)
    assert recall >= min_recall
    assert false_positive_rate <= 0.1


def test_confirmations_keep_unsure_ham_rate_low(streams):
    runs = [regimes.simulate_error_reports(SpamFilter(), streams[name]) for name in regimes.STREAMS]
    assert np.mean(runs, axis=0)[2] <= 3


@pytest.mark.parametrize("others_only_confirm", [False, True])
def test_one_users_spam_labels_on_mailing_list_do_not_affect_others(streams, others_only_confirm):
    reporter_spam_rate, others_spam_rate = regimes.simulate_five_users(
        SpamFilter(), streams["spamassassin"], others_only_confirm
    )
    assert reporter_spam_rate >= 80
    assert others_spam_rate <= 1
