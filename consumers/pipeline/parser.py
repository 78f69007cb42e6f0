"""Parsing of raw records into inputs, labeled records and feedback."""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

from streamgen.core.batches import Table
from streamgen.core.validation import MAX_CLASSES, Label, format_value

from ..io.batches import RawBatch
from ..io.records import MAX_FIELDS, RawRecord, RecordError, normalize_name, replace_surrogates
from .column_mapping import ColumnMapping
from .extractors import FeatureExtractor, FieldUsage
from .fields import UNLEARN_FIELD, USER_FIELD, Fields, flatten_record, index_by_path, is_under
from .record import Batch, LabeledRecord, Record
from .schema import Schema
from .values import parse_boolean, parse_category, parse_identifier

# Enough for several spellings of every class.
_MAX_CACHED_LABELS = 4 * MAX_CLASSES


class RecordParser:
    """Parses raw records by the schema, which it never changes.

    Parameters
    ----------
    parse_fixed_class
        Returns the class of a label if the model has a fixed set of classes, and otherwise None.
    has_users
        Whether the field "user" is the record's user. Otherwise it is an ordinary field.
    default_user
        The user of records that name none.
    """

    def __init__(
        self,
        schema: Schema,
        extractor: FeatureExtractor,
        usage: FieldUsage,
        *,
        parse_fixed_class: Callable[[Label], Label],
        has_users: bool,
        default_user: str | None,
    ) -> None:
        self._schema = schema
        self._extractor = extractor
        self._usage = usage
        self._parse_fixed_class = parse_fixed_class
        self._has_users = has_users
        self._default_user = default_user
        self._column_mappings: dict[tuple[str, ...], ColumnMapping] = {}
        self._cached_key_count = 0
        # By raw value, the known class that it names, or None for a missing label.
        self._label_cache: dict[object, Label] = {}

    def parse_input(self, raw_record: RawRecord) -> Record:
        """Parse a record to score. Its label is not read, so an invalid one is no error."""
        raw_record = flatten_record(raw_record)
        columns = self._get_column_mapping(tuple(raw_record))
        id = None if columns.id_key is None else parse_identifier(raw_record[columns.id_key])
        user: str | int | None = self._default_user
        if columns.user_key is not None:
            user = self._parse_user(raw_record[columns.user_key])
        sample, _ = self._extractor.extract_sample(columns, raw_record, False)
        return Record(sample, None, id, False, user)

    def parse_labeled(self, raw_record: RawRecord, learning: bool) -> LabeledRecord | None:
        """Parse a record with its label, or return None if it has none."""
        raw_record = flatten_record(raw_record)
        columns = self._get_column_mapping(tuple(raw_record))
        label, is_new_class, unlearn = None, False, False
        if columns.unlearn_key is not None:
            unlearn = parse_boolean(raw_record[columns.unlearn_key], UNLEARN_FIELD)
        if columns.label_key is not None:
            label, is_new_class = self._parse_label(raw_record[columns.label_key])
        elif columns.has_nested_label:
            raise RecordError(
                "the label must be a string, a number or a boolean; got an array or an object"
            )
        if label is None:
            if unlearn:
                raise RecordError('a record with "unlearn": true must have the label to unlearn')
            return None
        user: str | int | None = self._default_user
        if columns.user_key is not None:
            user = self._parse_user(raw_record[columns.user_key])
        id = None if columns.id_key is None else parse_identifier(raw_record[columns.id_key])
        if id is not None and not columns.data_keys:
            raise RecordError(
                "the record has only an id and a label; to join such labels to their records, "
                "use the topic of serve --feedback, or --label-file"
            )
        sample, changes = self._extractor.extract_sample(columns, raw_record, learning)
        return LabeledRecord(
            sample, label, id, unlearn, user, None if unlearn else changes, is_new_class
        )

    def parse_batch(self, rows: RawBatch, learning: bool) -> Batch | None:
        """Return by column what `parse_input` or, if `learning`, `parse_labeled` returns by row.

        If `learning`, unlabeled rows are omitted. Return None if a row needs individual handling,
        is invalid, or would change the schema.
        """
        if not self._extractor.supports_tables or rows.is_nested():
            return None
        if (keys := rows.get_keys()) is None:
            return None
        ids: list[str | int | None] = [None] * len(rows)
        labels = []
        try:
            columns = self._get_column_mapping(keys)
            if learning:
                if columns.label_key is None or columns.unlearn_key:
                    return None
                raw_labels = rows.get_column(columns.label_key)
                if any(self._parse_label(value)[1] for value in dict.fromkeys(raw_labels)):
                    return None
                labels = list(map(self._label_cache.__getitem__, raw_labels))
            if (table := self._extractor.extract_table(columns, rows, learning)) is None:
                return None
            if columns.id_key is not None:
                ids = list(map(parse_identifier, rows.get_column(columns.id_key)))
        except RecordError, KeyError:  # a `KeyError` if the label cache is full
            return None
        if None in labels:
            is_labeled = [label is not None for label in labels]
            table = Table(table.names, table.cells[is_labeled])
            ids, labels = list(compress(ids, is_labeled)), list(compress(labels, is_labeled))
        return Batch(table, labels, ids)

    def clear_column_mappings(self) -> None:
        """Discard the cached column mappings, and what the extractor has cached for each."""
        self._column_mappings, self._cached_key_count = {}, 0
        self._extractor.clear_cache()

    def _get_column_mapping(self, keys: tuple[str, ...]) -> ColumnMapping:
        if (columns := self._column_mappings.get(keys)) is None:
            columns = ColumnMapping(keys, self._schema, self._has_users)
            if self._cached_key_count > MAX_FIELDS:
                self.clear_column_mappings()
            self._column_mappings[keys] = columns
            self._cached_key_count += len(keys)
            if len(self._usage.seen_keys) < MAX_FIELDS:
                self._usage.seen_keys.update(dict.fromkeys(columns.data_keys))
        return columns

    def _parse_user(self, value: object) -> str | int | None:
        user = parse_identifier(value, "the user")
        return self._default_user if user is None else user

    def _parse_label(self, value: object) -> tuple[Label, bool]:
        """Return the class that `value` names, or None if it is missing, and whether it is new."""
        try:
            return self._label_cache[value], False
        except KeyError, TypeError:
            label = parse_category(value, "the label")
        classes = self._schema.classes
        if isinstance(value, str) and value in classes.values():  # even a class named "NA"
            label = value
        elif label is not None and (fixed_class := self._parse_fixed_class(label)) is not None:
            label = fixed_class
        elif label is not None:
            if (known_class := classes.get(self._schema.get_class_key(label))) is None:
                return label, True
            variants = self._usage.label_variants
            if isinstance(label, str) and label != known_class and len(variants) < MAX_CLASSES:
                variants[label] = known_class
            label = known_class
        if len(self._label_cache) < _MAX_CACHED_LABELS:
            self._label_cache[value] = label
        return label, False


