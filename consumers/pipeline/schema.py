"""The schema that is saved with a model: its field options, field profiles and classes."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from streamgen.core.validation import FeatureName, Label, format_value

from ..io.records import normalize_name
from .fields import Fields, is_under
from .inference import NUMBER, ROW_NUMBER, TYPE_INFERENCE_LABEL_COUNT, FieldProfile, FieldType
from .values import parse_category

#: By path, the profiles that fields will have once one labeled record has been learned.
type SchemaChanges = dict[str, FieldProfile]
#: The field types that a model takes as features.
type FieldTypes = tuple[FieldType, ...]

# A stream may have a new field in every record. A field is rare until it has been in
# `_MIN_LABEL_COUNT` labeled records. Once the model has `_MAX_RARE_FIELDS` rare fields, a new
# field remains a candidate for as long as it is rare.
_MAX_RARE_FIELDS = 16
_MIN_LABEL_COUNT = 3
_MAX_CANDIDATE_FIELDS = 5_000


class _SavedOption(NamedTuple):
    stored_key: str
    flag: str


# The attributes of `Fields` that are saved.
_SAVED_OPTIONS = frozendict(
    id=_SavedOption("id", "--id-field"),
    label=_SavedOption("label", "--label-field"),
    features=_SavedOption("features", "--features"),
    ignore=_SavedOption("ignore", "--ignore"),
    keep_case=_SavedOption("keep_case", "--keep-case"),
    missing=_SavedOption("missing", "--missing"),
)
# The stored key of each attribute of `FieldProfile`.
_PROFILE_KEYS = frozendict(
    name="name",
    field_type="role",
    is_active="adopted",
    initial_type="first_role",
    label_count="labels",
    distinct_numbers="numbers",
    has_text_value="worded",
    is_strict="strict",
    last_sequence_value="counted_to",
    outlier_threshold="reach",
    outliers="wild",
)


class Schema:
    """What each field of a record means. Only labeled records extend it."""

    def __init__(self, options: Fields) -> None:
        self.options = options
        #: By path, the fields that have been passed to the model.
        self.fields: dict[str, FieldProfile] = {}
        #: By path, the other fields of labeled records, least recently updated first.
        self.candidate_fields: dict[str, FieldProfile] = {}
        #: The classes, by `get_class_key`.
        self.classes: dict[Hashable, Label] = {}

    @classmethod
    def import_state(cls, state: Mapping[str, Any]) -> Self:
        """Return the schema that `export_state` described, or raise `ValueError`."""
        try:
            schema = cls(_import_options(state["options"]))
            schema.apply_changes(
                {path: _import_profile(profile) for path, profile in state["fields"].items()}
            )
            schema.add_classes(state["classes"])
        except (TypeError, LookupError, AttributeError) as error:
            raise ValueError(f"the model's schema cannot be read: {error!r}") from None
        return schema

    def export_state(self) -> dict[str, Any]:
        """Return the schema as plain data, under the keys of the model file."""
        options = _get_explicit_options(self.options)
        return {
            "options": {_SAVED_OPTIONS[name].stored_key: value for name, value in options.items()},
            "fields": {
                path: {key: getattr(profile, name) for name, key in _PROFILE_KEYS.items()}
                for path, profile in (self.fields | self.candidate_fields).items()
            },
            "classes": list(self.classes.values()),
        }

    def summarize_fields(self, field_types: FieldTypes) -> dict[str, Any]:
        """Return the schema as `inspect` shows it, for a model that takes `field_types`."""
        profiles = (self.fields | self.candidate_fields).values()
        used = [
            profile
            for profile in profiles
            if profile.is_active and profile.field_type in field_types
        ]
        used_names = {profile.name for profile in used}
        unused = [profile for profile in profiles if profile.name not in used_names]
        return {
            "id": self.options.id or "id",
            "label": self.options.label or "label",
            "fields": {str(profile.name): profile.field_type for profile in used},
            "left_out": {str(profile.name): profile.field_type for profile in unused}
            | dict.fromkeys(self.options.ignore, "ignored"),
            "missing": list(self.options.missing),
            "keep_case": self.options.keep_case,
        }

    def check_options(self, options: Fields) -> None:
        """Raise `ValueError` if an option that `options` sets contradicts the schema."""
        for name, value in _get_explicit_options(options).items():
            if conflict := self._find_conflict(name, value):
                raise ValueError(
                    f"{_SAVED_OPTIONS[name].flag} contradicts the model's schema, {conflict}. "
                    "Omit the option, or add --change-schema to change the schema"
                )

    def apply_options(self, options: Fields) -> None:
        """Replace the schema's options by those that `options` sets."""
        changed_options = {
            name: value
            for name, value in _get_explicit_options(options).items()
            if _normalize_option(value) != _normalize_option(getattr(self.options, name))
        }
        self.options = dataclasses.replace(self.options, **changed_options)
        labels, self.classes = list(self.classes.values()), {}
        self.add_classes(labels)  # class keys depend on `keep_case`
        for path in map(normalize_name, changed_options.get("features", ())):
            if (profile := self.fields.get(path)) and profile.field_type == ROW_NUMBER:
                self.fields[path] = replace(profile, field_type=NUMBER)

    def get_profile(self, path: str) -> FieldProfile | None:
        return self.fields.get(path) or self.candidate_fields.get(path)

    def compute_changes(
        self, profiles: dict[str, FieldProfile], field_types: FieldTypes
    ) -> SchemaChanges:
        """Return the changes that learning one labeled record would make.

        `profiles` has each field of that record after observing its value. This activates new
        fields and detects row numbers, in `profiles` itself. The schema is not changed.
        """
        usable = {
            path: profile
            for path, profile in profiles.items()
            if profile.field_type in field_types and profile.label_count
        }
        new_paths = [path for path, profile in usable.items() if not profile.is_active]
        if new_paths and len(new_paths) < len(usable) and not self.options.features:
            rare_count = sum(
                profile.label_count < _MIN_LABEL_COUNT
                for path, profile in self.fields.items()
                if path not in profiles
            )
            if len(new_paths) + rare_count > _MAX_RARE_FIELDS:
                new_paths = [
                    path for path in new_paths if profiles[path].label_count >= _MIN_LABEL_COUNT
                ]
        for path in new_paths:
            profile = profiles[path]
            profiles[path] = replace(profile, is_active=True, initial_type=profile.field_type)
        sequential_paths = [
            path
            for path, profile in usable.items()
            if profile.label_count == TYPE_INFERENCE_LABEL_COUNT
            and profile.last_sequence_value is not None
        ]
        can_exclude = len(sequential_paths) < len(usable) and not self.options.features
        for path in sequential_paths:
            field_type = ROW_NUMBER if can_exclude else NUMBER
            profiles[path] = replace(
                profiles[path], field_type=field_type, last_sequence_value=None
            )
        return {
            path: profile for path, profile in profiles.items() if profile != self.get_profile(path)
        }

    def apply_changes(self, changes: SchemaChanges) -> None:
        """Store the profiles, and evict the least recently updated candidates over the limit."""
        for path, profile in changes.items():
            self.candidate_fields.pop(path, None)
            (self.fields if profile.is_active else self.candidate_fields)[path] = profile
        excess_count = max(len(self.candidate_fields) - _MAX_CANDIDATE_FIELDS, 0)
        for path in list(islice(self.candidate_fields, excess_count)):
            del self.candidate_fields[path]

    def add_features(self, feature_types: Mapping[FeatureName, FieldType]) -> None:
        """Add a field for each feature that a model has learned without the schema."""
        field_types = set(feature_types.values())
        retyped_names = {
            f"{profile.name} ({field_type})"
            for profile in self.fields.values()
            for field_type in field_types
        }
        for name, field_type in feature_types.items():
            if (path := normalize_name(name)) not in self.fields and name not in retyped_names:
                profile = FieldProfile(
                    name,
                    field_type,
                    is_active=True,
                    initial_type=field_type,
                    label_count=1,
                    is_strict=True,
                )
                self.apply_changes({path: profile})

    def add_classes(self, labels: Iterable[Label]) -> None:
        for label in labels:
            key = self.get_class_key(label)
            # A model that was trained in Python may have two classes with one key.
            if self.classes.setdefault(key, label) != label:
                self.classes[key, label] = label

    def get_class_key(self, label: Label) -> Hashable:
        """Return the normalized value by which labels are compared."""
        if not isinstance(label, str):
            return label  # type: ignore[no-any-return]
        text = label if self.options.keep_case else normalize_name(label)
        key: Hashable = parse_category(text, "") if len(text) <= 100 else None
        return text if key is None else key

    def resolve_class(self, name: Label, pending_classes: Iterable[Label] = ()) -> Label:
        """Return the known or pending class that `name` matches, or else `name` itself."""
        if name in self.classes.values():
            return name
        classes = {self.get_class_key(label): label for label in pending_classes} | self.classes
        return classes.get(self.get_class_key(name), name)

    def merge_from(self, other: Schema) -> None:
        """Add the fields and classes of another model's schema, or raise `ValueError`."""
        for key, label in other.classes.items():
            if label not in self.classes.values() and key in self.classes:
                raise _build_spelling_error("class", self.classes[key], label)
        for path, profile in other.fields.items():
            if path in self.fields and self.fields[path].name != profile.name:
                raise _build_spelling_error("field", self.fields[path].name, profile.name)
        self.add_classes(other.classes.values())
        for path, profile in (other.fields | other.candidate_fields).items():
            current_profile = self.get_profile(path) or profile
            self.apply_changes({path: max(current_profile, profile, key=_get_merge_priority)})

    def _find_conflict(self, option_name: str, value: object) -> str | None:
        """Return a clause that describes how an option contradicts the schema, if it does."""
        saved_value, requested = getattr(self.options, option_name), _normalize_option(value)
        if option_name == "label" and self.classes:
            saved_value = saved_value or "label"
        if saved_value:
            if _normalize_option(saved_value) == requested:
                return None
            text = ",".join(saved_value) if isinstance(saved_value, tuple) else saved_value
            return f"which has {format_value(text)}"
        if option_name not in ("features", "ignore", "id", "label"):
            return None
        for path, profile in self.fields.items():
            is_named = isinstance(requested, frozenset) and is_under(path, requested)
            is_excluded = not is_named if option_name == "features" else is_named
            if is_excluded and profile.field_type != ROW_NUMBER:
                return f"in which {format_value(profile.name)} is a feature"
        return None


