"""The command `streamgen merge`."""

from dataclasses import replace
from pathlib import Path

import click

import streamgen
lazy from streamgen.persistence.model_file import ModelFileError, ModelFileWriter

from ... import terminal
lazy from ...pipeline.model_pipeline import ModelPipeline
lazy from ...runtime.checkpoint import Checkpoint


@click.command("merge")
@click.argument("output_path", metavar="OUT", type=click.Path(dir_okay=False))
@click.argument(
    "paths",
    metavar="MODEL...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False),
)
@click.option("--force", is_flag=True, help="Replace OUT even if it is not one of the models.")
def command(output_path: str, paths: tuple[str, ...], force: bool) -> None:
    """Merge exact models into OUT, as if one had learned all their records."""
    resolved_paths = {Path(path).resolve() for path in paths}
    if len(resolved_paths) < len(paths):
        raise ValueError("a model is named twice, which would count its records twice")
    with ModelFileWriter(output_path) as writer:
        if writer.path.exists() and writer.path not in resolved_paths and not force:
            raise ValueError(
                f"{output_path} exists and would be overwritten; name it among the models too, "
                "or use --force"
            )
        checkpoint = _merge_files(paths)
        writer.write(*checkpoint.serialize())
    sample_count = sum(checkpoint.model.class_counts.values())
    terminal.print_line(
        f"merged {len(paths)} models of {sample_count:,.0f} samples into {output_path}"
    )


def _merge_files(paths: tuple[str, ...]) -> Checkpoint:
    """Return the merged model and schema, with a worker's state if exactly one file has any."""
    merged: ModelPipeline | None = None
    worker_checkpoints: dict[str, Checkpoint] = {}
    for path in paths:
        try:
            model = streamgen.load(path)
            # The field options that one model was trained with must be valid for the others.
            pipeline = ModelPipeline(model, merged.fields if merged else None)
            if "merge" not in model.capabilities:
                raise ValueError(f"only exact models can be merged; got the kind {model.kind}")
            merged = (merged or ModelPipeline(model.clone())).merge_with(pipeline)
            if (checkpoint := Checkpoint.from_model(model)).label_offsets is not None:
                worker_checkpoints[path] = checkpoint
        except ModelFileError:  # its message has the path already
            raise
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path}: {error}") from error
    assert merged is not None
    if len(worker_checkpoints) == 1:
        (checkpoint,) = worker_checkpoints.values()
        merged.model.metadata.update(checkpoint.get_user_metadata())
        return replace(checkpoint, model=merged.model, schema=merged.export_schema())
    if worker_checkpoints:
        _check_distinct_topics(worker_checkpoints)
        terminal.print_notice(
            "the models have learned different topics, so serve the result on a new one"
        )
    return Checkpoint(merged.model, schema=merged.export_schema())


def _check_distinct_topics(worker_checkpoints: dict[str, Checkpoint]) -> None:
    """Raise `ValueError` if two of the checkpoints, by path, have learned the same labels."""
    paths_by_topic: dict[object, str] = {}
    for path, checkpoint in worker_checkpoints.items():
        offsets = checkpoint.label_offsets
        assert offsets is not None
        key = offsets.topic, offsets.topic_id, frozenset(offsets.skipped_ranges)
        if (first_path := paths_by_topic.setdefault(key, path)) != path:
            raise ValueError(
                f"{first_path} and {path} have both learned the topic {offsets.topic!r}, "
                "so its labels would count twice; name only one of them"
            )
