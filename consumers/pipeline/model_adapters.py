"""What differs between model families: the extractor, the policy, and what `inspect` shows."""

import math
from typing import Any, ClassVar, cast

from streamgen.core.validation import FeatureName, Label
lazy from streamgen import (
    GDA,
    AdaptiveGDA,
    BernoulliNB,
    CategoricalNB,
    ComplementNB,
    Estimator,
    MultinomialNB,
    SpamFilter,
    Window,
)

from ..io.records import RAW_MAIL_FIELD, RawRecord, RecordError
from .column_mapping import ColumnMapping
from .extractors import CategoricalExtractor, FeatureExtractor, MixedExtractor, NumericExtractor
from .fields import Fields, flatten_record
from .inference import CATEGORY, NUMBER, FieldType
from .policies import ArgmaxPolicy, NoveltyPolicy, SpamPolicy
from .schema import Schema
from .text_extractors import MessageExtractor, TokenCountExtractor
from .values import parse_number


class ModelAdapter:
    """What programs need of a model, beyond the interface of `Estimator`."""

    extractor_class: ClassVar[type[FeatureExtractor]]
    policy_class: ClassVar[type[ArgmaxPolicy]] = ArgmaxPolicy
    #: What the scores of `telling_features` mean. `inspect` shows it as "scores_are".
    score_description: ClassVar[str]

    def __init__(self, model: Estimator, window_size: int | None) -> None:
        #: The model that has the kind and the parameters. For a `Window`, the model inside it.
        self.model = model
        self.window_size = window_size

    @property
    def kind(self) -> str:
        return self.model.kind

    def get_parameters(self) -> dict[str, Any]:
        return self.model.parameters | ({"window": self.window_size} if self.window_size else {})

    def get_feature_types(self) -> dict[FeatureName, FieldType]:
        """Return the field type of each feature that the model has learned from a field."""
        return {}

    def get_priors(self) -> dict[Label, float]:
        counts = self.model.class_counts
        total = sum(counts.values()) or 1
        return {label: count / total for label, count in counts.items()}

    def get_class_means(self) -> dict[Label, dict[FeatureName, float]] | None:
        return None

    def get_details(self) -> dict[str, Any]:
        """Return the keys of `inspect --json` that only this family has."""
        return {}


class _NaiveBayesAdapter(ModelAdapter):
    extractor_class: ClassVar[type[FeatureExtractor]] = TokenCountExtractor
    score_description = "the log-odds that it adds for the class over the next best class"
    model: MultinomialNB | BernoulliNB | ComplementNB | CategoricalNB

    def get_priors(self) -> dict[Label, float]:
        return dict(self.model.priors)

    def get_details(self) -> dict[str, Any]:
        return {"tokens": len(self.model.vocabulary)}


class _CategoricalAdapter(_NaiveBayesAdapter):
    extractor_class = CategoricalExtractor
    model: CategoricalNB

    def get_feature_types(self) -> dict[FeatureName, FieldType]:
        return dict.fromkeys(self.model.features, CATEGORY)

    def get_details(self) -> dict[str, Any]:
        return _get_feature_details(self.model) | super().get_details()


class _GaussianAdapter(ModelAdapter):
    score_description = (
        "how many standard deviations the class's mean lies above (+) or below (-) "
        "the mean of all records"
    )
    model: GDA | AdaptiveGDA

    def get_feature_types(self) -> dict[FeatureName, FieldType]:
        return dict.fromkeys(self.model.features, NUMBER)

    def get_class_means(self) -> dict[Label, dict[FeatureName, float]]:
        return dict(self.model.class_means)

    def get_details(self) -> dict[str, Any]:
        return _get_feature_details(self.model)


class _GDAAdapter(_GaussianAdapter):
    extractor_class = NumericExtractor
    model: GDA

    def get_priors(self) -> dict[Label, float]:
        return dict(self.model.priors)


class _AdaptiveAdapter(_GaussianAdapter):
    extractor_class = MixedExtractor
    policy_class = NoveltyPolicy
    model: AdaptiveGDA

    def get_feature_types(self) -> dict[FeatureName, FieldType]:
        feature_types: dict[FeatureName, FieldType] = dict.fromkeys(self.model.categories, CATEGORY)
        for name in self.model.features:
            feature_types.setdefault(name, NUMBER)
        return feature_types


class _SpamAdapter(ModelAdapter):
    extractor_class = MessageExtractor
    policy_class = SpamPolicy
    score_description = (
        "the log of how many times likelier the word is in this class than in the other"
    )
    model: SpamFilter

    def get_details(self) -> dict[str, Any]:
        return {"wrong_label_share": self.model.wrong_label_share}


# By `input_type`, so that a new kind of model in an existing family needs no entry.
_ADAPTER_CLASSES: frozendict[str, type[ModelAdapter]] = frozendict(
    counts=_NaiveBayesAdapter,
    categories=_CategoricalAdapter,
    numbers=_GDAAdapter,
    mixed=_AdaptiveAdapter,
    messages=_SpamAdapter,
)


def create_adapter(model: Estimator) -> ModelAdapter:
    adapter_class = _ADAPTER_CLASSES[model.input_type]
    if model.kind == "window":
        window = cast(Window, model)
        return adapter_class(window.model, window.size)
    return adapter_class(model, None)


def infer_model_kind(first_record: RawRecord, fields: Fields) -> str:
    """Return "spam" if a stream's first record is a message, and otherwise "adaptive-gda"."""
    try:
        flat_record = flatten_record(first_record)
        columns = ColumnMapping(tuple(flat_record), Schema(fields), has_users=True)
    except RecordError:
        return "adaptive-gda"
    values = [flat_record[key] for key in columns.feature_keys.values()]
    # A boolean beside a message does not make the record numeric.
    numbers = [
        parse_number(value) for value in values if str(value).lower() not in ("true", "false")
    ]
    has_number = any(number is not None and not math.isnan(number) for number in numbers)
    has_top_level_body = any(
        key in first_record
        for key, part in columns.text_parts.items()
        if part in (RAW_MAIL_FIELD, "text", "body")
    )
    is_message = has_top_level_body or (columns.text_parts and not has_number)
    return "spam" if is_message else "adaptive-gda"


def _get_feature_details(model: GDA | AdaptiveGDA | CategoricalNB) -> dict[str, Any]:
    missing_rates = {str(name): rate for name, rate in model.gap_shares.items()}
    return {"gap_shares": missing_rates, "features": model.features}
