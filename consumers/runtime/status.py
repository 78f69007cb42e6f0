"""A service's counters, gauges and histograms, for its log, its metrics and its caller."""

import bisect
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from streamgen.core.validation import Label

from ..pipeline.policies import Prediction
from .health import HealthState

#: Rolling metrics cover this number of the most recent labels or predictions.
ROLLING_WINDOW_SIZE = 1_000
#: A sample is novel if its novelty exceeds this, as 1% of a stationary stream does.
NOVELTY_THRESHOLD = 0.99
LATENCY_BUCKETS_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, math.inf)
_DELAY_BUCKETS_SECONDS = (1, 10, 60, 600, 3600, 6 * 3600, 86_400, 3 * 86_400, 7 * 86_400, math.inf)
_SCORE_BUCKETS = (0.01, 0.05, 0.2, 0.4, 0.5, 0.6, 0.8, 0.9, 0.95, 0.99, math.inf)
_MIN_PROBABILITY = 1e-15  # river's log loss clips at the same value
# Producers choose the labels, so the cardinality of the feedback metric must be bounded.
_MAX_FEEDBACK_SERIES = 2_000
_OVERFLOW_SERIES = "(other)", "(other)"


class Histogram:
    """A cumulative histogram that is updated a batch at a time."""

    def __init__(self, buckets: Sequence[float]) -> None:
        #: Inclusive upper bounds, ascending. The last is infinite.
        self.buckets = buckets
        #: The number of values at or below each bound.
        self.counts = [0] * len(buckets)
        #: The sum of all values.
        self.total = 0.0

    @property
    def count(self) -> int:
        return self.counts[-1]

    def observe(self, values: Iterable[float]) -> None:
        sorted_values = sorted(values)
        self.total += sum(sorted_values)
        self.counts = [
            count + bisect.bisect(sorted_values, bound)
            for count, bound in zip(self.counts, self.buckets, strict=True)
        ]


class Latency(Histogram):
    """The seconds from each record's timestamp until the service had processed it."""

    def __init__(self) -> None:
        super().__init__(LATENCY_BUCKETS_SECONDS)

    def observe_timestamps(self, timestamps_ms: Iterable[int]) -> None:
        """Add the age of each Unix timestamp. A negative timestamp is missing, and is ignored."""
        now_ms = time.time() * 1000  # a producer's clock may be ahead, which counts as age 0
        self.observe(
            [(now_ms - ms) / 1000 if ms < now_ms else 0 for ms in timestamps_ms if ms >= 0]
        )


@dataclass(kw_only=True)
class Status(HealthState):
    """A worker's metrics since it started, and its health. Any thread may read them.

    Attributes
    ----------
    scored : int
        Predictions that the broker has acknowledged.
    learned : int
        Labels applied to the model, including corrections and unlearned labels.
    dead_letters : int
        Dead letters that the broker has acknowledged.
    accuracy, log_loss : float
        Prequential metrics over the last 1,000 labels; NaN before the first.
    input_lag, label_lag : int
        Offsets left to consume; for inputs, in the partitions assigned to this worker.
    ready : bool
        Whether the worker has caught up on labels, has joined its group and has no active error.
    troubles : dict[str, str]
        The message of each active error, by the operation that is failing.
    predictions : Counter[Label]
        The number of predictions, by predicted label.
    feedback : Counter[tuple[str, str]]
        The feedback that this worker has joined, by prediction and label.
    novel_share : float
        The fraction of the last 1,000 inputs with a novelty above 0.99; NaN if the model has no
        novelty score.
    """

    scored: int = 0
    learned: int = 0
    dead_letters: int = 0
    #: Labels that were predicted before they were learned, and those predicted correctly.
    tested: int = 0
    correct: int = 0
    input_lag: int = 0
    label_lag: int = 0
    #: The size and the Unix time of the last checkpoint, and the number of failed writes.
    model_bytes: int = 0
    saved_at: float | None = None
    failed_saves: int = 0
    #: Requests that spamd has answered with an error.
    refused: int = 0
    #: Pseudo-labels consumed from the labels topic, or learned by a standalone spamd.
    confirmations: int = 0
    #: Feedback that awaits its prediction, uncommitted feedback offsets, and the index's size.
    feedback_waiting: int = 0
    feedback_lag: int = 0
    index_bytes: int = 0
    #: Predictions with a novelty above `NOVELTY_THRESHOLD`.
    novel: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.input_latency = Latency()
        self.label_latency = Latency()
        self.scores = Histogram(_SCORE_BUCKETS)
        self.feedback_delay = Histogram(_DELAY_BUCKETS_SECONDS)
        self.predictions: Counter[Label] = Counter()
        self.feedback: Counter[tuple[str, str]] = Counter()
        self._recent_novelty_flags: deque[bool] = deque(maxlen=ROLLING_WINDOW_SIZE)
        #: For each label: whether it was predicted, and its predicted probability.
        self._recent_results: deque[tuple[bool, float]] = deque(maxlen=ROLLING_WINDOW_SIZE)

    @property
    def accuracy(self) -> float:
        """The prequential accuracy over the last 1,000 labels; NaN before the first.

        It equals the accuracy on inputs only if the labels are an unbiased sample of them.
        """
        return _compute_mean([is_correct for is_correct, _ in self._recent_results.copy()])

    @property
    def log_loss(self) -> float:
        """The mean of −log p(label) over the last 1,000 labels; NaN before the first."""
        results = self._recent_results.copy()
        return _compute_mean([-math.log(max(p, _MIN_PROBABILITY)) for _, p in results])

    @property
    def novel_share(self) -> float:
        """The fraction of the last 1,000 inputs that were novel; NaN without novelty scores."""
        return _compute_mean(self._recent_novelty_flags.copy())

    def record_predictions(
        self, predictions: list[Prediction], get_score: Callable[[Prediction], float]
    ) -> None:
        """Count a batch of predictions. They count as `scored` once they are delivered."""
        self.predictions.update([prediction["prediction"] for prediction in predictions])
        self.scores.observe(map(get_score, predictions))
        if predictions and "novelty" in predictions[0]:
            flags = [prediction["novelty"] > NOVELTY_THRESHOLD for prediction in predictions]
            self._recent_novelty_flags.extend(flags)
            self.novel += sum(flags)

    def record_response(self, prediction: str, score: float) -> None:
        """Count a prediction that is returned directly to a client."""
        self.scored += 1
        self.predictions[prediction] += 1
        self.scores.observe([score])

    def record_feedback(self, prediction: str, label: str, delay_seconds: float) -> None:
        """Count feedback that has been joined to its input."""
        series = prediction, label
        if series not in self.feedback and len(self.feedback) >= _MAX_FEEDBACK_SERIES:
            series = _OVERFLOW_SERIES
        self.feedback[series] += 1
        self.feedback_delay.observe([max(delay_seconds, 0)])

    def record_prequential_result(self, is_correct: bool, label_probability: float) -> None:
        """Count the prediction that was made for a label just before it was learned."""
        self._recent_results.append((is_correct, label_probability))
        self.tested += 1
        self.correct += is_correct


def _compute_mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else math.nan
