"""Learning curves and calibration curves, accumulated in constant memory."""

from itertools import accumulate
from typing import NamedTuple

_MAX_INTERVAL_COUNT = 400  # about a chart's width in pixels
_INITIAL_INTERVAL_RECORDS = 5
# The rolling window is 50 records at first, and from 2.5% to 5% of a long stream.
_ROLLING_WINDOW_INTERVALS = 10
_CONFIDENCE_BIN_COUNT = 10


class AccuracySeries(NamedTuple):
    """The points of an accuracy curve."""

    #: The number of records scored at each point.
    record_counts: list[int]
    accuracies: list[float]


class LearningCurve:
    """Correct predictions per interval of a stream.

    Intervals have equal lengths. At `_MAX_INTERVAL_COUNT`, adjacent pairs are merged.
    """

    def __init__(self) -> None:
        self._record_count = 0
        self._interval_length = _INITIAL_INTERVAL_RECORDS
        self._correct_counts: list[int] = []

    @property
    def accuracy(self) -> float | None:
        """The accuracy over all records; None before the first."""
        return sum(self._correct_counts) / self._record_count if self._record_count else None

    @property
    def window_size(self) -> int:
        """The number of records in a rolling window. The last window may be slightly shorter."""
        return min(self._interval_length * _ROLLING_WINDOW_INTERVALS, self._record_count)

    def add_result(self, is_correct: bool) -> None:
        if self._record_count == self._interval_length * len(self._correct_counts):
            if len(self._correct_counts) == _MAX_INTERVAL_COUNT:
                self._correct_counts = [
                    sum(self._correct_counts[i : i + 2]) for i in range(0, _MAX_INTERVAL_COUNT, 2)
                ]
                self._interval_length *= 2
            self._correct_counts.append(0)
        self._correct_counts[-1] += is_correct
        self._record_count += 1

    def compute_cumulative_accuracy(self) -> AccuracySeries:
        """Return the accuracy from the start of the stream to the end of each interval."""
        ends, correct = self._compute_prefix_sums()
        return AccuracySeries(ends[1:], [correct[i] / ends[i] for i in range(1, len(ends))])

    def compute_rolling_accuracy(self) -> AccuracySeries:
        """Return the accuracy in each full window of `window_size` records."""
        ends, correct = self._compute_prefix_sums()
        span = min(_ROLLING_WINDOW_INTERVALS, len(self._correct_counts)) or 1
        accuracies = [
            (correct[i] - correct[i - span]) / (ends[i] - ends[i - span])
            for i in range(span, len(ends))
        ]
        return AccuracySeries(ends[span:], accuracies)

    def _compute_prefix_sums(self) -> tuple[list[int], list[int]]:
        """Return the counts of all and of correct records at each interval boundary, from 0."""
        ends = [
            min(i * self._interval_length, self._record_count)
            for i in range(len(self._correct_counts) + 1)
        ]
        return ends, list(accumulate(self._correct_counts, initial=0))


class CalibrationBin(NamedTuple):
    mean_confidence: float
    accuracy: float
    record_count: int


class CalibrationCurve:
    """The accuracy of the most probable class, binned by its probability (the confidence)."""

    def __init__(self) -> None:
        self._record_counts = [0] * _CONFIDENCE_BIN_COUNT
        self._confidence_sums = [0.0] * _CONFIDENCE_BIN_COUNT
        self._correct_counts = [0] * _CONFIDENCE_BIN_COUNT

    def add_result(self, is_correct: bool, confidence: float) -> None:
        index = min(int(confidence * _CONFIDENCE_BIN_COUNT), _CONFIDENCE_BIN_COUNT - 1)
        self._record_counts[index] += 1
        self._confidence_sums[index] += confidence
        self._correct_counts[index] += is_correct

    def compute_bins(self) -> list[CalibrationBin]:
        """Return the non-empty bins, in order of increasing confidence."""
        return [
            CalibrationBin(
                confidence_sum / record_count, correct_count / record_count, record_count
            )
            for confidence_sum, correct_count, record_count in zip(
                self._confidence_sums, self._correct_counts, self._record_counts, strict=True
            )
            if record_count
        ]
