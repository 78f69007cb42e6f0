"""Which keys of a flat record hold its id, its label, its user and its features."""

from collections.abc import Mapping

from streamgen.core.validation import format_value

from ..io.records import MAX_FIELDS, MAX_NAME_LENGTH, RAW_MAIL_FIELD, RecordError, normalize_name
from .fields import UNLEARN_FIELD, USER_FIELD, is_under
from .inference import TEXT_FIELDS, get_leaf_name, is_metadata_field
from .schema import Schema
from .values import parse_number


class ColumnMapping:
    """The schema's options applied to one tuple of keys. Records with the same keys share one.

    It depends on the options and on which fields are active, but not on the fields' profiles.
    """

    def __init__(self, keys: tuple[str, ...], schema: Schema, has_users: bool = False) -> None:
        options = schema.options
        keys_by_path = _index_keys(keys)
        reserved_paths = options.id_path, options.label_path, UNLEARN_FIELD
        self.id_key = keys_by_path.pop(options.id_path, None)
        self.label_key = keys_by_path.pop(options.label_path, None)
        self.unlearn_key = keys_by_path.pop(UNLEARN_FIELD, None)
        self.user_key = keys_by_path.pop(USER_FIELD, None) if has_users else None
        label_prefix = f"{options.label_path}."
        self.has_nested_label = any(path.startswith(label_prefix) for path in keys_by_path)
        #: All keys other than those four.
        self.data_keys = list(keys_by_path.values())

        #: The paths that the option `features` names.
        self.selected_paths = selected_paths = frozenset(map(normalize_name, options.features))
        ignored_paths = frozenset([*map(normalize_name, options.ignore), *reserved_paths])
        #: By path, the keys that may be features.
        self.feature_keys = {
            path: key
            for path, key in keys_by_path.items()
            if not is_under(path, ignored_paths)
            and (not selected_paths or is_under(path, selected_paths))
            and (path in selected_paths or path in schema.fields or not is_metadata_field(key))
        }
        #: By key, the normalized values that the option `missing` declares.
        self.missing_values = _parse_missing_values(options.missing, self.feature_keys)

        # A message consists of the outermost text fields. Deeper ones describe something else.
        text_paths = [
            path
            for path in self.feature_keys
            if selected_paths or get_leaf_name(path) in TEXT_FIELDS
        ]
        min_depth = min(map(_get_depth, text_paths), default=0)
        #: By key, the part of a message that the field may hold, such as "subject".
        self.text_parts = {
            self.feature_keys[path]: get_leaf_name(path)
            for path in text_paths
            if selected_paths or _get_depth(path) == min_depth
        }
        is_single = len(self.text_parts) == 1 and RAW_MAIL_FIELD not in self.text_parts.values()
        #: The key of the only text field, unless that is raw mail.
        self.single_text_key = next(iter(self.text_parts)) if is_single else None

    def mask_missing(self, key: str, value: object) -> object:
        """Return `value`, or None if the option `missing` declares it for `key`."""
        if key in self.missing_values and _normalize_value(value) in self.missing_values[key]:
            return None
        return value


def _index_keys(keys: tuple[str, ...]) -> dict[str, str]:
    """Return the keys by path, or raise `RecordError` if they collide or exceed a limit."""
    keys_by_path = {normalize_name(key): key for key in keys}
    if len(keys_by_path) < len(keys):
        duplicate = next(key for key in keys if keys_by_path[normalize_name(key)] != key)
        raise RecordError(
            f"two fields have the name {format_value(duplicate)}, ignoring case and spaces"
        )
    if len(keys) > MAX_FIELDS:
        raise RecordError(f"the record has more than {MAX_FIELDS:,} fields")
    if max(map(len, keys_by_path), default=0) > MAX_NAME_LENGTH:
        raise RecordError(f"a field's name is longer than {MAX_NAME_LENGTH:,} characters")
    return keys_by_path


def _get_depth(path: str) -> int:
    """Return the number of components of `path`, without array indices."""
    return sum(not component.isdecimal() for component in path.split("."))


def _parse_missing_values(
    declarations: tuple[str, ...], feature_keys: Mapping[str, str]
) -> dict[str, set[float | str]]:
    """Return the values of "[FIELD=]VALUE" declarations, by the keys to which they apply."""
    missing_values: dict[str, set[float | str]] = {}
    for declaration in declarations:
        name, _, value = declaration.rpartition("=")
        for path, key in feature_keys.items():
            if not name or is_under(path, frozenset([normalize_name(name)])):
                missing_values.setdefault(key, set()).add(_normalize_value(value))
    return missing_values


def _normalize_value(value: object) -> float | str:
    number = parse_number(value)
    return normalize_name(value) if number is None else number
