"""`streamgen serve`: run a Kafka worker."""

from typing import Any

import click

lazy from streamgen.core.estimator import Estimator

from ...runtime.logs import log
from ..kafka_options import cluster_options, labels_options
from ..models import ModelSettings, describe_unknown_classes, open_pipeline
from ..options import Decorator, field_options, model_options
from ..service_options import configure_logging, install_signal_handlers, service_options
lazy from ...kafka import Status, Topics, Worker
lazy from ...kafka.client import read_settings
lazy from ...pipeline.fields import Fields


def _make_topic_option(role: str, help_text: str) -> Decorator:
    return click.option(f"--{role}", required=True, metavar="TOPIC", help=help_text)


@click.command("serve")
@click.argument("path", metavar="MODEL", type=click.Path(dir_okay=False))
@model_options
@cluster_options
@_make_topic_option("input", "Records to score. The workers of a group share it.")
@_make_topic_option("labels", "Records to learn. Every worker reads all of it.")
@_make_topic_option("output", "The topic for predictions.")
@_make_topic_option("dead-letter", "The topic for rejected records.")
@click.option("--feedback", metavar="TOPIC", help="Labels that have only an id.")
@click.option(
    "--feedback-wait",
    default="30s",
    show_default=True,
    metavar="DURATION",
    help="How long feedback waits for an input with its id.",
)
@click.option(
    "--confirm-after",
    metavar="DURATION",
    help="The age at which a spam filter's prediction without feedback may be learned as a "
    "pseudo-label, or off.  [default: 1d]",
)
@click.option("--explain", is_flag=True, help="Add an explanation to each prediction.")
@click.option("--group", required=True, metavar="NAME", help="The consumer group.")
@field_options
@service_options
@labels_options
def command(
    path: str,
    settings: ModelSettings,
    fields: Fields,
    kafka_config: str | None,
    input: str,
    labels: str,
    output: str,
    dead_letter: str,
    **worker_options: Any,
) -> None:
    """Learn from a Kafka topic and score another, with checkpoints in the file MODEL.

    SIGTERM or Ctrl-C finishes the batch, saves, commits and exits.
    """

    def open_model() -> Estimator:
        pipeline = open_pipeline(path, settings, fields)
        if warning := describe_unknown_classes(
            pipeline, settings
        ):  # a later label may add the class
            log.warning("%s", warning)
        return pipeline.model

    worker = Worker(
        path,
        open_model,
        topics=Topics(input=input, labels=labels, output=output, dead_letter=dead_letter),
        read=fields,
        settings=read_settings(kafka_config),
        **worker_options,
    )
    configure_logging()
    install_signal_handlers(worker.stop)
    worker.run()
    log.info("stopped after %s", _format_summary(worker.status))


def _format_summary(status: Status) -> str:
    summary = f"{status.scored:,} predictions, {status.learned:,} labels learned"
    summary += f", {status.dead_letters:,} dead letters"
    if status.tested:
        summary += f"; test-then-train accuracy {status.correct / status.tested:.2%} on the labels"
    return summary
