"""`streamgen spamd`: run the mail daemon, standalone or replicated through Kafka."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import click

lazy from streamgen import SpamFilter
lazy from streamgen.core.validation import check_positive
lazy from streamgen.persistence.model_file import ModelFileWriter

from ...runtime.logs import log
from ..kafka_options import cluster_options, labels_options
from ..models import ModelSettings, open_pipeline
from ..options import parameter_options
from ..service_options import configure_logging, install_signal_handlers, service_options
lazy from ...kafka.backend import KafkaBackend
lazy from ...kafka.client import ClientFactory, read_settings
lazy from ...kafka.replica import ReplicaConfig
lazy from ...pipeline.fields import Fields
lazy from ...runtime.backend import ModelBackend
lazy from ...runtime.file_backend import FileBackend
lazy from ...runtime.metrics import serve_metrics
lazy from ...runtime.status import Status
lazy from ...spamd.daemon import Daemon


@click.command("spamd")
@click.argument("path", metavar="MODEL", type=click.Path(dir_okay=False))
@click.option(
    "--listen",
    multiple=True,
    default=["127.0.0.1:783"],
    show_default=True,
    metavar="HOST:PORT|SOCKET",
    help="Repeat it to listen on several addresses.",
)
@click.option("--allow-tell", is_flag=True, help="Learn labels from clients, such as spamc -L.")
@click.option("--no-confirm", is_flag=True, help="With --allow-tell, learn no pseudo-labels.")
@parameter_options
@service_options
@click.option("--labels", metavar="TOPIC", help="Learn this topic, and publish TELLs to it.")
@cluster_options
@labels_options
def command(
    path: str,
    listen: tuple[str, ...],
    allow_tell: bool,
    no_confirm: bool,
    settings: ModelSettings,
    save_every: float,
    metrics_port: int | None,
    metrics_host: str,
    labels: str | None,
    **kafka_options: Any,
) -> None:
    """Classify mail for spamc and mail servers, over SpamAssassin's spamd protocol.

    MODEL is a spam filter, and is created if it does not exist. SIGTERM or Ctrl-C saves it and
    exits.
    """

    def open_filter() -> SpamFilter:
        pipeline = open_pipeline(path, replace(settings, kind="spam"), Fields())
        return cast("SpamFilter", pipeline.model)

    if labels is None and any(kafka_options.values()):
        raise click.UsageError("the Kafka options require --labels, the topic to learn from")
    configure_logging()
    save_every = check_positive("--save-every", save_every)
    status = Status()
    with contextlib.ExitStack() as stack:
        backend: ModelBackend
        if labels is None:
            backend = FileBackend(
                Path(path),
                open_filter,
                status,
                save_every=save_every,
                learn_pseudo_labels=allow_tell and not no_confirm,
            )
        else:
            kafka_settings = read_settings(kafka_options["kafka_config"])
            clients = ClientFactory(kafka_options["bootstrap_servers"], kafka_settings)
            file_writer = stack.enter_context(ModelFileWriter(path))
            backend = KafkaBackend(
                open_filter(),
                file_writer,
                status,
                clients=clients,
                config=ReplicaConfig.from_options(
                    labels,
                    save_every=save_every,
                    create_topics=kafka_options["create_topics"],
                    skip_labels=kafka_options["skip_labels"],
                    new_labels_topic=kafka_options["new_labels_topic"],
                ),
                schema_registry=kafka_options["schema_registry"],
            )
        if metrics_port is not None:
            stack.enter_context(serve_metrics(status, metrics_host, metrics_port))
        daemon = Daemon(backend, status, allow_tell=allow_tell)
        install_signal_handlers(daemon.stop)
        daemon.run(listen)
    log.info("stopped after %s", f"{status.scored:,} verdicts, {status.learned:,} labels learned")
