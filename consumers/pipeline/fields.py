"""The field options that a user sets, and the paths by which fields are named.

A key is a field's name as a flat record has it, such as `Payload.CO2`. A path is a normalized key,
such as `payload.co2`.
"""

from dataclasses import dataclass
from typing import Any

from ..io.records import (
    MAX_DEPTH,
    MAX_FIELDS,
    MAX_NAME_LENGTH,
    NESTED_TYPES,
    RawRecord,
    RecordError,
    normalize_name,
)
from .inference import TEXT_FIELDS

UNLEARN_FIELD = "unlearn"
USER_FIELD = "user"


@dataclass(frozen=True)
class Fields:
    """Options that select a record's id, label and features by field name.

    Names are matched regardless of letter case and surrounding spaces. A nested value is named by
    its path, such as `payload.co2`. An option that is left at its default takes its value from the
    schema that is saved with the model.

    Parameters
    ----------
    id
        The field that holds a record's id. By default, "id".
    label
        The field that holds a record's label. By default, "label".
    features
        The only fields that are passed to the model. A name includes all fields nested under it.
    ignore
        Fields that are never passed to the model. A name includes all fields nested under it.
    keep_case
        Whether labels that differ only in letter case are different classes.
    missing
        Values to treat as missing, each as "VALUE" for all fields or as "FIELD=VALUE" for one.
    change_schema
        Whether these options replace those of the saved schema. Otherwise, an option that
        contradicts the schema of a trained model raises `ValueError` when the model is opened.
    user
        For a spam filter, the user of records that have no field "user". It is not saved.

    Examples
    --------
    >>> Fields(label="State", ignore=("debug",), missing=("co2=-9999",)).label_path
    'state'
    """

    id: str | None = None
    label: str | None = None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    keep_case: bool = False
    missing: tuple[str, ...] = ()
    change_schema: bool = False
    user: str | None = None

    @property
    def id_path(self) -> str:
        """The normalized name of the id field."""
        return normalize_name(self.id or "id")

    @property
    def label_path(self) -> str:
        """The normalized name of the label field."""
        return normalize_name(self.label or "label")

    @property
    def string_fields(self) -> frozenset[str]:
        """The normalized names of the table columns that are never parsed as numbers."""
        ignored_paths = map(normalize_name, self.ignore)
        return TEXT_FIELDS | {self.id_path, self.label_path, USER_FIELD, *ignored_paths}


def is_under(path: str, parent_paths: frozenset[str]) -> bool:
    """Return whether `path` is one of `parent_paths`, or is nested in one."""
    return path in parent_paths or any(path.startswith(f"{parent}.") for parent in parent_paths)


def flatten_record(raw_record: RawRecord) -> RawRecord:
    """Return a record whose nested values have keys such as `payload.co2` and `accel.0`."""
    if NESTED_TYPES.isdisjoint(map(type, raw_record.values())):
        return raw_record
    flat_record: RawRecord = {}
    _flatten_into(flat_record, raw_record, "", 1)
    return flat_record


def index_by_path(raw_record: RawRecord) -> RawRecord:
    """Return a flat record with normalized keys."""
    return {normalize_name(key): value for key, value in flatten_record(raw_record).items()}


def _flatten_into(flat_record: RawRecord, container: Any, prefix: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RecordError(f"the record is nested more than {MAX_DEPTH} deep")
    if len(flat_record) + len(container) > MAX_FIELDS:
        raise RecordError(f"the record has more than {MAX_FIELDS:,} fields")
    if len(prefix) > MAX_NAME_LENGTH:
        raise RecordError(f"a field's name is longer than {MAX_NAME_LENGTH:,} characters")
    if not container:
        flat_record[prefix] = None  # so that `"label": []` is an error, and not a missing label
    for name, value in container.items() if type(container) is dict else enumerate(container):
        key = f"{prefix}{name}"
        if type(value) in NESTED_TYPES:
            _flatten_into(flat_record, value, key + ".", depth + 1)
        elif key in flat_record:
            raise RecordError(f"two fields have the name {key[:80]!r}")
        else:
            flat_record[key] = value
