"""Loading or creating a command's model and pipeline, according to its options."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

import streamgen
lazy from streamgen import Estimator

from .. import terminal
lazy from ..pipeline.fields import Fields
lazy from ..pipeline.model_adapters import create_adapter
lazy from ..pipeline.model_pipeline import ModelPipeline


@dataclass(frozen=True)
class ModelSettings:
    """The values of --kind, --set, --window and --threshold."""

    kind: str | None
    parameters: dict[str, Any]
    window: int | None
    #: By class name, as it was typed. None removes a threshold.
    thresholds: dict[str, float | None] = field(default_factory=dict)


def create_model(settings: ModelSettings, default_kind: str | None = None) -> Estimator:
    """Return an empty model of the kind `settings.kind`, or else `default_kind`."""
    kind = settings.kind or default_kind
    if kind is None:
        raise click.UsageError("the model file does not exist; choose a kind to create with --kind")
    estimator_class = streamgen.estimator_class(kind)
    _check_parameter_names(estimator_class(), settings)
    try:
        model: Any = estimator_class(**settings.parameters)
        return model if settings.window is None else streamgen.Window(model, settings.window)
    except TypeError as error:
        raise ValueError(error) from error


def create_pipeline(model: Estimator, settings: ModelSettings, fields: Fields) -> ModelPipeline:
    """Return a pipeline for `model`, after applying `settings.thresholds`."""
    pipeline = ModelPipeline(model, fields)
    pipeline.update_thresholds(settings.thresholds)
    return pipeline


def open_pipeline(path: str, settings: ModelSettings, fields: Fields) -> ModelPipeline:
    """Return a pipeline for the model at `path`, or for a new model if there is no such file."""
    model = _load_model(path, settings) if Path(path).exists() else create_model(settings)
    return create_pipeline(model, settings, fields)


def describe_unknown_classes(pipeline: ModelPipeline, settings: ModelSettings) -> str | None:
    """Return a message about the classes of --threshold that the model lacks, if there are any."""
    names = [name for name, threshold in settings.thresholds.items() if threshold is not None]
    if not (unknown_names := pipeline.find_unknown_classes(names)):
        return None
    classes = terminal.format_names(list(map(pipeline.format_label_key, pipeline.model.classes)))
    detail = f"its classes are {classes}" if classes else "it has no classes yet"
    return (
        f"--threshold names {terminal.format_names(list(map(repr, unknown_names)))}, "
        f"which the model has not learned; {detail}"
    )


def require_classes(pipeline: ModelPipeline, settings: ModelSettings) -> None:
    """Raise `ValueError` for a threshold of an unknown class. Call it after the last label."""
    if message := describe_unknown_classes(pipeline, settings):
        raise ValueError(message)


def _load_model(path: str, settings: ModelSettings) -> Estimator:
    """Load a model and set its mutable parameters. All other settings must match the model."""
    model: Estimator = streamgen.load(path)
    adapter = create_adapter(model)
    if settings.kind not in (None, adapter.kind):
        raise ValueError(f"{path} holds a model of the kind {adapter.kind}, not {settings.kind}")
    if settings.window not in (None, adapter.window_size):
        raise ValueError(f"{path} was not created with --window {settings.window}")
    _check_parameter_names(adapter.model, settings)
    parameters = adapter.model.parameters
    changes = {
        name: value for name, value in settings.parameters.items() if parameters[name] != value
    }
    for name in changes:
        if name not in adapter.model.mutable_parameters:
            raise ValueError(
                f"{path} was created with {name}={parameters[name]}, which cannot be changed"
            )
    adapter.model.mutate(changes)
    return model


def _check_parameter_names(model: Estimator, settings: ModelSettings) -> None:
    for name in settings.parameters:
        if name not in model.parameters:
            known_names = ", ".join(model.parameters) or "none"
            raise ValueError(f"{model.kind} has no parameter {name!r}; it has {known_names}")
