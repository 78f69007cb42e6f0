"""The public `Worker`: its options, its life cycle, and the assembly of its components."""

import contextlib
import hashlib
import os
import socket
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from streamgen.core.estimator import Estimator
from streamgen.persistence import model_file

from ..pipeline.fields import Fields
from ..pipeline.model_pipeline import ModelPipeline
from ..runtime.checkpoint import InputGroup
from ..runtime.status import Status
from .batch_producer import BatchProducer
from .client import ClientFactory, GroupConsumer, RecordReader
from .deserializers import CustomDeserializer, DefaultDeserializer, ReadFunction, RecordDeserializer
from .feedback.config import DEFAULT_FEEDBACK_WAIT, Duration, FeedbackConfig, build_feedback_config
from .feedback.join import FeedbackJoin
from .feedback.join_buffer import JoinBuffer
from .feedback.prediction_index import PredictionIndex
from .feedback.pseudo_labeler import PseudoLabeler
from .processors import InputProcessor
from .replica import Replica, ReplicaConfig
from .session import Session, WorkerError, create_retrier, open_session
from .topics import Topics
lazy from ..runtime.metrics import serve_metrics

# Each poll in `wait` takes the GIL from the worker, so the interval grows with the time waited.
_WAIT_INTERVAL_FRACTION = 0.1
_MIN_WAIT_INTERVAL_SECONDS = 0.01
_MAX_WAIT_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class _WorkerConfig:
    """The validated options of a `Worker`."""

    path: Path
    topics: Topics
    group: str
    read: ReadFunction | Fields
    registry_config: dict[str, Any]
    replica: ReplicaConfig
    feedback: FeedbackConfig | None
    explain: bool
    metrics_host: str
    metrics_port: int | None


