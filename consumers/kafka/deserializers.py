"""Converts Kafka messages to records, from the built-in formats or with the user's function."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from streamgen.core.validation import Label

from .. import terminal
from ..io.batches import DictBatch
from ..io.formats.messages import RegistryDecoder, decode_message
from ..io.records import MAX_RECORD_BYTES, RawRecord, RecordError, parse_each
from ..pipeline.fields import UNLEARN_FIELD, USER_FIELD
from ..pipeline.model_pipeline import ModelPipeline
from ..pipeline.parser import Feedback, parse_feedback, replace_label
from ..pipeline.policies import Prediction
from ..pipeline.record import Record
from ..pipeline.warnings import WarningReporter
from ..runtime.logs import log
from ..runtime.retry import Retrier
from .client import MAX_HEADERS, Message
lazy from ..io.schema_registry import SchemaRegistryDecoder

type ReadFunction = Callable[[Message], Record]

# What a `ReadFunction` raises for a malformed record. Any other error, such as an `OSError`, may
# not recur on another replica or on a retry, so it stops the worker.
_MALFORMED_RECORD_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


class InputIdentity(NamedTuple):
    id: str | int
    user: str | int | None


class RecordDeserializer(abc.ABC):
    """Reads messages for `pipeline`. The `parse_` methods raise `RecordError`."""

    def __init__(self, pipeline: ModelPipeline) -> None:
        self.pipeline = pipeline
        self._registry_decoder: RegistryDecoder | None = None

    @abc.abstractmethod
    def parse_input(self, message: Message) -> Record:
        """Return a record to score."""

    @abc.abstractmethod
    def parse_labeled(self, message: Message) -> Record | None:
        """Return a record to learn; None if the message has no label."""

    @abc.abstractmethod
    def parse_with_label(self, message: Message, label: Label) -> Record:
        """Return an input with the `label` that feedback has given it, which may be None."""

    @abc.abstractmethod
    def predict_batch(self, messages: Sequence[Message]) -> list[Prediction | RecordError]:
        """Return each message's prediction, or the error that prevents one."""

    def parse_feedback(self, message: Message) -> Feedback:
        """Parse a message of the feedback topic."""
        fields, pipeline = self.pipeline.schema.options, self.pipeline
        header_names = {fields.id_path, fields.label_path, "id", "label", UNLEARN_FIELD, USER_FIELD}
        value = message.value or b"{}"  # every field may be in a header
        raw_record = decode_message(value, message.headers, header_names, self._registry_decoder)
        feedback = parse_feedback(raw_record, fields)
        if feedback.label is not None:
            pipeline.parse_fixed_class(feedback.label)  # rejects an invalid label
        return feedback if pipeline.has_users else feedback._replace(user=None)

    def find_identity(self, message: Message) -> InputIdentity | None:
        """Return an input's id and user; None if it has no id or is malformed."""
        try:
            record = self.parse_input(message)
        except RecordError:
            return None
        return None if record.id is None else InputIdentity(record.id, record.user)

    def format_class_name(self, label: Label) -> str:
        """Return a label or a predicted label as the output topic spells it."""
        pipeline, schema = self.pipeline, self.pipeline.schema
        try:
            model_label = pipeline.parse_fixed_class(label)
        except RecordError:
            return str(label)
        if model_label is None:
            model_label = schema.classes.get(schema.get_class_key(label), label)
        return "null" if model_label is None else pipeline.format_label_key(model_label)

    def export_schema(self) -> dict[str, Any] | None:
        """Return the schema for a checkpoint; None if messages are not parsed with it."""
        return None

    def log_field_usage(self) -> None:  # noqa: B027
        """Log which fields are used and ignored, if that has changed."""


class CustomDeserializer(RecordDeserializer):
    """Reads messages with the user's function."""

    def __init__(self, pipeline: ModelPipeline, read: ReadFunction) -> None:
        super().__init__(pipeline)
        self._read = read

    def parse_input(self, message: Message) -> Record:
        _check_size_limits(message)
        try:
            return self._read(message)
        except _MALFORMED_RECORD_ERRORS as error:
            raise RecordError(f"{type(error).__name__}: {error}") from error

    def parse_labeled(self, message: Message) -> Record | None:
        record = self.parse_input(message)
        return None if record.label is None else record

    def parse_with_label(self, message: Message, label: Label) -> Record:
        record = self.parse_input(message)
        fixed_class = None if label is None else self.pipeline.parse_fixed_class(label)
        return replace(record, label=label if fixed_class is None else fixed_class, unlearn=False)

    def predict_batch(self, messages: Sequence[Message]) -> list[Prediction | RecordError]:
        return self.pipeline.predict_records(parse_each(self.parse_input, messages))


class DefaultDeserializer(RecordDeserializer):
    """Reads JSON and raw mail and, given a `registry_config`, a schema registry's formats."""

    def __init__(
        self, pipeline: ModelPipeline, registry_config: dict[str, Any], retrier: Retrier
    ) -> None:
        super().__init__(pipeline)
        fields = pipeline.schema.options
        self._header_names: tuple[str, ...] = fields.id_path, fields.label_path, UNLEARN_FIELD
        if pipeline.has_users:
            self._header_names += (USER_FIELD,)
        self._warning_reporter = WarningReporter(
            lambda warning: log.info("%s", terminal.escape_control_characters(warning))
        )
        if registry_config:
            decode_value = SchemaRegistryDecoder(registry_config).decode_record
            self._registry_decoder = lambda value: retrier.retry_call(
                "asking the schema registry", lambda: decode_value(value), ConnectionError
            )

    def parse_input(self, message: Message) -> Record:
        return self.pipeline.parse_input(self._decode_message(message))

    def parse_labeled(self, message: Message) -> Record | None:
        return self.pipeline.parse_labeled(self._decode_message(message))

    def parse_with_label(self, message: Message, label: Label) -> Record:
        pipeline, raw_record = self.pipeline, self._decode_message(message)
        relabeled = replace_label(raw_record, pipeline.schema.options, label)
        return pipeline.parse_labeled(relabeled) or pipeline.parse_input(raw_record)

    def predict_batch(self, messages: Sequence[Message]) -> list[Prediction | RecordError]:
        decoded = parse_each(self._decode_message, messages)
        raw_records = [result for result in decoded if isinstance(result, dict)]
        results = iter(self.pipeline.predict_batch(DictBatch(raw_records)) if raw_records else ())
        return [next(results) if isinstance(result, dict) else result for result in decoded]

    def export_schema(self) -> dict[str, Any]:
        return self.pipeline.export_schema()

    def log_field_usage(self) -> None:
        self._warning_reporter.report_fields(self.pipeline)

    def _decode_message(self, message: Message) -> RawRecord:
        value = message.value
        if value is None:
            _check_size_limits(message)
        return decode_message(value, message.headers, self._header_names, self._registry_decoder)


def _check_size_limits(message: Message) -> None:
    """The client drops the value of a record that exceeds the limits, and keeps its size."""
    if message.value is None and message.serialized_value_size > 0:
        raise RecordError(
            f"the record exceeds the limits of {MAX_RECORD_BYTES:,} bytes and "
            f"{MAX_HEADERS:,} headers"
        )
