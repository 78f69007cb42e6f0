"""Run a stream through a local broker and a worker, then stop both and delete their files."""

import contextlib
import itertools
import json
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console
from rich.live import Live

import streamgen
from streamgen.core.estimator import Estimator

from .. import terminal
from ..io.records import MAX_RECORD_BYTES, RawRecord
from ..io.serialization import encode_record
from ..kafka import LocalBroker, Status, Topics, Worker, publish
from ..kafka.client import ClientFactory, RecordReader
from ..pipeline.fields import Fields
from ..pipeline.model_pipeline import ModelPipeline
from ..runtime.status import Latency
from .display import ProgressDisplay
from .streams import DemoStream

_TOPICS = Topics(input="records", labels="labels", output="verdicts", dead_letter="dead-letters")
_FEEDBACK_TOPIC = "feedback"
_MAX_BATCH_RECORDS = 1_000  # published before waiting for the worker


def run_demo(stream: DemoStream, fields: Fields) -> None:
    """Publish `stream` to a new worker, showing its progress and then a summary."""
    terminal.print_notice(f"Stream: {stream.title}")
    with LocalBroker() as broker, tempfile.TemporaryDirectory("-streamgen") as directory:
        _create_topics(broker)
        model_path = Path(directory, "demo.model")
        worker = Worker(
            model_path,
            streamgen.estimator_class(stream.model_kind)(),
            bootstrap_servers=broker.address,
            topics=_TOPICS,
            group="demo",
            read=fields,
            feedback=_FEEDBACK_TOPIC if stream.has_ids else None,
        )
        terminal.print_notice(
            f"Worker: an empty {stream.model_kind} model, on a local broker at {broker.address}"
        )
        if stream.has_ids:
            terminal.print_notice("Records are scored first. Labels follow as feedback, by id.")
        display = ProgressDisplay(worker.status, stream.record_count)
        console = Console(highlight=False)
        with worker, Live(display, console=console, refresh_per_second=8, transient=True):
            for batch in _iter_batches(stream, display):
                _publish_batch(batch, fields, broker, worker, use_feedback=stream.has_ids)
                display.add_records(len(batch))
        if not display.published_count:
            raise ValueError("there are no records to read")
        console.print(display, "")
        summary_lines = [
            *_describe_model(streamgen.load(model_path), worker.status, fields),
            *_describe_topics(broker, worker.status),
        ]
        for line in summary_lines:
            print(terminal.escape_control_characters(line))


def _create_topics(broker: LocalBroker) -> None:
    topic_options = {"configs": {"max.message.bytes": str(MAX_RECORD_BYTES)}}
    names = [*vars(_TOPICS).values(), _FEEDBACK_TOPIC]
    with ClientFactory(broker.address, None).create_admin() as admin:
        admin.create_topics(dict.fromkeys(names, topic_options))


def _iter_batches(stream: DemoStream, display: ProgressDisplay) -> Iterator[list[RawRecord]]:
    """Yield batches of records, starting a display interval after 10, 30, 100, 300, ... records."""
    for interval_end in (factor * 10**power for power in itertools.count(1) for factor in (1, 3)):
        display.start_interval()
        while display.published_count < interval_end:
            batch_size = min(_MAX_BATCH_RECORDS, interval_end - display.published_count)
            if not (batch := list(itertools.islice(stream.records, batch_size))):
                return
            yield batch


def _publish_batch(
    batch: list[RawRecord],
    fields: Fields,
    broker: LocalBroker,
    worker: Worker,
    *,
    use_feedback: bool,
) -> None:
    """Publish `batch` as inputs and then as labels, waiting for the worker after each.

    With `use_feedback`, the labels are removed from the records and published by id.
    """

    def publish_and_wait(topic: str, records: Iterable[RawRecord], latency: Latency) -> None:
        """Wait on the count of `latency`, which includes the records that become dead letters."""
        values = (encode_record(record, fields.string_fields) for record in records)
        expected_count = latency.count  # read before the worker can consume any of `records`
        expected_count += publish(values, bootstrap_servers=broker.address, topic=topic)
        worker.wait(lambda _: latency.count >= expected_count)

    if use_feedback:
        label_topic = _FEEDBACK_TOPIC
        label_records = [{"id": record["id"], "label": record.pop("label")} for record in batch]
    else:
        label_topic, label_records = _TOPICS.labels, batch
    publish_and_wait(_TOPICS.input, batch, worker.status.input_latency)
    publish_and_wait(label_topic, label_records, worker.status.label_latency)


def _describe_model(model: Estimator, status: Status, fields: Fields) -> Iterator[str]:
    """Yield the summary lines on the accuracy and class counts of the saved `model`."""
    class_counts = model.class_counts
    if status.tested and (total_weight := sum(class_counts.values())):
        majority_accuracy = max(class_counts.values()) / total_weight
        yield (
            f"Prequential accuracy: {status.correct / status.tested:.2%} "
            f"(majority-class baseline: {majority_accuracy:.2%})"
        )
        format_label = ModelPipeline(model).format_label
        counts = [f"{count:,.0f} {format_label(label)}" for label, count in class_counts.items()]
        yield f"The saved model has learned {terminal.format_names(counts)}"
    elif not status.learned:
        yield f"No labels were learned; is the label in the field {fields.label_path!r}?"


def _describe_topics(broker: LocalBroker, status: Status) -> Iterator[str]:
    """Yield the summary lines on the output, feedback and dead-letter topics."""
    if status.scored:
        yield f"The last prediction: {_read_last_value(broker, _TOPICS.output)}"
    if status.feedback:
        yield f"The last feedback: {_read_last_value(broker, _FEEDBACK_TOPIC)}"
        counts = [
            f"{count:,} {prediction} → {label}"
            for (prediction, label), count in status.feedback.most_common()
        ]
        yield f"Prediction → label: {terminal.format_names(counts)}"
    if status.dead_letters:
        dead_letter = json.loads(_read_last_value(broker, _TOPICS.dead_letter))
        yield f"The last dead letter: record {dead_letter['offset'] + 1:,}, {dead_letter['reason']}"


def _read_last_value(broker: LocalBroker, topic: str) -> str:
    """Return the value of the last record in `topic`, which has one partition."""
    clients = ClientFactory(broker.address, None)
    with (
        clients.create_admin() as admin,
        contextlib.closing(RecordReader(clients, admin, topic)) as reader,
    ):
        end_offset = admin.get_topic_metadata(topic).get_end_offsets()[0]
        message = reader.read_record(0, end_offset - 1)
    return message.value.decode() if message and message.value else ""