def _get_explicit_options(options: Fields) -> dict[str, Any]:
    """Return the saved options that are not at their defaults, by attribute name."""
    return {name: value for name in _SAVED_OPTIONS if (value := getattr(options, name))}


def _normalize_option(value: object) -> object:
    """Return an option's value for comparison: names become a set of paths."""
    names = [value] if isinstance(value, str) else value
    return frozenset(map(normalize_name, names)) if isinstance(names, list | tuple) else value


def _import_options(state: Mapping[str, Any]) -> Fields:
    """An option at its default is not stored. An unknown key raises `KeyError`."""
    names = {option.stored_key: name for name, option in _SAVED_OPTIONS.items()}
    return Fields(**{names[key]: value for key, value in state.items()})


def _import_profile(state: Mapping[str, Any]) -> FieldProfile:
    """A missing or unknown key raises `KeyError`."""
    if mismatched_keys := state.keys() ^ _PROFILE_KEYS.values():
        raise KeyError(*sorted(mismatched_keys))
    return FieldProfile(**{name: state[key] for name, key in _PROFILE_KEYS.items()})


def _get_merge_priority(profile: FieldProfile) -> tuple[float, ...]:
    """Of two profiles, a merge keeps the one with more evidence, then the more permissive one."""
    is_feature = profile.field_type != ROW_NUMBER
    return profile.is_active, profile.label_count, is_feature, profile.outlier_threshold


def _build_spelling_error(description: str, name: object, other_name: object) -> ValueError:
    return ValueError(
        f"the {description} {format_value(name)} is named {format_value(other_name)} in this "
        "model, so the merged model would have both; train the models with one spelling"
    )
