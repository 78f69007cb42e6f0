"""One-vs-rest ROC and precision-recall curves, computed from histograms in bounded memory."""

from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamgen.core.validation import Label
from streamgen.jit import FloatArray

# Distinct scores are stored exactly up to these limits, and are rounded beyond them.
_MAX_SCORES_PER_CLASS = 200_000
_MAX_TOTAL_SCORES = 1_000_000
# Probabilities are buffered up to this count, because array updates are fastest in bulk.
_MAX_BUFFERED_PROBABILITIES = 2**16
# Rounding starts by truncating this many of the 52 mantissa bits, which leaves six decimal digits.
_MIN_TRUNCATED_BITS = 32


class PrecisionRecallCurve(NamedTuple):
    recalls: FloatArray
    precisions: FloatArray


class RocCurve(NamedTuple):
    false_positive_rates: FloatArray
    true_positive_rates: FloatArray


class ScoreHistogram:
    """The numbers of positive and negative records at each distinct score of one class.

    `initial_negative_count` is the number of records scored before the class first appeared. They
    count as negatives with a score of 0.
    """

    def __init__(self, initial_negative_count: int = 0) -> None:
        self._scores: FloatArray = np.zeros(1)
        self._positive_counts: np.ndarray = np.zeros(1)
        self._negative_counts: np.ndarray = np.full(1, initial_negative_count)
        self._truncated_bits = 0

    def add_scores(self, scores: FloatArray, is_positive: NDArray[np.bool_], capacity: int) -> None:
        """Add one score per record, then round until at most `capacity` distinct scores remain."""
        self._scores = np.concatenate([self._scores, scores])
        self._positive_counts = np.concatenate([self._positive_counts, is_positive])
        self._negative_counts = np.concatenate([self._negative_counts, ~is_positive])
        self._merge_equal_scores()
        while len(self._scores) > capacity:
            self._truncated_bits = max(self._truncated_bits + 1, _MIN_TRUNCATED_BITS)
            self._merge_equal_scores()

    def compute_precision_recall_curve(self) -> PrecisionRecallCurve | None:
        """Return the curve by decreasing threshold; None if there are no positives."""
        if not self._positive_counts.any():
            return None
        true_positives, false_positives = self._compute_cumulative_counts()
        return PrecisionRecallCurve(
            recalls=true_positives / true_positives[-1],
            precisions=true_positives / (true_positives + false_positives),
        )

    def compute_roc_curve(self) -> RocCurve | None:
        """Return the curve by decreasing threshold; None without both positives and negatives."""
        if not (self._positive_counts.any() and self._negative_counts.any()):
            return None
        true_positives, false_positives = self._compute_cumulative_counts()
        return RocCurve(
            false_positive_rates=np.append(0.0, false_positives / false_positives[-1]),
            true_positive_rates=np.append(0.0, true_positives / true_positives[-1]),
        )

    def compute_pr_auc(self) -> float | None:
        """Return the average precision: Σ (Rₙ − Rₙ₋₁) Pₙ, with no interpolation."""
        if (curve := self.compute_precision_recall_curve()) is None:
            return None
        return float(np.diff(curve.recalls, prepend=0) @ curve.precisions)

    def compute_roc_auc(self) -> float | None:
        if (curve := self.compute_roc_curve()) is None:
            return None
        return float(np.trapezoid(curve.true_positive_rates, curve.false_positive_rates))

    def _compute_cumulative_counts(self) -> tuple[FloatArray, FloatArray]:
        """Return the true and false positive counts at each threshold, highest first."""
        return self._positive_counts[::-1].cumsum(), self._negative_counts[::-1].cumsum()

    def _merge_equal_scores(self) -> None:
        """Round and sort the scores, sum the counts of equal ones, and drop empty bins."""
        rounded_scores = _truncate_scores(self._scores, self._truncated_bits)
        scores, bin_indices = np.unique(rounded_scores, return_inverse=True)
        positive_counts = np.bincount(bin_indices, self._positive_counts)
        negative_counts = np.bincount(bin_indices, self._negative_counts)
        is_occupied = positive_counts + negative_counts > 0
        self._scores = scores[is_occupied]
        self._positive_counts = positive_counts[is_occupied]
        self._negative_counts = negative_counts[is_occupied]


class OneVsRestHistograms:
    """A `ScoreHistogram` per class. A class that is absent from a prediction has a score of 0."""

    def __init__(self) -> None:
        self._histograms: dict[Label, ScoreHistogram] = {}
        self._buffered_labels: list[Label] = []
        self._buffered_probabilities: list[Mapping[Label, float]] = []
        self._flushed_count = 0

    def add_prediction(self, true_label: Label, probabilities: Mapping[Label, float]) -> None:
        self._buffered_labels.append(true_label)
        self._buffered_probabilities.append(probabilities)
        if len(self._buffered_probabilities) * len(probabilities) >= _MAX_BUFFERED_PROBABILITIES:
            self._flush_buffer()

    def __getitem__(self, label: Label) -> ScoreHistogram:
        self._flush_buffer()
        return self._histograms.get(label) or ScoreHistogram()

    def _flush_buffer(self) -> None:
        true_labels, rows = self._buffered_labels, self._buffered_probabilities
        if not true_labels:
            return
        for label in dict.fromkeys(chain(true_labels, *rows)):
            if label not in self._histograms:
                self._histograms[label] = ScoreHistogram(self._flushed_count)
        capacity = min(_MAX_SCORES_PER_CLASS, _MAX_TOTAL_SCORES // len(self._histograms))
        for label, histogram in self._histograms.items():
            scores = np.array([probabilities.get(label, 0.0) for probabilities in rows])
            is_positive = np.array([true_label == label for true_label in true_labels])
            histogram.add_scores(scores, is_positive, capacity)
        self._flushed_count += len(true_labels)
        self._buffered_labels, self._buffered_probabilities = [], []


def _truncate_scores(scores: FloatArray, bit_count: int) -> FloatArray:
    """Clear the low `bit_count` bits of min(score, 1 − score).

    Scores concentrate near 0 and 1, so this preserves relative precision at both ends.
    """
    if not bit_count:
        return scores
    distance_bits = np.minimum(scores, 1 - scores).view(np.int64)
    distances = (distance_bits >> bit_count << bit_count).view(np.float64)
    return np.where(scores < 0.5, distances, 1 - distances)
