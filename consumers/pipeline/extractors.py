"""Feature extractors, which build a model's sample from the fields of a flat record.

This module has the interface, and the extractors for which each active field is one feature.
"""

import abc
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import gt
from typing import Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamgen.core.batches import Table
from streamgen.core.validation import FeatureName, Label, format_value
from streamgen.gaussian.features import MAX_VALUE

from ..io.batches import RawBatch
from ..io.records import MAX_FIELDS, RawRecord, RecordError, normalize_name
from .column_mapping import ColumnMapping
from .inference import CATEGORY, NUMBER, ROW_NUMBER, FieldProfile
from .record import Sample
from .schema import FieldTypes, Schema, SchemaChanges
from .values import normalize_category, parse_category, parse_number

_NUMERIC_TYPES = frozenset({float, int})
_NON_NUMERIC_VALUE = "a non-numeric value"


@dataclass
class FieldUsage:
    """What parsing has seen so far, for warnings. It affects no result, and is not saved."""

    #: An ordered set of all keys other than those of the id, the label, the user and "unlearn".
    seen_keys: dict[str, None] = field(default_factory=dict)
    #: An ordered set of the keys that have gone into samples.
    used_keys: dict[str, None] = field(default_factory=dict)
    #: By key, a description of the values that were treated as missing.
    masked_fields: dict[str, str] = field(default_factory=dict)
    #: The labels that were read as a class with another spelling, each with that class.
    label_variants: dict[str, Label] = field(default_factory=dict)


class FeatureExtractor[CacheT = Any](abc.ABC):
    """Builds the samples of one `input_type`. It reads the schema, and never changes it."""

    #: The types of the fields that it uses.
    field_types: ClassVar[FieldTypes]
    #: Whether `extract_table` is implemented.
    supports_tables: ClassVar[bool] = False

    def __init__(self, schema: Schema, usage: FieldUsage) -> None:
        self._schema = schema
        self._usage = usage
        self._cache: dict[ColumnMapping, CacheT] = {}

    @abc.abstractmethod
    def extract_sample(
        self, columns: ColumnMapping, raw_record: RawRecord, learning: bool
    ) -> tuple[Sample, SchemaChanges]:
        """Return the sample and, if `learning`, the schema changes that learning it would make."""

    def extract_table(self, columns: ColumnMapping, rows: RawBatch, learning: bool) -> Table | None:
        """Return the samples of `extract_sample` as one table.

        Return None if a row needs individual handling, or would change the schema.
        """
        return None

    def clear_cache(self) -> None:
        """Discard what was derived from the schema for each column mapping."""
        self._cache.clear()

    def _mark_used(self, keys: Iterable[str]) -> None:
        if len(self._usage.used_keys) < MAX_FIELDS:
            self._usage.used_keys.update(dict.fromkeys(keys))


class _FeatureSelection:
    """The keys of a column mapping that are features, once `changes` are applied to the schema."""

    def __init__(
        self,
        columns: ColumnMapping,
        schema: Schema,
        field_types: FieldTypes,
        changes: SchemaChanges,
    ) -> None:
        #: The features of the first of `field_types`, and their profiles.
        self.keys: list[str] = []
        self.profiles: list[FieldProfile] = []
        #: The features of the other type, which are categories beside numbers, by key.
        self.category_names: dict[str, FeatureName] = {}
        #: By key, the fields whose type or activation a labeled record can still change.
        self.unfixed_profiles: dict[str, FieldProfile] = {}
        for path, key in columns.feature_keys.items():
            profile = changes.get(path) or schema.get_profile(path) or _create_profile(columns, key)
            is_used = profile.is_active and profile.field_type in field_types
            if is_used and profile.field_type == field_types[0]:
                self.keys.append(key)
                self.profiles.append(profile)
            elif is_used:
                self.category_names[key] = profile.feature_name
            if profile.field_type != ROW_NUMBER and not (is_used and profile.is_type_fixed):
                self.unfixed_profiles[key] = profile
        self.names = [profile.feature_name for profile in self.profiles]
        self.outlier_thresholds = [profile.outlier_threshold for profile in self.profiles]


