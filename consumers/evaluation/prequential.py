"""Prequential (test-then-train) evaluation, equal to river's `progressive_val_score`.

The caller supplies one record at a time, so that several models share one pass over the input.
"""

from collections import Counter, deque
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from river import metrics as river_metrics

from streamgen.core.validation import Label, sort_keys

from ..io.records import RawRecord
from ..pipeline.model_pipeline import ModelPipeline
from ..pipeline.record import LabeledRecord
from .curves import CalibrationCurve, LearningCurve
from .score_histogram import OneVsRestHistograms

#: Values by their key in `evaluate --json`. A metric that is undefined is None.
type Metrics = dict[str, Any]


class ScoredRecord(NamedTuple):
    record: LabeledRecord
    #: None if the record unlearns a label.
    probabilities: dict[Label, float] | None


class PrequentialEvaluator:
    """The metrics of one model over a stream.

    Each label is learned `delay` records late, or never if `delay` is None. As in river, a record
    for which the model returns no probabilities is not scored.
    """

    def __init__(self, pipeline: ModelPipeline, delay: int | None) -> None:
        self.pipeline = pipeline
        self.name = pipeline.adapter.kind
        self.delay = delay
        self.learning_curve = LearningCurve()
        self.calibration_curve = CalibrationCurve()
        self.score_histograms = OneVsRestHistograms()
        #: Record counts by (true label, predicted label).
        self.confusion_matrix: Counter[tuple[Label, Label]] = Counter()
        #: Record counts by true label, including records that were not scored.
        self.label_counts: Counter[Label] = Counter()
        self._pending_records: deque[LabeledRecord] = deque()
        #: Record counts by (true label, verdict), for the pipeline's `verdict_rates`.
        self._verdict_counts: Counter[tuple[Label, Label]] = Counter()
        self._cross_entropy = river_metrics.CrossEntropy()
        self._log_loss = river_metrics.LogLoss()

    @property
    def classes(self) -> list[Label]:
        """All true and predicted labels, sorted."""
        predicted_labels = (label for _, label in self.confusion_matrix)
        return sort_keys(dict.fromkeys([*self.label_counts, *predicted_labels]))

    @property
    def positive_label(self) -> Label:
        """With two classes: True (1, spam), or for other labels the minority class. Else None."""
        if len(self.label_counts) != 2:
            return None
        descending_labels = sort_keys(self.label_counts)[::-1]
        if self._has_boolean_labels:
            return descending_labels[0]
        return min(descending_labels, key=self.label_counts.__getitem__)

    @property
    def _has_boolean_labels(self) -> bool:
        return self.label_counts.keys() <= {False, True}

    def score_record(self, raw_record: RawRecord) -> ScoredRecord | None:
        """Parse and score `raw_record` without changing any state; None if it has no label."""
        record = self.pipeline.parse_labeled(raw_record, learning=self.delay is not None)
        if record is None:
            return None
        return ScoredRecord(record, None if record.unlearn else self.pipeline.predict_proba(record))

    def commit_record(self, scored_record: ScoredRecord) -> None:
        """Learn the label that is due, and add `scored_record` to the metrics."""
        record, probabilities = scored_record
        if self.delay is None or self.delay > 1:
            # Extend the schema before the label is learned, to parse later records as `train` does.
            self.pipeline.update_schema(record)
            record.changes = None
        if self.delay is not None:
            self._pending_records.append(record)
            if len(self._pending_records) >= self.delay:
                self.pipeline.learn_one(self._pending_records.popleft())
        if not record.unlearn:
            self.label_counts[record.label] += 1
        if probabilities:
            self._update_metrics(record.label, probabilities)

    def get_support(self) -> Counter[Label]:
        """Return the number of scored records by true label."""
        return self._sum_confusion_matrix(key_index=0)

    def get_class_metrics(self) -> dict[Label, Metrics]:
        """Return the one-vs-rest metrics of each class."""
        support = self.get_support()
        predicted_counts = self._sum_confusion_matrix(key_index=1)
        return {
            label: {
                "scored": support[label],
                "threshold": self.pipeline.model.thresholds.get(label),
                "precision": _compute_rate(
                    self.confusion_matrix[label, label], predicted_counts[label]
                ),
                "recall": _compute_rate(self.confusion_matrix[label, label], support[label]),
                "pr_auc": self.score_histograms[label].compute_pr_auc(),
                "roc_auc": self.score_histograms[label].compute_roc_auc(),
            }
            for label in self.classes
        }

    def get_metrics(self) -> Metrics:
        """Return the model's entry in `evaluate --json`."""
        matrix = river_metrics.ConfusionMatrix()
        for (true_label, predicted_label), record_count in self.confusion_matrix.items():
            matrix.update(true_label, predicted_label, record_count)
        has_scores = bool(self.confusion_matrix)
        format_key = self.pipeline.format_label_key
        class_metrics = self.get_class_metrics()
        loss = self._log_loss if self._has_boolean_labels else self._cross_entropy
        metrics: Metrics = {
            "kind": self.name,
            "n": self.label_counts.total(),
            "scored": self.confusion_matrix.total(),
            "accuracy": river_metrics.Accuracy(matrix).get() if has_scores else None,
            "macro_f1": river_metrics.MacroF1(matrix).get() if has_scores else None,
            "log_loss": loss.get() if has_scores else None,
            "roc_auc": None,
            "pr_auc": None,
            "positive": None,
            "classes": {format_key(label): values for label, values in class_metrics.items()},
        }
        if (positive_label := self.positive_label) is not None:
            metrics["roc_auc"] = class_metrics[sort_keys(self.label_counts)[1]]["roc_auc"]
            metrics["pr_auc"] = class_metrics[positive_label]["pr_auc"]
            metrics["positive"] = format_key(positive_label)
        else:
            pr_aucs = [values["pr_auc"] for values in class_metrics.values() if values["scored"]]
            if len(pr_aucs) > 1:
                metrics["pr_auc"] = fmean(pr_aucs)
        support = self.get_support()
        for key, true_label, verdict in self.pipeline.verdict_rates:
            verdict_count = self._verdict_counts[true_label, verdict]
            metrics[key] = _compute_rate(verdict_count, support[true_label])
        return metrics

    def _sum_confusion_matrix(self, key_index: int) -> Counter[Label]:
        """Return the totals by true label (`key_index=0`) or by predicted label (1)."""
        totals: Counter[Label] = Counter()
        for label_pair, record_count in self.confusion_matrix.items():
            totals[label_pair[key_index]] += record_count
        return totals

    def _update_metrics(self, true_label: Label, probabilities: dict[Label, float]) -> None:
        predicted_label = self.pipeline.model.choose(probabilities)
        top_label = max(probabilities, key=probabilities.__getitem__)
        self.confusion_matrix[true_label, predicted_label] += 1
        self.learning_curve.add_result(predicted_label == true_label)
        self.calibration_curve.add_result(top_label == true_label, probabilities[top_label])
        self.score_histograms.add_prediction(true_label, probabilities)
        self._cross_entropy.update(true_label, probabilities)
        if len(self.label_counts) <= 2:
            self._log_loss.update(true_label, probabilities)
        if self.pipeline.verdict_rates:
            row = np.array([list(probabilities.values())])
            [verdict] = self.pipeline.select_labels(row, list(probabilities))
            self._verdict_counts[true_label, verdict] += 1


def evaluate_record(
    evaluators: Sequence[PrequentialEvaluator], raw_record: RawRecord
) -> LabeledRecord | None:
    """Evaluate `raw_record` with every evaluator; return it parsed, or None if it has no label.

    If any evaluator cannot parse or score it, `RecordError` is raised and none of them is updated.
    """
    results = [
        (evaluator, scored_record)
        for evaluator in evaluators
        if (scored_record := evaluator.score_record(raw_record))
    ]
    for evaluator, scored_record in results:
        evaluator.commit_record(scored_record)
    return results[0][1].record if results else None


def _compute_rate(count: int, total: int) -> float | None:
    return count / total if total else None
