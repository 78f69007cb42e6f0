"""The `streamgen evaluate` command."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

import streamgen
lazy from streamgen.core.estimator import Estimator

from ... import terminal
from ..models import ModelSettings, create_model, create_pipeline, open_pipeline, require_classes
from ..options import (
    KIND_CHOICE,
    field_options,
    file_options,
    label_file_option,
    parameter_options,
    require_files,
)
lazy from ...evaluation import tables
lazy from ...evaluation.baselines import (
    Baseline,
    create_saved_model_baselines,
    create_stream_baselines,
)
lazy from ...evaluation.prequential import PrequentialEvaluator, evaluate_record
lazy from ...evaluation.report import check_report_path, render_report
lazy from ...io.files.sources import Sources
lazy from ...io.records import RecordError
lazy from ...pipeline.fields import Fields
lazy from ...pipeline.model_adapters import infer_model_kind
lazy from ..file_stream import FileStream


@click.command("evaluate")
@file_options
@label_file_option
@click.option(
    "--kind", "kinds", multiple=True, type=KIND_CHOICE, help="Repeat it to compare kinds."
)
@click.option(
    "--model",
    "model_path",
    type=click.Path(exists=True, dir_okay=False),
    help="Evaluate this saved model, without learning.",
)
@click.option(
    "--delay",
    default=0,
    type=click.IntRange(0),
    help="Delay each label by this many records, as river's `delay` does.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the metrics as one JSON object.")
@click.option(
    "--report",
    "report_path",
    type=click.Path(dir_okay=False),
    help="Write an HTML report with charts.",
)
@parameter_options
@field_options
def command(
    sources: Sources,
    label_file: str | None,
    kinds: tuple[str, ...],
    model_path: str | None,
    delay: int,
    as_json: bool,
    report_path: str | None,
    settings: ModelSettings,
    fields: Fields,
) -> None:
    """Evaluate prequentially: score each record, then learn its label.

    The model starts empty. With --model, a saved model is evaluated instead, and learns nothing.
    """
    require_files(sources)
    if model_path and (kinds or delay):
        raise click.UsageError(
            "--kind and --delay cannot be used with --model, because a saved model learns nothing"
        )
    if report_path:
        # This also imports matplotlib, so that a missing extra fails before the evaluation runs.
        check_report_path(Path(report_path))

    if model_path:
        pipeline = open_pipeline(model_path, settings, fields)
        require_classes(pipeline, settings)
        stream = FileStream(sources, pipeline.fields, label_file)
        evaluators = [PrequentialEvaluator(pipeline, delay=None)]
        baselines = create_saved_model_baselines(pipeline.model.class_counts)
    else:
        stream = FileStream(sources, fields, label_file)
        models = _create_models(kinds or [infer_model_kind(stream.first_record, fields)], settings)
        evaluators = [
            PrequentialEvaluator(create_pipeline(model, settings, fields), delay)
            for model in models
        ]
        baselines = create_stream_baselines(delay)

    labeled_count = _evaluate_stream(stream, evaluators, baselines)
    stream.check_labels_and_features(evaluators[0].pipeline, labeled_count, fields.features)
    require_classes(evaluators[0].pipeline, settings)

    (_print_json if as_json else _print_tables)(evaluators, baselines, delay)
    if report_path:
        title = ", ".join(Path(name).name for name in sources.names)
        page = render_report(title, evaluators, baselines)
        Path(report_path).write_text(page, "utf-8", errors="replace")
        terminal.print_notice(f"wrote {report_path}")


def _create_models(kinds: Sequence[str], settings: ModelSettings) -> list[Estimator]:
    """Return an empty model of each distinct kind, with the --set parameters that it accepts.

    A parameter that no kind accepts is passed to every kind, so that it raises an error.
    """
    names_by_kind = {kind: streamgen.estimator_class(kind)().parameters.keys() for kind in kinds}
    known_names = {name for names in names_by_kind.values() for name in names}
    models = []
    for kind, accepted_names in names_by_kind.items():
        parameters = {
            name: value
            for name, value in settings.parameters.items()
            if name in accepted_names or name not in known_names
        }
        models.append(create_model(replace(settings, kind=kind, parameters=parameters)))
    return models


def _evaluate_stream(
    stream: FileStream, evaluators: Sequence[PrequentialEvaluator], baselines: Sequence[Baseline]
) -> int:
    """Pass every record to `evaluators` and `baselines`. Return the number of labeled records."""
    labeled_count = 0
    for batch in stream.iter_batches("evaluating", evaluators[0].pipeline):
        for index, raw_record in enumerate(batch.rows.to_records()):
            try:
                record = evaluate_record(evaluators, raw_record)
            except RecordError as error:
                stream.reject_row(batch, index, error)
                continue
            if record is None:
                continue
            labeled_count += 1
            if not record.unlearn:
                for baseline in baselines:
                    baseline.evaluate_label(record.label)
    return labeled_count


def _print_json(
    evaluators: Sequence[PrequentialEvaluator], baselines: Sequence[Baseline], delay: int
) -> None:
    model_metrics = [evaluator.get_metrics() for evaluator in evaluators]
    output = {
        **model_metrics[0],
        "delay": delay,
        "models": model_metrics,
        "baselines": [baseline.get_metrics() for baseline in baselines],
    }
    print(json.dumps(output))


def _print_tables(
    evaluators: Sequence[PrequentialEvaluator], baselines: Sequence[Baseline], delay: int
) -> None:
    model_metrics = [evaluator.get_metrics() for evaluator in evaluators]
    baseline_metrics = [baseline.get_metrics() for baseline in baselines]
    delay_text = f", labels delayed by {delay:,}" if delay else ""
    print(f"{model_metrics[0]['n']:,} records{delay_text}\n")
    _print_metrics_table(tables.build_model_table(model_metrics + baseline_metrics))
    for evaluator, metrics in zip(evaluators, model_metrics, strict=True):
        print(f"\n{tables.format_class_heading(evaluator)}")
        _print_metrics_table(tables.build_class_table(metrics))


def _print_metrics_table(rows: list[list[str]]) -> None:
    """Print `rows` with the first column left-aligned and the others right-aligned."""
    terminal.print_table(rows, "<" + ">" * (len(rows[0]) - 1))
