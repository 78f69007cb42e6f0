"""The command `streamgen train`."""

import click

lazy from streamgen.persistence.model_file import ModelFileWriter

from ... import terminal
from ..models import ModelSettings, create_model, create_pipeline, open_pipeline, require_classes
from ..options import field_options, file_options, label_file_option, model_options, require_files
lazy from ...io.files.sources import Sources
lazy from ...pipeline.fields import Fields
lazy from ...pipeline.model_adapters import infer_model_kind
lazy from ...pipeline.model_pipeline import ModelPipeline
lazy from ...runtime.checkpoint import Checkpoint
lazy from ..file_stream import FileStream


@click.command("train")
@click.argument("path", metavar="MODEL", type=click.Path(dir_okay=False))
@file_options
@label_file_option
@model_options
@field_options
@click.option("--unlearn", is_flag=True, help="Unlearn these labels instead.")
def command(
    path: str,
    sources: Sources,
    label_file: str | None,
    settings: ModelSettings,
    fields: Fields,
    unlearn: bool,
) -> None:
    """Create MODEL from labeled records, or continue training it.

    Without --kind, a new model is a spam filter for mail and text, and adaptive-gda for numbers.
    MODEL is written only once every record has been learned.
    """
    with ModelFileWriter(path, queued=True) as writer:
        pipeline = open_pipeline(path, settings, fields) if writer.path.exists() else None
        # The settings of an existing model can be changed without any records.
        has_new_settings = settings.parameters or settings.thresholds or fields.change_schema
        requires_records = pipeline is None or not has_new_settings
        if requires_records:
            require_files(sources)
        stream = FileStream(sources, pipeline.fields if pipeline else fields, label_file)
        if pipeline is None:
            model = create_model(settings, infer_model_kind(stream.first_record, fields))
            pipeline = create_pipeline(model, settings, fields)
        learned_count = _learn_stream(pipeline, stream, unlearn)
        if requires_records or stream.read_count:
            stream.check_labels_and_features(pipeline, learned_count, fields.features)
        require_classes(pipeline, settings)
        writer.write(*Checkpoint(pipeline.model, schema=pipeline.export_schema()).serialize())
    action = "withdrew" if unlearn else "learned"
    terminal.print_line(
        f"{action} {learned_count:,} records; saved {pipeline.model.kind} model {path}"
    )


def _learn_stream(pipeline: ModelPipeline, stream: FileStream, unlearn: bool) -> int:
    """Learn or unlearn every labeled record, and return their number."""
    learned_count = 0
    for batch in stream.iter_batches("learning", pipeline):
        result = pipeline.learn_batch(batch.rows, unlearn)
        for index, error in sorted(result.rejected.items()):
            stream.reject_row(batch, index, error)
        learned_count += result.learned_count
    return learned_count