class _TabularExtractor(FeatureExtractor[_FeatureSelection]):
    """Builds samples in which each active field is one feature."""

    #: What a usable field holds, for error messages.
    _expected_value: ClassVar[str]

    def extract_sample(
        self, columns: ColumnMapping, raw_record: RawRecord, learning: bool
    ) -> tuple[Sample, SchemaChanges]:
        features, changes = self._select_features(columns), {}
        is_changed = (
            learning
            and features.unfixed_profiles
            and self._has_profile_change(columns, features, raw_record)
        )
        values = [] if is_changed else self._parse_values(columns, features, raw_record)
        if is_changed or (learning and self._has_outlier(features, values)):
            changes = self._compute_changes(columns, raw_record)
            features = _FeatureSelection(columns, self._schema, self.field_types, changes)
            values = self._parse_values(columns, features, raw_record)
            self._mask_outliers(features, values)
            self._mark_used([*features.keys, *features.category_names])
        sample = dict(zip(features.names, values))  # noqa: B905
        for key, name in features.category_names.items():
            sample[name] = normalize_category(columns.mask_missing(key, raw_record[key]))
        if not sample:
            self._check_empty_sample(columns, raw_record)
        return sample, changes

    def _select_features(self, columns: ColumnMapping) -> _FeatureSelection:
        if (features := self._cache.get(columns)) is None:
            features = _FeatureSelection(columns, self._schema, self.field_types, {})
            self._cache[columns] = features
            self._mark_used([*features.keys, *features.category_names])
        return features

    def _has_profile_change(
        self, columns: ColumnMapping, features: _FeatureSelection, raw_record: RawRecord
    ) -> bool:
        return any(
            self._observe_value(profile, columns.mask_missing(key, raw_record[key])) is not profile
            for key, profile in features.unfixed_profiles.items()
        )

    def _compute_changes(self, columns: ColumnMapping, raw_record: RawRecord) -> SchemaChanges:
        profiles = {}
        for path, key in columns.feature_keys.items():
            previous = self._schema.get_profile(path) or _create_profile(columns, key)
            profile = self._observe_value(previous, columns.mask_missing(key, raw_record[key]))
            if profile.has_text_value and profile.field_type == NUMBER:
                self._usage.masked_fields[key] = _NON_NUMERIC_VALUE
            if profile is not previous or profile.label_count:
                profiles[path] = profile
        return self._schema.compute_changes(profiles, self.field_types)

    def _check_empty_sample(self, columns: ColumnMapping, raw_record: RawRecord) -> None:
        """Reject a sample without features, unless the model has no features yet either."""
        profiles = self._schema.fields.values()
        if names := [
            profile.name for profile in profiles if profile.field_type in self.field_types
        ]:
            raise RecordError(
                f"the record has none of the model's features {format_value(names)}; "
                f"it has {format_value(list(raw_record))}"
            )
        if not any(self._is_usable(raw_record[key]) for key in columns.feature_keys.values()):
            raise build_no_features_error(raw_record, self._expected_value)

    def _has_outlier(self, features: _FeatureSelection, values: list[Any]) -> bool:
        return False

    def _mask_outliers(self, features: _FeatureSelection, values: list[Any]) -> None:
        """Replace the outliers in `values` by NaN."""

    def _is_usable(self, value: object) -> bool:
        return True

    @abc.abstractmethod
    def _parse_values(
        self, columns: ColumnMapping, features: _FeatureSelection, raw_record: RawRecord
    ) -> list[Any]:
        """Return the values of `features.keys`, as the model takes them."""

    @abc.abstractmethod
    def _observe_value(self, profile: FieldProfile, value: object) -> FieldProfile:
        """Return `profile` after a labeled record with `value`; the same object if unchanged."""


class CategoricalExtractor(_TabularExtractor):
    """Treats every field as a category."""

    field_types = (CATEGORY,)
    _expected_value = "a feature"

    def _parse_values(
        self, columns: ColumnMapping, features: _FeatureSelection, raw_record: RawRecord
    ) -> list[Any]:
        cells = ((key, columns.mask_missing(key, raw_record[key])) for key in features.keys)
        return [parse_category(value, f"the field {format_value(key)}") for key, value in cells]

    def _observe_value(self, profile: FieldProfile, value: object) -> FieldProfile:
        category = parse_category(value, f"the field {format_value(profile.name)}")
        return profile if category is None else profile.observe_category()


