"""Warnings about how a pipeline has parsed its records."""

from collections.abc import Callable, Iterator
from itertools import islice

from streamgen.core.validation import format_value

from ..io.records import RAW_MAIL_FIELD, normalize_name
from ..terminal import format_names
from .model_pipeline import ModelPipeline

# Producers choose the fields, and must not be able to flood a terminal or a log.
_MAX_WARNINGS = 20


class WarningReporter:
    """Passes each distinct warning to `emit` once, up to a limit."""

    def __init__(self, emit: Callable[[str], None]) -> None:
        self._emit = emit
        self._reported: set[str] = set()
        self._usage_sizes: tuple[int, int, int] | None = None

    def report_once(self, warning: str) -> None:
        if warning not in self._reported and len(self._reported) < _MAX_WARNINGS:
            self._reported.add(warning)
            self._emit(warning)

    def report_fields(self, pipeline: ModelPipeline) -> None:
        """Report the used, unused, absent and masked fields by name, without their values."""
        usage = pipeline.usage
        sizes = len(usage.seen_keys), len(usage.used_keys), len(usage.masked_fields)
        if sizes != self._usage_sizes:
            self._usage_sizes = sizes
            for warning in _iter_field_warnings(pipeline):
                self.report_once(warning)

    def report_labels(self, pipeline: ModelPipeline) -> None:
        """Report the labels that were read as a class with another spelling."""
        for variant, label in islice(pipeline.usage.label_variants.items(), _MAX_WARNINGS):
            self.report_once(
                f"reading the label {format_value(variant)} as {format_value(label)}; "
                "--keep-case makes them separate classes"
            )


def _iter_field_warnings(pipeline: ModelPipeline) -> Iterator[str]:
    usage = pipeline.usage
    if used_keys := usage.used_keys:
        if list(islice(used_keys, 2)) != [RAW_MAIL_FIELD]:
            yield f"using the fields {format_names(used_keys)}"
        if unused_keys := [key for key in usage.seen_keys if key not in used_keys]:
            yield f"not using {format_names(unused_keys)}; see --features and --ignore"
        used_paths = set(map(normalize_name, used_keys))
        absent_names = [
            profile.name
            for path, profile in pipeline.schema.fields.items()
            if profile.field_type in pipeline.field_types and path not in used_paths
        ]
        if absent_names and pipeline.adapter.get_feature_types():
            yield f"the records lack {format_names(absent_names)}, which the model has learned"
    for key, description in usage.masked_fields.items():
        yield f"{description} in {format_value(key)} is treated as missing"
