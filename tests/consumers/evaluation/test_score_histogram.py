"""ROC AUC and average precision, compared with scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from streamgen.consumers.evaluation.score_histogram import OneVsRestHistograms, ScoreHistogram


def test_auc_is_exact_with_tied_scores_and_late_class():
    rng = np.random.default_rng(0)
    labels = np.append(rng.integers(2, size=40_000), rng.integers(3, size=20_000))
    scores = (0.7 * rng.random((len(labels), 3)) + 0.3 * np.eye(3)[labels]).round(3)
    third_class_start = 40_010
    scores[:third_class_start, 2] = 0
    histograms = OneVsRestHistograms()
    for index, (label, row) in enumerate(zip(labels.tolist(), scores.tolist(), strict=True)):
        class_count = 2 if index < third_class_start else 3
        histograms.add_prediction(label, dict(enumerate(row[:class_count])))

    for label in range(3):
        expected = [
            compute_auc(labels == label, scores[:, label])
            for compute_auc in (average_precision_score, roc_auc_score)
        ]
        actual = [histograms[label].compute_pr_auc(), histograms[label].compute_roc_auc()]
        assert actual == pytest.approx(expected, abs=1e-12)


def test_histogram_over_capacity_rounds_scores_with_small_auc_error():
    rng = np.random.default_rng(0)
    is_positive = rng.random(100_000) < 0.05
    scores = 1 / (1 + np.exp(-rng.normal(12 * is_positive - 6, 7)))  # mostly very near 0 or 1
    histogram = ScoreHistogram()
    for indices in np.split(np.arange(len(scores)), 10):
        histogram.add_scores(scores[indices], is_positive[indices], capacity=2_000)

    assert len(histogram.compute_precision_recall_curve().recalls) <= 2_000
    expected_pr_auc = average_precision_score(is_positive, scores)
    assert histogram.compute_pr_auc() == pytest.approx(expected_pr_auc, abs=1e-3)
    expected_roc_auc = roc_auc_score(is_positive, scores)
    assert histogram.compute_roc_auc() == pytest.approx(expected_roc_auc, abs=1e-4)


def test_undefined_auc_is_none():
    histograms = OneVsRestHistograms()
    histograms.add_prediction("a", {"a": 0.6, "b": 0.4})
    assert [histograms[label].compute_pr_auc() for label in "abc"] == [1, None, None]
    assert histograms["a"].compute_roc_auc() is None
