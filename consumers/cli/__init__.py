"""The `streamgen` command. Each subcommand is the `command` of a module in `commands`.

`--help` imports all of those modules, so they import the library and the pipeline lazily.
"""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

import click

from streamgen import __version__

from .. import terminal
lazy from .commands import demo, evaluate, inspect, merge, publish, score, serve, spamd, train

# Each function imports one subcommand's module, so that running it imports no other.
_COMMAND_LOADERS: dict[str, Callable[[], click.Command]] = {
    "demo": lambda: demo.command,
    "train": lambda: train.command,
    "score": lambda: score.command,
    "evaluate": lambda: evaluate.command,
    "inspect": lambda: inspect.command,
    "merge": lambda: merge.command,
    "serve": lambda: serve.command,
    "spamd": lambda: spamd.command,
    "publish": lambda: publish.command,
}
# The exit codes that a shell reports for these signals.
_SIGINT_EXIT_CODE = 130
_SIGPIPE_EXIT_CODE = 141
# Records allocate many small objects and no cycles. At Python's default threshold, the garbage
# collector runs several times in each batch, and during start-up.
_GC_THRESHOLD_ALLOCATIONS = 100_000


class _CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_LOADERS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _COMMAND_LOADERS[cmd_name]() if cmd_name in _COMMAND_LOADERS else None

    def invoke(self, ctx: click.Context) -> Any:
        """Run a subcommand. An error that the user can correct is one line, with no traceback."""
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(_SIGPIPE_EXIT_CODE)
        except KeyboardInterrupt:
            terminal.print_notice("interrupted")
            sys.exit(_SIGINT_EXIT_CODE)
        except OSError as error:
            reason = f"{error.filename}: {error.strerror}" if error.filename else error
            raise click.ClickException(terminal.escape_control_characters(reason)) from error
        except ValueError as error:
            raise click.ClickException(terminal.escape_control_characters(error)) from error


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        terminal.print_notice(record.getMessage())


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="streamgen")
def main() -> None:
    """Generative classifiers that learn from a stream of mail or sensor records."""
    gc.set_threshold(_GC_THRESHOLD_ALLOCATIONS)
    atexit.register(gc.freeze)  # otherwise the collection at exit traverses all of numba's objects
    jit_logger = logging.getLogger("streamgen.jit")
    jit_logger.handlers, jit_logger.propagate = [_NoticeHandler()], False
    jit_logger.setLevel(logging.INFO)
