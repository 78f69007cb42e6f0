"""The command `streamgen inspect`."""

import json
import os
from itertools import chain
from typing import Any

import click

import streamgen

from ... import terminal
lazy from ...io.serialization import encode_json_lines
lazy from ...pipeline.model_pipeline import ModelPipeline
lazy from ...pipeline.summary import describe_settings, summarize_model
lazy from ...runtime.checkpoint import Checkpoint

# Limits of the table of fields, whose columns are the most frequent classes. --json has none.
_MAX_PRINTED_CLASSES = 12
_MAX_PRINTED_FIELDS = 60


@click.command("inspect")
@click.argument("path", metavar="MODEL", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--top",
    "top_feature_count",
    default=8,
    type=click.IntRange(0),
    help="The number of top features to show for each class.",
)
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object.")
def command(path: str, top_feature_count: int, as_json: bool) -> None:
    """Show what MODEL has learned."""
    pipeline = ModelPipeline(streamgen.load(path))
    label_offsets = Checkpoint.from_model(pipeline.model).label_offsets
    offsets = {} if label_offsets is None else label_offsets.export_offsets()
    summary = summarize_model(pipeline, top_feature_count, offsets)
    summary["file_bytes"] = os.path.getsize(path)
    if as_json:
        # The round trip converts keys and values that JSON lacks to strings.
        print(encode_json_lines([json.loads(json.dumps(summary, default=str))]).decode(), end="")
        return
    _print_settings(pipeline, summary)
    _print_classes(summary)
    if summary.get("gap_shares") or summary.get("class_means"):
        _print_fields(summary)


def _print_settings(pipeline: ModelPipeline, summary: dict[str, Any]) -> None:
    rows = [*describe_settings(pipeline), ("file size", f"{summary['file_bytes']:,} bytes")]
    if "wrong_label_share" in summary:
        rows.append(("wrong labels", f"about {summary['wrong_label_share']:.1%}"))
    if "tokens" in summary:
        rows.append(("tokens", f"{summary['tokens']:,}"))
    for topic, offsets in summary["offsets"].items():
        rows.append(("offsets", f"{topic} {json.dumps(offsets)}"))
    terminal.print_table(rows, "<<")


def _print_classes(summary: dict[str, Any]) -> None:
    rows = [("class", "samples", "prior", "most telling")]
    for label, sample_count in summary["classes"].items():
        scores = summary["telling_features"].get(label, {})
        top_features = ", ".join(f"{name} ({score:+.1f})" for name, score in scores.items())
        rows.append((label, f"{sample_count:,}", f"{summary['priors'][label]:.3f}", top_features))
    print()
    terminal.print_table(rows, "<>><")
    if any(summary["telling_features"].values()):
        print(f"\nA score in brackets is {summary['scores_are']}.")


def _print_fields(summary: dict[str, Any]) -> None:
    """Print each field's missing rate, and its mean in each class."""
    means, missing_rates = summary.get("class_means", {}), summary.get("gap_shares", {})
    frequent_labels = sorted(means, key=summary["classes"].get, reverse=True)[:_MAX_PRINTED_CLASSES]
    labels = [label for label in means if label in frequent_labels]
    names = list(dict.fromkeys(chain(missing_rates, *means.values())))
    rows = [["field", "gaps", *labels]]
    for name in names[:_MAX_PRINTED_FIELDS]:
        rate = _format_rate(missing_rates[name]) if name in missing_rates else ""
        rows.append([name, rate, *(_format_mean(means[label].get(name)) for label in labels)])
    means_clause = ", and its mean in each class" if means else ""
    print(f"\nThe share of records that lacked each field{means_clause}:")
    terminal.print_table(rows, "<" + ">" * (len(labels) + 1))
    if len(names) > _MAX_PRINTED_FIELDS or len(means) > len(labels):
        print("--json has the other fields and classes.")


def _format_mean(mean: float | None) -> str:
    if mean is None:
        return ""
    return f"{mean:,.0f}" if 1e4 <= abs(mean) < 1e15 else f"{mean:.5g}"


def _format_rate(rate: float) -> str:
    """Format a percentage without rounding a positive rate to zero."""
    return "<0.1%" if 0 < rate < 0.001 else f"{rate:.1%}"