class Worker:
    """Learns from a labels topic, and writes a prediction for each record of an input topic.

    Each label is learned exactly once, and each input gets a prediction or a dead letter at least
    once. `run` works on the calling thread until `stop` is called. As a context manager, the
    worker runs on its own thread until the block ends.

    Parameters
    ----------
    path
        The model file, which holds the checkpoint. A running worker is its only writer.
    model
        The initial model, used if `path` does not exist. Alternatively, a function that returns
        the model whether or not the file exists; it is called once the file is locked.
    bootstrap_servers
        `HOST:PORT` of one or more brokers, separated by commas. It overrides `settings`.
    topics
        The input, labels, output and dead-letter topics.
    group
        The consumer group, which shares the input topic. Every worker reads all labels.
    read
        A deterministic function from a kafka-python `ConsumerRecord` to a `Record`, or the
        `Fields` of the built-in formats. A `ValueError`, `TypeError`, `LookupError`,
        `AttributeError`, `ArithmeticError` or `RecursionError` from the function produces a dead
        letter; any other error stops the worker.
    settings
        kafka-python settings, such as those for TLS and SASL.
    schema_registry
        The URL of a Confluent-compatible schema registry, for Avro, Protobuf and JSON Schema.
    create_topics
        Whether to create missing topics instead of raising an error.
    save_every
        Seconds between checkpoints. After a crash, the later labels are consumed again.
    metrics_port, metrics_host
        The address of /metrics, /healthz and /readyz. Without a port, no server is started.
    skip_labels
        Offset ranges of the labels topic that are not learned, each as "PARTITION:FIRST-LAST".
    new_labels_topic
        Whether to keep the model and continue with a labels topic that lacks learned labels.
    feedback
        A topic of labels that have only an id. Each is joined to its input, and written to the
        labels topic.
    feedback_wait
        How long feedback waits for an input with its id: seconds, or a string such as "5m".
    confirm_after
        The age at which a spam filter's prediction without feedback may become a pseudo-label,
        or "off". With `feedback`, the default is one day.
    explain
        Whether to add an `explanation` to each prediction.

    Attributes
    ----------
    status : Status
        The worker's metrics and health.
    model : Estimator
        The running model, once the worker has opened it. Any thread may predict with it. Do not
        update it directly, because the other replicas would not follow.

    Raises
    ------
    ValueError
        If an option or a Kafka setting is invalid.
    """

    status: Status
    model: Estimator

    def __init__(
        self,
        path: str | os.PathLike[str],
        model: Estimator | Callable[[], Estimator] | None = None,
        *,
        bootstrap_servers: str | None = None,
        topics: Topics,
        group: str,
        read: ReadFunction | Fields | None = None,
        settings: Mapping[str, Any] | None = None,
        schema_registry: str | None = None,
        create_topics: bool = False,
        save_every: float = 30,
        metrics_port: int | None = None,
        metrics_host: str = "127.0.0.1",
        skip_labels: Iterable[str] = (),
        new_labels_topic: bool = False,
        feedback: str | None = None,
        feedback_wait: Duration = DEFAULT_FEEDBACK_WAIT,
        confirm_after: Duration | None = None,
        explain: bool = False,
    ) -> None:
        if not group:
            raise ValueError(f"group must be a non-empty string; got {group!r}")
        self._clients = ClientFactory(bootstrap_servers, settings)
        self._config = _WorkerConfig(
            path=Path(path),
            topics=topics,
            group=group,
            read=read or Fields(),
            registry_config=self._clients.get_registry_config(schema_registry),
            replica=ReplicaConfig.from_options(
                topics.labels,
                save_every=save_every,
                create_topics=create_topics,
                skip_labels=skip_labels,
                new_labels_topic=new_labels_topic,
            ),
            feedback=build_feedback_config(topics, feedback, feedback_wait, confirm_after),
            explain=explain,
            metrics_host=metrics_host,
            metrics_port=metrics_port,
        )
        self.status = Status()
        self._initial_model = model
        self._retrier = create_retrier(self.status)
        self._background_run: Future[None] | None = None

    def run(self) -> None:
        """Learn and score on this thread until `stop` is called.

        Raises
        ------
        WorkerError
            If continuing would lose labels or learn them twice, or Kafka rejects the worker.
        ModelFileError
            If the model file is corrupt, or another process is writing it.
        ValueError
            If a topic does not exist, or the options do not fit the model.
        OSError
            If there is no model, the metrics port is in use, or the last checkpoint fails.
        """
        config = self._config
        with contextlib.ExitStack() as stack:
            file_writer = stack.enter_context(model_file.ModelFileWriter(config.path))
            self.model = self._open_model()
            deserializer = self._create_deserializer()
            if config.feedback:
                config.feedback.check_pipeline(deserializer.pipeline)
            if config.metrics_port is not None:
                address = config.metrics_host, config.metrics_port
                stack.enter_context(serve_metrics(self.status, *address))
            with open_session(self._clients, self._retrier, self.status) as session:
                _run_session(session, config, deserializer, file_writer)

    def stop(self) -> None:
        """Make `run` finish its batch, save, commit and return. Safe in a signal handler."""
        self._retrier.request_shutdown()

    def __enter__(self) -> Self:
        """Start `run` on a new thread."""
        executor = ThreadPoolExecutor(1, "streamgen-worker")
        self._background_run = executor.submit(self.run)
        executor.shutdown(wait=False)
        return self

    def __exit__(self, *exception_info: object) -> None:
        """Stop the worker, wait for it, and raise any error from `run`."""
        self.stop()
        if self._background_run is not None:
            self._background_run.result()

    def wait(self, until: Callable[[Status], object], timeout: float | None = None) -> None:
        """Inside the `with` block, wait until a condition on the status holds.

        Parameters
        ----------
        until
            Called repeatedly with `status`, until its result is true.
        timeout
            The maximum wait in seconds; None waits indefinitely.

        Raises
        ------
        TimeoutError
            If the condition is still false after `timeout`.
        WorkerError
            If the worker is not running. If an error has stopped it, that error is raised instead.
        """
        start_time = time.monotonic()
        while not until(self.status):
            if self._background_run is None or self._background_run.done():
                error = self._background_run and self._background_run.exception()
                raise error or WorkerError("the worker is not running")
            elapsed = time.monotonic() - start_time
            if timeout is not None and elapsed > timeout:
                raise TimeoutError(f"until(status) is false after {timeout:g} s: {self.status}")
            interval = max(elapsed * _WAIT_INTERVAL_FRACTION, _MIN_WAIT_INTERVAL_SECONDS)
            time.sleep(min(interval, _MAX_WAIT_INTERVAL_SECONDS))

    def _open_model(self) -> Estimator:
        path, initial_model = self._config.path, self._initial_model
        if callable(initial_model):
            return initial_model()
        if initial_model is not None and not path.exists():
            return initial_model
        model: Estimator = model_file.load(path)
        if initial_model is not None and model.kind != initial_model.kind:
            raise ValueError(f"{path} holds a {model.kind} model, not {initial_model.kind}")
        return model

    def _create_deserializer(self) -> RecordDeserializer:
        read = self._config.read
        if not isinstance(read, Fields):
            return CustomDeserializer(ModelPipeline(self.model), read)
        pipeline = ModelPipeline(self.model, read)
        return DefaultDeserializer(pipeline, self._config.registry_config, self._retrier)


