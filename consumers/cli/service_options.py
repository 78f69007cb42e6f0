"""The options, the log set-up and the signal handling that the long-running commands share."""

import signal
from collections.abc import Callable

import click

from ..runtime.logs import add_stderr_handler
from .kafka_options import show_client_warnings
from .options import combine_options

service_options = combine_options(
    click.option(
        "--save-every",
        default=30.0,
        show_default=True,
        metavar="SECONDS",
        help="The interval between checkpoints.",
    ),
    click.option(
        "--metrics-port",
        type=click.IntRange(0, 65535),
        metavar="PORT",
        help="Serve /metrics, /healthz and /readyz on this port.",
    ),
    click.option("--metrics-host", default="127.0.0.1", show_default=True, metavar="HOST"),
)


def configure_logging() -> None:
    """Write the service's log, and kafka-python's warnings, to standard error."""
    show_client_warnings(add_stderr_handler())


def install_signal_handlers(stop: Callable[[], None]) -> None:
    """Call `stop` on SIGTERM and SIGINT."""

    def handle_signal(signal_number: int, frame: object) -> None:
        stop()
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C exits immediately

    signal.signal(signal.SIGTERM, handle_signal)
    signal.signal(signal.SIGINT, handle_signal)
