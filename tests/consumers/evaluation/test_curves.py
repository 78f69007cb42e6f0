"""Rolling and cumulative accuracy, compared with a direct computation."""

import numpy as np
import pytest

from streamgen.consumers.evaluation.curves import LearningCurve


@pytest.mark.parametrize("record_count", [3, 50, 1_000, 12_000])
def test_learning_curve_matches_exact_rolling_and_cumulative_accuracy(record_count):
    curve = LearningCurve()
    results = np.random.default_rng(0).random(record_count) < np.linspace(1, 0, record_count)
    for is_correct in results.tolist():
        curve.add_result(is_correct)

    ends, accuracies = curve.compute_rolling_accuracy()
    assert ends[-1] == record_count
    expected = [results[end - curve.window_size : end].mean() for end in ends]
    assert accuracies == pytest.approx(expected)

    ends, accuracies = curve.compute_cumulative_accuracy()
    assert accuracies == pytest.approx([results[:end].mean() for end in ends])
