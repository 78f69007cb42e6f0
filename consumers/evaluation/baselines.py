"""Baseline classifiers, which predict from earlier labels and ignore the features."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from river import dummy

from streamgen.core.validation import Label

from .curves import LearningCurve
from .prequential import Metrics


class Baseline:
    """The prequential accuracy of one of river's dummy classifiers.

    `description` says what `model` predicts, for the report. Each label is learned `delay` records
    late, or never if `delay` is None.
    """

    def __init__(self, name: str, description: str, model: Any, delay: int | None) -> None:
        self.name = name
        self.description = description
        self.learning_curve = LearningCurve()
        self._model = model
        self._delay = delay
        self._pending_labels: deque[Label] = deque()

    def evaluate_label(self, label: Label) -> None:
        """Score the model's prediction against `label`, then learn the label that is due."""
        if (prediction := self._model.predict_one({})) is not None:
            self.learning_curve.add_result(prediction == label)
        if self._delay is not None:
            self._pending_labels.append(label)
            if len(self._pending_labels) >= self._delay:
                self._model.learn_one({}, self._pending_labels.popleft())

    def get_metrics(self) -> Metrics:
        return {"kind": self.name, "accuracy": self.learning_curve.accuracy}


def create_stream_baselines(delay: int) -> list[Baseline]:
    """Return the majority-class and no-change baselines, with labels `delay` records late."""
    return [
        Baseline("majority", "the most frequent label so far", dummy.PriorClassifier(), delay),
        Baseline("repeat-last", "the last label it learned", dummy.NoChangeClassifier(), delay),
    ]


def create_saved_model_baselines(class_counts: Mapping[Label, float]) -> list[Baseline]:
    """Return a baseline that always predicts the largest class in `class_counts`."""
    constant_model = dummy.NoChangeClassifier()
    if class_counts:
        constant_model.learn_one({}, max(class_counts, key=class_counts.__getitem__))
    return [Baseline("majority", "the model's most frequent class", constant_model, None)]
