"""The pipeline through which every program learns records and gets predictions."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamgen.core.validation import Label, format_value
lazy from streamgen import Estimator, Explanation

from ..io.batches import DictBatch, RawBatch
from ..io.records import RawRecord, RecordError, parse_each
from .extractors import FieldUsage
from .fields import Fields, flatten_record
from .model_adapters import create_adapter
from .parser import RecordParser
from .policies import JsonLabel, Prediction
from .record import Batch, LabeledRecord, Record
from .schema import Schema

_SCHEMA_KEY = "schema"
# Rows that cannot be learned as one table are split into this many chunks, recursively.
_CHUNK_COUNT = 8
# At this size, parsing a chunk row by row is as fast as trying to parse it as a table.
_MIN_CHUNK_ROWS = 64


@dataclass
class LearnResult:
    """The result of `ModelPipeline.learn_batch`."""

    learned_count: int = 0
    #: The errors, by row index.
    rejected: dict[int, RecordError] = field(default_factory=dict)


class ModelPipeline:
    """A model, with the schema by which its records are parsed and the policy for its predictions.

    The result for a record depends only on that record and on the labels learned before it. It
    does not depend on batch boundaries, restarts or rejected records. Only this class changes the
    schema.

    Parameters
    ----------
    model
        The model to train and query.
    fields
        Field options, which are added to those of the saved schema.
    saved_schema
        The result of `export_schema`. By default, the schema in the model's metadata, if any.

    Raises
    ------
    ValueError
        If the saved schema is invalid, or `fields` contradicts it or does not suit the model.
    """

    def __init__(
        self,
        model: Estimator,
        fields: Fields | None = None,
        saved_schema: Mapping[str, Any] | None = None,
    ) -> None:
        fields = fields or Fields()
        self.model = model
        self.adapter = create_adapter(model)
        self._policy = self.adapter.policy_class(model)
        #: The metrics that `evaluate` reports for this model's verdicts.
        self.verdict_rates = self._policy.verdict_rates
        #: Whether the model replaces an id's earlier label when it learns a second one.
        self.replaces_labels = self._policy.replaces_labels
        #: The verdicts that `learn_pseudo_label` takes.
        self.confirmable_verdicts = self._policy.confirmable_verdicts
        if fields.user and not self.has_users:
            raise ValueError(f"--user is for a spam filter; got a model of the kind {model.kind}")

        self.schema = self._load_schema(saved_schema or model.metadata.get(_SCHEMA_KEY), fields)
        #: The field options in effect: the schema's, and the user, which is not saved.
        self.fields = replace(self.schema.options, user=fields.user)
        self.usage = FieldUsage()
        self._extractor = self.adapter.extractor_class(self.schema, self.usage)
        #: The types of the fields that the model takes as features.
        self.field_types = self._extractor.field_types
        self._parser = RecordParser(
            self.schema,
            self._extractor,
            self.usage,
            parse_fixed_class=self._policy.parse_fixed_class,
            has_users=self.has_users,
            default_user=fields.user,
        )

    @property
    def has_users(self) -> bool:
        """Whether the field "user" is a record's user, and not an ordinary field."""
        return "users" in self.model.capabilities

    # Parsing. It changes neither the model nor the schema, and raises `RecordError`.

    def parse_input(self, raw_record: RawRecord) -> Record:
        """Parse a record to score. Its label is ignored."""
        return self._parser.parse_input(raw_record)

    def parse_labeled(self, raw_record: RawRecord, learning: bool = True) -> LabeledRecord | None:
        """Parse a record to learn or, if not `learning`, to test with. None if it has no label."""
        return self._parser.parse_labeled(raw_record, learning)

    def parse_fixed_class(self, label: Label) -> Label:
        """Return the class that `label` names, or None if the model accepts any classes."""
        return self._policy.parse_fixed_class(label)

    # Learning.

    def learn_one(self, record: Record) -> None:
        """Learn or unlearn a record's label. If it raises `RecordError`, nothing has changed."""
        if record.unlearn and "unlearn" not in self.model.capabilities:
            raise RecordError(f"a model of the kind {self.model.kind} cannot unlearn")
        try:
            self._policy.learn_record(record)
        except (ValueError, TypeError) as error:
            raise RecordError(str(error)) from error
        if isinstance(record, LabeledRecord) and (record.changes or record.is_new_class):
            self.update_schema(record)
            if record.is_new_class:  # a threshold that was set earlier takes the class's spelling
                self.model.thresholds = {
                    self.schema.resolve_class(label): threshold
                    for label, threshold in self.model.thresholds.items()
                }

    def learn_batch(self, rows: RawBatch, unlearn: bool = False) -> LearnResult:
        """Learn the labeled rows in order or, with `unlearn`, unlearn all of them."""
        rows, result = self._flatten_rows(rows), LearnResult()
        if unlearn:
            self._learn_by_row(rows, 0, result, unlearn=True)
        else:
            self._learn_chunk(rows, 0, result)
        return result

    def learn_pseudo_label(self, record: Record) -> None:
        """Confirm that the record's label was its verdict, and that no feedback contradicted it."""
        try:
            self._policy.learn_pseudo_label(record)
        except (ValueError, TypeError) as error:
            raise RecordError(str(error)) from error

    def get_confirmation_budget(self) -> int:
        """Return how many pseudo-labels the model would accept now."""
        return self._policy.get_confirmation_budget()

    # Prediction.

    def predict_proba(self, record: Record) -> dict[Label, float]:
        """Return the probability of each class, or raise `RecordError`."""
        try:
            return self._policy.predict_proba(record)
        except (ValueError, TypeError) as error:
            raise RecordError(str(error)) from error

    def predict_batch(self, rows: RawBatch) -> list[Prediction | RecordError]:
        """Return a prediction or an error for each row."""
        rows = self._flatten_rows(rows)
        if batch := self._parser.parse_batch(rows, learning=False):
            with contextlib.suppress(ValueError, TypeError):  # the invalid row is found below
                return list(self._policy.predict_batch(batch))
        return self.predict_records(parse_each(self._parser.parse_input, rows.to_records()))

    def predict_records(
        self, records: Sequence[Record | RecordError]
    ) -> list[Prediction | RecordError]:
        """Return a prediction or an error for each parsed record. Errors are passed through."""
        valid_records = [record for record in records if isinstance(record, Record)]
        if len(valid_records) == len(records):
            return self._predict_or_bisect(valid_records)
        results = iter(self._predict_or_bisect(valid_records))
        return [next(results) if isinstance(record, Record) else record for record in records]

    def compute_explanation(self, record: Record) -> Explanation:
        return self._policy.explain_record(record)

    def select_labels(
        self, probabilities: NDArray[np.float64], classes: list[Label]
    ) -> list[JsonLabel]:
        """Return the "prediction" for each row of `probabilities`, whose columns are `classes`."""
        return self._policy.select_labels(probabilities, classes)

    def format_label(self, label: Label) -> JsonLabel:
        """Return a class as predictions name it."""
        return self._policy.format_label(label)

    def format_label_key(self, label: Label) -> str:
        """Return a class as the key of a JSON object."""
        return self._policy.format_label_key(label)

    def get_monitored_score(self, prediction: Prediction) -> float:
        """Return the score for metrics: the probability of spam, or else the highest one."""
        return self._policy.get_monitored_score(prediction)

    # The schema and the thresholds.

    def update_schema(self, record: LabeledRecord) -> None:
        """Apply a record's changes to the schema. `learn_one` calls it once the model has learned.

        Call it directly only to parse later records as if `record` had been learned already.
        """
        if record.is_new_class:
            self.schema.add_classes([record.label])
        if record.changes:
            active_count = len(self.schema.fields)
            self.schema.apply_changes(record.changes)
            self._extractor.clear_cache()
            if len(self.schema.fields) != active_count:
                self._parser.clear_column_mappings()

    def export_schema(self) -> dict[str, Any]:
        """Return the schema as the plain data that is stored under the metadata key "schema"."""
        return self.schema.export_state()

    def update_thresholds(self, changes: Mapping[str, float | None]) -> None:
        """Set each named class's threshold or, for None, remove it. Other classes keep theirs.

        Names are matched as labels are. A class need not have been learned yet.
        """
        thresholds = dict(self.model.thresholds)
        for name, threshold in changes.items():
            label = self.schema.resolve_class(name, thresholds)
            if threshold is not None:
                thresholds[label] = threshold
            elif label in thresholds:
                del thresholds[label]
            elif thresholds and label not in self.model.classes:
                raise ValueError(
                    f"there is no threshold for {format_value(name)} to remove; "
                    f"the classes with thresholds are {', '.join(map(format_value, thresholds))}"
                )
        self.model.thresholds = thresholds

    def find_unknown_classes(self, names: Iterable[str]) -> list[str]:
        """Return the names that match no class of the model."""
        return [name for name in names if self.schema.resolve_class(name) not in self.model.classes]

    def merge_with(self, other: ModelPipeline) -> ModelPipeline:
        """Return a pipeline that has learned the records of both, with the options of `other`."""
        mergeable_model: Any = self.model  # the caller has checked for the capability "merge"
        model = mergeable_model.merge(other.model)
        schema = Schema(other.schema.options)
        schema.merge_from(self.schema)
        schema.merge_from(other.schema)
        return ModelPipeline(model, saved_schema=schema.export_state())

    def _load_schema(self, saved_schema: Mapping[str, Any] | None, fields: Fields) -> Schema:
        learned_classes = [label for label, count in self.model.class_counts.items() if count]
        schema = Schema(Fields()) if saved_schema is None else Schema.import_state(saved_schema)
        if saved_schema is not None and learned_classes and not fields.change_schema:
            schema.check_options(fields)
        schema.apply_options(fields)
        # The model may have learned in Python, or in a release that saved no schema.
        schema.add_features(self.adapter.get_feature_types())
        schema.add_classes(
            label for label in learned_classes if self.parse_fixed_class(label) is None
        )
        return schema

    def _flatten_rows(self, rows: RawBatch) -> RawBatch:
        """Flatten nested records, so that they too can be parsed as one table."""
        if isinstance(rows, DictBatch) and self._extractor.supports_tables and rows.is_nested():
            with contextlib.suppress(RecordError):  # it is raised again when its row is parsed
                return DictBatch(list(map(flatten_record, rows.to_records())))
        return rows

    def _predict_or_bisect(self, records: list[Record]) -> list[Prediction | RecordError]:
        """Score all records at once. If the model rejects that, bisect to find the invalid ones."""
        try:
            return list(self._policy.predict_batch(Batch.from_records(records))) if records else []
        except (ValueError, TypeError) as error:
            if len(records) == 1:
                return [RecordError(str(error))]
        middle = len(records) // 2
        return self._predict_or_bisect(records[:middle]) + self._predict_or_bisect(records[middle:])

    def _learn_chunk(self, rows: RawBatch, first_index: int, result: LearnResult) -> None:
        """Learn `rows` as one table or, failing that, in chunks, most of which will be tables."""
        batch = self._parser.parse_batch(rows, learning=True)
        if batch and self._try_learn_batch(batch, result):
            return
        is_short = len(rows) <= _MIN_CHUNK_ROWS
        if is_short or not self._extractor.supports_tables or rows.get_keys() is None:
            self._learn_by_row(rows, first_index, result)
            return
        chunk_size = max(len(rows) // _CHUNK_COUNT, _MIN_CHUNK_ROWS)
        for offset in range(0, len(rows), chunk_size):
            self._learn_chunk(rows[offset : offset + chunk_size], first_index + offset, result)

    def _learn_by_row(
        self, rows: RawBatch, first_index: int, result: LearnResult, unlearn: bool = False
    ) -> None:
        """Parse each row. Consecutive records that do not change the schema are learned at once."""
        pending: dict[int, LabeledRecord] = {}
        for index, raw_record in enumerate(rows.to_records(), first_index):
            try:
                record = self._parser.parse_labeled(raw_record, True)
            except RecordError as error:
                result.rejected[index] = error
                continue
            if record is None:
                continue
            if unlearn:
                record.unlearn, record.changes = True, None
            if record.changes or record.is_new_class or record.unlearn:
                self._flush_pending(pending, result)
                self._try_learn_record(index, record, result)
            else:
                pending[index] = record
        self._flush_pending(pending, result)

    def _flush_pending(self, pending: dict[int, LabeledRecord], result: LearnResult) -> None:
        if pending and not self._try_learn_batch(Batch.from_records(pending.values()), result):
            for index, record in pending.items():
                self._try_learn_record(index, record, result)
        pending.clear()

    def _try_learn_batch(self, batch: Batch, result: LearnResult) -> bool:
        """Learn all of `batch`, or change nothing and return False."""
        try:
            self._policy.learn_batch(batch)
        except ValueError, TypeError:
            return False
        result.learned_count += len(batch.labels)
        return True

    def _try_learn_record(self, index: int, record: LabeledRecord, result: LearnResult) -> None:
        try:
            self.learn_one(record)
        except RecordError as error:
            result.rejected[index] = error
        else:
            result.learned_count += 1
