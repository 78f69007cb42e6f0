"""Descriptions of a pipeline for its user: explanations, the model summary and the settings."""

from itertools import islice
from typing import Any

from ..io.records import RAW_MAIL_FIELD
from ..terminal import MAX_LISTED_NAMES, format_names
from .model_pipeline import ModelPipeline
from .record import Record

# More contributions than this would not be read, and would enlarge every prediction.
_MAX_CONTRIBUTIONS = 10
_REMAINDER_KEY = "(others)"


def explain_record(pipeline: ModelPipeline, record: Record) -> dict[str, Any] | None:
    """Return a prediction's "explanation", or None if the model has fewer than two classes.

    It has the largest contributions and the sum of the rest, which add up to the log-odds.
    """
    explanation = pipeline.compute_explanation(record)
    if explanation.against is None:
        return None
    contributions = {
        str(name): value for name, value in islice(explanation.items(), _MAX_CONTRIBUTIONS)
    }
    if len(explanation) > _MAX_CONTRIBUTIONS:
        contributions[_REMAINDER_KEY] = explanation.log_odds - sum(contributions.values())
    return {
        "label": pipeline.format_label(explanation.label),
        "against": pipeline.format_label(explanation.against),
        "log_odds": explanation.log_odds,
        **({"parts": explanation.parts} if explanation.parts else {}),
        "contributions": contributions,
    }


def summarize_model(
    pipeline: ModelPipeline, top_feature_count: int, offsets: dict[str, dict[str, int]]
) -> dict[str, Any]:
    """Return what `inspect --json` shows of a model, with its `offsets` by topic and partition."""
    model, adapter, format_key = pipeline.model, pipeline.adapter, pipeline.format_label_key
    summary = {
        "kind": adapter.kind,
        "parameters": adapter.get_parameters(),
        "thresholds": {format_key(label): value for label, value in model.thresholds.items()},
        "schema": pipeline.schema.summarize_fields(pipeline.field_types),
        "classes": {
            format_key(label): int(count) if float(count).is_integer() else count
            for label, count in model.class_counts.items()
        },
        "priors": {format_key(label): prior for label, prior in adapter.get_priors().items()},
        "offsets": offsets,
        "telling_features": {
            format_key(label): {str(name): score for name, score in features}
            for label, features in model.telling_features(top_feature_count).items()
        },
        "scores_are": adapter.score_description,
    }
    if (class_means := adapter.get_class_means()) is not None:
        summary["class_means"] = {
            format_key(label): {str(name): mean for name, mean in means.items()}
            for label, means in class_means.items()
        }
    return summary | adapter.get_details()


def describe_settings(
    pipeline: ModelPipeline, max_names: int = MAX_LISTED_NAMES
) -> list[tuple[str, str]]:
    """Return a model's settings and fields as (heading, text) rows, each of up to `max_names`."""
    schema = pipeline.schema.summarize_fields(pipeline.field_types)
    parameters = [f"{name}={value}" for name, value in pipeline.adapter.get_parameters().items()]
    thresholds = [
        f"{pipeline.format_label_key(label)}={threshold:g}"
        for label, threshold in pipeline.model.thresholds.items()
    ]
    rows = [("kind", pipeline.adapter.kind), ("parameters", ", ".join(parameters) or "none")]
    if thresholds:
        rows.append(("thresholds", ", ".join(thresholds)))
    rows += [("id field", schema["id"]), ("label field", schema["label"])]
    names_by_heading: dict[str, list[str]] = {}
    for name, field_type in schema["fields"].items():
        names = names_by_heading.setdefault(f"{field_type} fields", [])
        names.append("the whole mail" if name == RAW_MAIL_FIELD else name)
    names_by_heading["left out"] = [
        f"{name} ({reason})" for name, reason in schema["left_out"].items()
    ]
    names_by_heading["missing"] = schema["missing"]
    return rows + [
        (heading, format_names(names, max_names))
        for heading, names in names_by_heading.items()
        if names
    ]
