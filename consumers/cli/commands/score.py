"""The command `streamgen score`."""

import sys
from typing import Any

import click

from ... import terminal
from ..models import ModelSettings, open_pipeline, require_classes
from ..options import field_options, file_options, parameter_options, require_files
lazy from ...io.files.sources import Sources
lazy from ...io.serialization import encode_json_lines
lazy from ...pipeline.fields import Fields
lazy from ...pipeline.model_pipeline import ModelPipeline
lazy from ...pipeline.policies import Prediction
lazy from ...pipeline.summary import explain_record
lazy from ..file_stream import FileStream, SourceBatch

_MAX_PRINTED_CLASSES = 3


@click.command("score")
@click.argument("path", metavar="MODEL", type=click.Path(exists=True, dir_okay=False))
@file_options
@click.option("--explain", is_flag=True, help="Add the features' contributions to each prediction.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON Lines on a terminal too.")
@parameter_options
@field_options
def command(
    path: str,
    sources: Sources,
    explain: bool,
    as_json: bool,
    settings: ModelSettings,
    fields: Fields,
) -> None:
    """Predict the class of each record, as JSON Lines when piped. MODEL is not changed."""
    require_files(sources)
    pipeline = open_pipeline(path, settings, fields)
    require_classes(pipeline, settings)
    stream = FileStream(sources, pipeline.fields)
    is_piped = not sys.stdout.isatty()  # on a terminal, predictions would overwrite a progress bar
    for batch in stream.iter_batches("scoring", pipeline, show_progress=is_piped):
        predictions = _score_batch(pipeline, stream, batch, explain)
        if as_json or is_piped:
            sys.stdout.buffer.write(encode_json_lines(predictions))
            sys.stdout.buffer.flush()
        else:
            for prediction in predictions:
                _print_prediction(prediction)


def _score_batch(
    pipeline: ModelPipeline, stream: FileStream, batch: SourceBatch, explain: bool
) -> list[Prediction]:
    """Return the valid rows' predictions, each with its file and line, and reject the others."""
    predictions = []
    raw_records = batch.rows.to_records() if explain else []
    results = zip(pipeline.predict_batch(batch.rows), batch.file_names, batch.lines, strict=True)
    for index, (result, file_name, line) in enumerate(results):
        if not isinstance(result, dict):
            stream.reject_row(batch, index, result)
            continue
        result["file"], result["line"] = file_name, line or None
        if explain:
            record = pipeline.parse_input(raw_records[index])
            result["explanation"] = explain_record(pipeline, record)
        predictions.append(result)
    return predictions


def _print_prediction(prediction: Prediction) -> None:
    file_name, line = prediction["file"], prediction["line"]
    location = f"{file_name}:{line}" if line else file_name
    ranked = sorted(prediction["probabilities"].items(), key=lambda item: -item[1])
    details = [f"{label} {probability:.3f}" for label, probability in ranked[:_MAX_PRINTED_CLASSES]]
    if "novelty" in prediction:
        details.append(f"novelty {prediction['novelty']:.2f}")
    name = location if prediction["id"] is None else prediction["id"]
    terminal.print_line(f"{name}  {prediction['prediction']}  ({', '.join(details)})")
    if explanation := prediction.get("explanation"):
        _print_explanation(explanation)


def _print_explanation(explanation: dict[str, Any]) -> None:
    title = f"log-odds of {explanation['label']} against {explanation['against']}"
    terminal.print_line(f"  {explanation['log_odds']:+8.2f}  {title}, from:")
    contributions = explanation["contributions"]
    if "parts" in explanation:
        for part, contribution in explanation["parts"].items():
            print(f"  {contribution:+8.2f}    {part}")
        print(f"  {'':8}  The strongest words:")
        # A name in parentheses is an aggregate, not a token.
        contributions = {
            name: value for name, value in contributions.items() if not name.startswith("(")
        }
    for name, contribution in contributions.items():
        terminal.print_line(f"  {contribution:+8.2f}    {name}")