class NumericExtractor(_TabularExtractor):
    """Uses the numeric fields only."""

    field_types: ClassVar[FieldTypes] = (NUMBER,)
    supports_tables = True
    _expected_value = "a number"

    def extract_table(self, columns: ColumnMapping, rows: RawBatch, learning: bool) -> Table | None:
        features = self._select_features(columns)
        if not (features.keys or features.category_names):
            return None
        if learning:
            for key, profile in features.unfixed_profiles.items():
                for value in set(rows.get_column(key)):
                    masked_value = columns.mask_missing(key, value)
                    if self._observe_value(profile, masked_value) is not profile:
                        return None
        cells = np.empty((len(rows), 0))
        try:
            if features.keys:
                cells = rows.to_float_matrix(features.keys, _require_number)
        except ValueError:
            return None
        if columns.missing_values:
            for index, key in enumerate(features.keys):
                declared = columns.missing_values.get(key, ())
                numbers = [value for value in declared if type(value) is float]
                cells[np.isin(cells[:, index], numbers), index] = math.nan
        if learning and (np.abs(cells) > features.outlier_thresholds).any():
            return None
        if not features.category_names:
            return Table(features.names, cells)
        names = [*features.names, *features.category_names.values()]
        categories = [_extract_categories(columns, rows, key) for key in features.category_names]
        return Table(names, np.column_stack([cells, *categories]))

    def _parse_values(
        self, columns: ColumnMapping, features: _FeatureSelection, raw_record: RawRecord
    ) -> list[Any]:
        values = list(map(raw_record.__getitem__, features.keys))
        if columns.missing_values:
            values = [columns.mask_missing(key, raw_record[key]) for key in features.keys]
        if _NUMERIC_TYPES.issuperset(map(type, values)):
            return values
        try:
            return msgspec.convert(values, list[float], strict=False)
        except msgspec.ValidationError, UnicodeError:
            numbers = list(map(parse_number, values))
        if None in numbers:
            has_no_number = all(number is None or math.isnan(number) for number in numbers)
            for index in (index for index, number in enumerate(numbers) if number is None):
                if has_no_number or features.profiles[index].is_strict:
                    raise build_non_numeric_error(features.keys[index], values[index])
                self._usage.masked_fields[features.keys[index]] = _NON_NUMERIC_VALUE
                numbers[index] = math.nan
        return numbers

    def _observe_value(self, profile: FieldProfile, value: object) -> FieldProfile:
        number = parse_number(value)
        return profile.observe_text() if number is None else profile.observe_number(number)

    def _has_outlier(self, features: _FeatureSelection, values: list[Any]) -> bool:
        return any(map(gt, map(abs, values), features.outlier_thresholds))  # noqa: B912

    def _mask_outliers(self, features: _FeatureSelection, values: list[Any]) -> None:
        for index, threshold in enumerate(features.outlier_thresholds):
            if threshold < abs(values[index]) <= MAX_VALUE:  # the model rejects larger values
                self._usage.masked_fields[features.keys[index]] = "an outlier"
                values[index] = math.nan

    def _is_usable(self, value: object) -> bool:
        return parse_number(value) is not None


class MixedExtractor(NumericExtractor):
    """Uses the numeric and the categorical fields."""

    field_types = (NUMBER, CATEGORY)
    _expected_value = "a number or a category"

    def _observe_value(self, profile: FieldProfile, value: object) -> FieldProfile:
        if profile.field_type == CATEGORY and (profile.is_type_fixed or profile.is_strict):
            return profile if normalize_category(value) is None else profile.observe_category()
        profile = super()._observe_value(profile, value)
        if profile.field_type == CATEGORY and normalize_category(value):
            return profile.observe_category()
        return profile

    def _is_usable(self, value: object) -> bool:
        return True


def build_non_numeric_error(key: str, value: object) -> RecordError:
    return RecordError(
        f"the field {format_value(key)} is {format_value(value)}, but must be a number; "
        "if that stands for a missing value, declare it with --missing"
    )


def build_no_features_error(raw_record: RawRecord, expected_value: str) -> RecordError:
    return RecordError(
        f"no field holds {expected_value}; the record has {format_value(list(raw_record))}"
    )


def _create_profile(columns: ColumnMapping, key: str) -> FieldProfile:
    return FieldProfile(key.strip(), is_strict=normalize_name(key) in columns.selected_paths)


def _extract_categories(columns: ColumnMapping, rows: RawBatch, key: str) -> NDArray[np.object_]:
    values = rows.get_column(key)
    categories = {
        value: normalize_category(columns.mask_missing(key, value)) for value in set(values)
    }
    return np.array(list(map(categories.__getitem__, values)), object)


def _require_number(value: object) -> float:
    if (number := parse_number(value)) is None:
        raise ValueError
    return number
