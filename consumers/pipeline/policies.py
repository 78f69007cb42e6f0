"""Prediction policies: how records are passed to a model, and its probabilities become a label."""

from itertools import repeat
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamgen.core.thresholds import compute_decision_scores
from streamgen.core.validation import Label, format_value
lazy from streamgen import AdaptiveGDA, Estimator, Explanation, SpamFilter

from ..io.records import RecordError, normalize_name
from .record import Batch, Record

#: A JSON object with the keys "id", "prediction", "probabilities" and, for some models, "novelty".
type Prediction = dict[str, Any]
#: A class as JSON has it.
type JsonLabel = str | int | float

_SPAM_CLASSES = frozendict({"spam": True, "ham": False, True: True, False: False})


class VerdictRate(NamedTuple):
    """A metric: the fraction of the records of the class `label` that got `verdict`."""

    name: str
    label: Label
    verdict: str


class _Scores(NamedTuple):
    #: A row for each record, and a column for each of the model's classes.
    probabilities: NDArray[np.float64]
    novelty: NDArray[np.float64] | None = None


class ArgmaxPolicy:
    """Predicts the most probable class, subject to the model's thresholds.

    `ModelPipeline` documents the methods and attributes that it forwards to its policy.
    """

    verdict_rates: ClassVar[tuple[VerdictRate, ...]] = ()
    replaces_labels: ClassVar[bool] = False
    confirmable_verdicts: ClassVar[tuple[str, ...]] = ()

    def __init__(self, model: Estimator) -> None:
        self._model = model

    def parse_fixed_class(self, label: Label) -> Label:
        return None

    def format_label(self, label: Label) -> JsonLabel:
        label = label.item() if isinstance(label, np.generic) else label
        return label if isinstance(label, str | int | float) else str(label)

    def format_label_key(self, label: Label) -> str:
        name = self.format_label(label)
        return str(name).lower() if isinstance(name, bool) else str(name)

    def learn_record(self, record: Record) -> None:
        model: Any = self._model  # the pipeline has checked for the capability "unlearn"
        update = model.unlearn_one if record.unlearn else model.learn_one
        update(record.x, record.label)

    def learn_batch(self, batch: Batch) -> None:
        self._model.learn_many(batch.samples, batch.labels)

    def learn_pseudo_label(self, record: Record) -> None:
        raise ValueError(f"a model of the kind {self._model.kind} takes no confirmations")

    def get_confirmation_budget(self) -> int:
        return 0

    def predict_proba(self, record: Record) -> dict[Label, float]:
        return self._model.predict_proba_one(record.x)

    def explain_record(self, record: Record) -> Explanation:
        return self._model.explain_one(record.x)

    def predict_batch(self, batch: Batch) -> list[Prediction]:
        with self._model.lock:
            classes = self._model.classes
            probabilities, novelty = self._score_batch(batch)
        labels = self.select_labels(probabilities, classes) if classes else [None] * len(batch.ids)
        class_keys = list(map(self.format_label_key, classes))
        rows = map(dict, map(zip, repeat(class_keys), probabilities.tolist()))
        predictions = [
            {"id": id, "prediction": label, "probabilities": row}
            for id, label, row in zip(batch.ids, labels, rows, strict=True)
        ]
        if novelty is not None:
            for prediction, score in zip(predictions, novelty.tolist(), strict=True):
                prediction["novelty"] = score
        return predictions

    def select_labels(
        self, probabilities: NDArray[np.float64], classes: list[Label]
    ) -> list[JsonLabel]:
        names = list(map(self.format_label, classes))
        scores = compute_decision_scores(probabilities, classes, self._model.thresholds)
        return [names[class_index] for class_index in scores.argmax(axis=1).tolist()]

    def get_monitored_score(self, prediction: Prediction) -> float:
        return max(prediction["probabilities"].values(), default=0.0)

    def _score_batch(self, batch: Batch) -> _Scores:
        return _Scores(self._model.predict_proba_many(batch.samples))


class NoveltyPolicy(ArgmaxPolicy):
    """Adds each record's novelty score to its prediction."""

    _model: AdaptiveGDA

    def _score_batch(self, batch: Batch) -> _Scores:
        return _Scores(*self._model.assess_many(batch.samples))


class SpamPolicy(ArgmaxPolicy):
    """Predicts "spam", "ham" or "unsure" by the filter's cutoffs, and passes on ids and users."""

    verdict_rates = (
        VerdictRate("ham_called_spam", label=False, verdict="spam"),
        VerdictRate("spam_caught", label=True, verdict="spam"),
    )
    replaces_labels = True
    confirmable_verdicts = ("spam", "ham")

    _model: SpamFilter

    def parse_fixed_class(self, label: Label) -> Label:
        key = normalize_name(label) if isinstance(label, str) else label
        if key not in _SPAM_CLASSES:
            raise RecordError(f"the label {format_value(label)} is not spam/ham, true/false or 1/0")
        return _SPAM_CLASSES[key]

    def format_label(self, label: Label) -> JsonLabel:
        return "spam" if label else "ham"

    def learn_record(self, record: Record) -> None:
        model: Any = self._model
        update = model.unlearn_one if record.unlearn else model.learn_one
        update(record.x, record.label, id=record.id, user=record.user)

    def learn_batch(self, batch: Batch) -> None:
        self._model.learn_many(batch.samples, batch.labels, ids=batch.ids, users=batch.users)

    def learn_pseudo_label(self, record: Record) -> None:
        message: Any = record.x
        self._model.confirm_one(message, record.label, user=record.user, id=record.id)

    def get_confirmation_budget(self) -> int:
        return int(self._model.confirmations_wanted)

    def predict_proba(self, record: Record) -> dict[Label, float]:
        message: Any = record.x
        return self._model.predict_proba_one(message, record.user)

    def explain_record(self, record: Record) -> Explanation:
        message: Any = record.x
        return self._model.explain_one(message, user=record.user)

    def select_labels(
        self, probabilities: NDArray[np.float64], classes: list[Label]
    ) -> list[JsonLabel]:
        return list(map(self._model.verdict, probabilities[:, classes.index(True)].tolist()))

    def get_monitored_score(self, prediction: Prediction) -> float:
        return prediction["probabilities"]["spam"]  # type: ignore[no-any-return]

    def _score_batch(self, batch: Batch) -> _Scores:
        return _Scores(self._model.predict_proba_many(batch.samples, batch.users))