class Feedback(NamedTuple):
    """A label that refers to its record by id."""

    id: str | int
    #: It may be None if `unlearn` is true, or if no label was required.
    label: Label
    unlearn: bool
    user: str | int | None


def parse_feedback(raw_record: RawRecord, fields: Fields, require_label: bool = True) -> Feedback:
    """Parse feedback, whose id and label are named as in `fields`, or else "id" and "label"."""
    values = index_by_path(raw_record)
    id = parse_identifier(values.get(fields.id_path, values.get("id")))
    label = parse_category(values.get(fields.label_path, values.get("label")), "the label")
    unlearn = parse_boolean(values.get(UNLEARN_FIELD), UNLEARN_FIELD)
    if id is None or (label is None and require_label and not unlearn):
        missing_path = fields.id_path if id is None else fields.label_path
        raise RecordError(
            f"feedback needs a value for {format_value(missing_path)}; "
            f"it has {format_value(list(values))}"
        )
    id = replace_surrogates(id) if isinstance(id, str) else id
    return Feedback(id, label, unlearn, parse_identifier(values.get(USER_FIELD), "the user"))


def replace_label(raw_record: RawRecord, fields: Fields, label: Label) -> RawRecord:
    """Return a flat record with `label` instead of its own label and "unlearn" fields."""
    replaced_paths = frozenset([fields.label_path, UNLEARN_FIELD])
    other_fields = {
        key: value
        for key, value in flatten_record(raw_record).items()
        if not is_under(normalize_name(key), replaced_paths)
    }
    return other_fields | {fields.label_path: label}