def _run_session(
    session: Session,
    config: _WorkerConfig,
    deserializer: RecordDeserializer,
    file_writer: model_file.ModelFileWriter,
) -> None:
    """Connect the worker's clients, restore its offsets, and run until shutdown."""
    clients, admin, topics = session.clients, session.admin, config.topics
    topic_names = [topics.input, topics.labels, topics.output, topics.dead_letter]
    if config.feedback:
        topic_names.append(config.feedback.topic)
    session.ensure_topics(topic_names, topics.labels, config.replica.create_topics)

    producer = session.open_client(
        lambda: BatchProducer(clients, topics, session.status, session.retrier)
    )
    is_shared_topic = topics.labels == topics.input
    replica = Replica(
        session, config.replica, deserializer, file_writer, allow_unlabeled=is_shared_topic
    )
    instance_id = _compute_instance_id(file_writer.path)
    consumer = session.open_client(
        lambda: GroupConsumer(clients, admin, topics.input, config.group, instance_id)
    )
    replica.restore_offsets(consumer.has_group_started)
    is_new = replica.register_input_group(InputGroup(topics.input, config.group))
    session.retry_startup(lambda: consumer.initialize_offsets(is_new_subscription=is_new))

    def open_feedback_join(feedback: FeedbackConfig) -> FeedbackJoin:
        group, index_directory = f"{config.group}.feedback", Path(f"{file_writer.path}.index")
        feedback_consumer = session.open_client(
            lambda: GroupConsumer(clients, admin, feedback.topic, group, instance_id)
        )
        index = session.open_client(
            lambda: PredictionIndex(session, topics.output, index_directory)
        )
        input_reader = session.open_client(lambda: RecordReader(clients, admin, topics.input))
        pseudo_labeler = None
        can_confirm = deserializer.pipeline.confirmable_verdicts
        if feedback.confirm_after_seconds is not None and can_confirm:
            pseudo_labeler = PseudoLabeler(
                min_age_seconds=feedback.confirm_after_seconds,
                labels_topic=topics.labels,
                deserializer=deserializer,
                index=index,
                input_reader=input_reader,
                deduplication=replica.deduplication,
                producer=producer,
                make_caught_up_check=replica.label_consumer.make_caught_up_check,
            )
        return FeedbackJoin(
            session,
            topics=topics,
            deserializer=deserializer,
            consumer=feedback_consumer,
            index=index,
            input_reader=input_reader,
            buffer=JoinBuffer(feedback.wait_seconds, index, consumer.make_committed_check),
            producer=producer,
            pseudo_labeler=pseudo_labeler,
        )

    input_processor = InputProcessor(
        session,
        topics=topics,
        deserializer=deserializer,
        consumer=consumer,
        producer=producer,
        feedback_join=open_feedback_join(config.feedback) if config.feedback else None,
        explain=config.explain,
    )
    replica.run(producer.deliver_dead_letters, input_processor)


def _compute_instance_id(model_path: Path) -> str:
    """Return a `group_instance_id` that survives a restart. The file's lock makes it unique."""
    digest = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{model_path}")).hexdigest()
    return f"streamgen-{digest[:16]}"
