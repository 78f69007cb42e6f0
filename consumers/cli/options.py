"""Options that several commands share. A group of options reaches its command as one object."""

import contextlib
import functools
import json
import sys
from collections.abc import Callable
from typing import Any

import click

import streamgen

from .models import ModelSettings
lazy from ..io.files.sources import STDIN, Sources
lazy from ..pipeline.fields import Fields
lazy from ..pipeline.values import parse_category

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

KIND_CHOICE = click.Choice(
    [kind for kind in streamgen.KINDS if kind != "window"], case_sensitive=False
)
_INPUT_PATH = click.Path(exists=True, allow_dash=True)


def combine_options(*options: Decorator) -> Decorator:
    """Return a decorator that adds `options` to a command, in this order."""

    def add_options(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


def require_files(sources: Sources) -> None:
    if not sources.names:
        raise click.UsageError("pass a FILE, or - for standard input")


def _group_options(
    parameter_name: str, build_value: Callable[..., object], **options: Decorator
) -> Decorator:
    """Return a decorator that adds `options`, each under the name of its click parameter.

    Instead of their values, the command gets `build_value(**values)` as `parameter_name`.
    """

    def add_group(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def call_command(**arguments: Any) -> Any:
            values = {name: arguments.pop(name) for name in options}
            return command(**arguments, **{parameter_name: build_value(**values)})

        return combine_options(*options.values())(call_command)

    return add_group


def _parse_label_keys(json_object: dict[str, Any]) -> dict[Any, Any]:
    """Parse the keys of a JSON object as labels, so that "1" names the class 1."""
    return {parse_category(key, "a label"): value for key, value in json_object.items()}


def _parse_assignment(assignment: str) -> tuple[str, object]:
    """Parse NAME=VALUE. A value that is not JSON is a string."""
    name, separator, text = assignment.partition("=")
    if not separator:
        raise click.UsageError(f"--set takes NAME=VALUE; got {assignment!r}")
    try:
        value = json.loads(text, object_hook=_parse_label_keys)
    except ValueError:
        value = text
    return name.replace("-", "_"), value


def _parse_threshold(text: str) -> tuple[str, float | None]:
    class_name, _, value = map(str.strip, text.rpartition("="))
    if class_name:
        with contextlib.suppress(ValueError):
            return class_name, None if value.lower() == "off" else float(value)
    raise click.UsageError(f"--threshold takes CLASS=PROBABILITY or CLASS=off; got {text!r}")


def _split_lists(lists: tuple[str, ...]) -> tuple[str, ...]:
    """Return the items of a repeatable option whose values are comma-separated lists."""
    return tuple(item.strip() for items in lists for item in items.split(","))


def _build_settings(
    assignments: tuple[str, ...],
    window: int | None,
    thresholds: tuple[str, ...],
    kind: str | None = None,
) -> ModelSettings:
    return ModelSettings(
        kind=kind,
        parameters=dict(map(_parse_assignment, assignments)),
        window=window,
        thresholds=dict(map(_parse_threshold, thresholds)),
    )


def _build_fields(
    id_field: str | None,
    label_field: str | None,
    features: tuple[str, ...],
    ignore: tuple[str, ...],
    missing: tuple[str, ...],
    **other_options: Any,
) -> Fields:
    return Fields(
        id=id_field,
        label=label_field,
        features=_split_lists(features),
        ignore=_split_lists(ignore),
        missing=_split_lists(missing),
        **other_options,
    )


def _build_sources(
    files: tuple[str, ...],
    spam: tuple[str, ...],
    ham: tuple[str, ...],
    encoding: str | None,
    columns: tuple[str, ...],
    **other_options: Any,
) -> Sources:
    if encoding:
        try:
            "".encode(encoding)
        except LookupError:
            raise click.UsageError(f"--encoding {encoding} is unknown") from None
    if not (files or spam or ham or sys.stdin.isatty()):
        files = (STDIN,)
    return Sources(
        files, spam, ham, encoding=encoding, columns=_split_lists(columns), **other_options
    )


_PARAMETER_OPTIONS: dict[str, Decorator] = {
    "assignments": click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="NAME=VALUE",
        help="A parameter of the model, such as half_life=500 or fixed_priors=balanced.",
    ),
    "window": click.option(
        "--window",
        type=click.IntRange(1),
        help="Fit an exact model to a sliding window of this many samples.",
    ),
    "thresholds": click.option(
        "--threshold",
        "thresholds",
        multiple=True,
        metavar="CLASS=P",
        help="Predict CLASS at this probability or above, and not below. CLASS=off removes it.",
    ),
}

#: Passes `settings`, a `ModelSettings` whose `kind` is None.
parameter_options = _group_options("settings", _build_settings, **_PARAMETER_OPTIONS)

#: Passes `settings`, a `ModelSettings`.
model_options = _group_options(
    "settings",
    _build_settings,
    kind=click.option("--kind", type=KIND_CHOICE, help="The kind of model to create."),
    **_PARAMETER_OPTIONS,
)

#: Passes `fields`, a `Fields`.
field_options = _group_options(
    "fields",
    _build_fields,
    id_field=click.option(
        "--id-field", metavar="NAME", help="The field that holds the id. By default, id."
    ),
    label_field=click.option(
        "--label-field", metavar="NAME", help="The field that holds the label. By default, label."
    ),
    features=click.option(
        "--features", multiple=True, metavar="A,B", help="Use only these fields."
    ),
    ignore=click.option("--ignore", multiple=True, metavar="A,B", help="Exclude these fields."),
    keep_case=click.option(
        "--keep-case", is_flag=True, help="Labels that differ in letter case are different classes."
    ),
    missing=click.option(
        "--missing",
        multiple=True,
        metavar="[FIELD=]VALUE",
        help="A value to treat as missing, such as -9999.",
    ),
    user=click.option("--user", metavar="NAME", help="The user of mail whose record names none."),
    change_schema=click.option(
        "--change-schema",
        is_flag=True,
        help="Let these field options replace those that are saved with the model.",
    ),
)

label_file_option = click.option(
    "--label-file",
    type=click.Path(exists=True, dir_okay=False),
    help="Join the labels in this file to the records by id.",
)

#: Adds the argument FILE..., and passes `sources`, a `Sources`.
file_options = _group_options(
    "sources",
    _build_sources,
    files=click.argument("files", nargs=-1, type=_INPUT_PATH, metavar="FILE..."),
    spam=click.option(
        "--spam", multiple=True, type=_INPUT_PATH, help="A mailbox or directory of spam."
    ),
    ham=click.option(
        "--ham", multiple=True, type=_INPUT_PATH, help="A mailbox or directory of ham."
    ),
    decimal=click.option(
        "--decimal", type=click.Choice(".,"), help="A table's decimal mark, if it is ambiguous."
    ),
    encoding=click.option("--encoding", metavar="NAME", help="A table's text encoding."),
    columns=click.option(
        "--columns", multiple=True, metavar="A,B", help="The columns of a table with no header."
    ),
    sheet=click.option("--sheet", metavar="NAME", help="The sheet of a workbook to read."),
    skip_bad=click.option("--skip-bad", is_flag=True, help="Skip and count invalid records."),
)
