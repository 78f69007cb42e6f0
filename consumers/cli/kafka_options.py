"""The options and the log set-up that the Kafka commands share."""

import logging
import time

import click

from .options import combine_options

# kafka-python logs a warning for each connection attempt, which may be many times a second.
_WARNING_INTERVAL_SECONDS = 60

cluster_options = combine_options(
    click.option("--bootstrap-servers", metavar="HOST:PORT", help="One or more brokers."),
    click.option(
        "--kafka-config",
        type=click.Path(exists=True, dir_okay=False),
        help="A TOML file of kafka-python settings, such as TLS and SASL. "
        "STREAMGEN_KAFKA_<SETTING> variables override it.",
    ),
    click.option("--create-topics", is_flag=True, help="Create topics that do not exist."),
)
labels_options = combine_options(
    click.option(
        "--schema-registry",
        metavar="URL",
        envvar="STREAMGEN_SCHEMA_REGISTRY",
        help="Read Avro, Protobuf and JSON Schema records through this registry.",
    ),
    click.option(
        "--skip-labels",
        multiple=True,
        metavar="PARTITION:FIRST-LAST",
        help="Do not learn this offset range of the labels topic.",
    ),
    click.option(
        "--new-labels-topic",
        is_flag=True,
        help="Keep MODEL and continue with a labels topic that lacks some learned labels.",
    ),
)


def show_client_warnings(handler: logging.Handler) -> None:
    """Send kafka-python's warnings to `handler`, each at most once a minute.

    They are the only source of the reason why a connection fails.
    """
    last_log_times: dict[tuple[str, int], float] = {}

    def filter_repeats(record: logging.LogRecord) -> bool:
        if not record.name.startswith("kafka"):
            return True
        call_site, now = (record.pathname, record.lineno), time.monotonic()
        last_time = last_log_times.get(call_site)
        if last_time is not None and now - last_time < _WARNING_INTERVAL_SECONDS:
            return False
        last_log_times[call_site] = now
        record.exc_info = None  # the message names the cause
        return True

    handler.addFilter(filter_repeats)
    logging.getLogger("kafka").addHandler(handler)
    logging.getLogger("kafka").setLevel(logging.WARNING)
    logging.getLogger("kafka.net.selector").setLevel(logging.ERROR)  # it warns of every slow batch
