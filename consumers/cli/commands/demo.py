"""The `streamgen demo` command."""

import logging
import signal
import sys

import click

from ..options import field_options
lazy from ...demo.runner import run_demo
lazy from ...demo.streams import DemoStream, generate_mail_stream, load_shuttle_stream
lazy from ...io.files.sources import Sources
lazy from ...pipeline.fields import Fields
lazy from ...pipeline.model_adapters import infer_model_kind
lazy from ..file_stream import FileStream

_MODEL_KIND_BY_EXAMPLE = frozendict(spam="spam", sensor="adaptive-gda")


@click.command("demo")
@click.argument("example", required=False, type=click.Choice(list(_MODEL_KIND_BY_EXAMPLE)))
@click.option(
    "--data",
    "data_paths",
    multiple=True,
    type=click.Path(exists=True),
    metavar="FILE",
    help="Use these labeled records instead of the built-in stream.",
)
@field_options
def command(example: str | None, data_paths: tuple[str, ...], fields: Fields) -> None:
    """Run a worker on a temporary local broker, and show it learning a stream.

    The default example is spam, on generated mail. sensor uses real readings bundled with river.
    """
    if data_paths:
        files = FileStream(Sources(data_paths), fields)
        kind = (
            _MODEL_KIND_BY_EXAMPLE[example]
            if example
            else infer_model_kind(files.first_record, fields)
        )
        stream = DemoStream(", ".join(data_paths), kind, files.iter_records())
    elif example == "sensor":
        stream = load_shuttle_stream()
    else:
        stream = generate_mail_stream()

    # The progress display replaces the worker's log.
    logging.getLogger("streamgen.worker").setLevel(logging.ERROR)
    _exit_on_termination_signals()
    run_demo(stream, fields)


def _exit_on_termination_signals() -> None:
    """Raise `SystemExit` on SIGTERM and SIGHUP, so that the broker and files are cleaned up."""
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
