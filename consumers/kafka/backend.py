"""The model backend of a replicated server, which publishes its labels to the labels topic."""

import re
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import cast

from kafka import errors

from streamgen import SpamFilter

from ..io.records import RAW_MAIL_FIELD
from ..io.serialization import encode_record
from ..pipeline.fields import UNLEARN_FIELD, USER_FIELD, Fields
from ..pipeline.model_pipeline import ModelPipeline
from ..pipeline.record import Record
from ..runtime.backend import BackendUnavailableError, InvalidLabelError, LabelRequest
from ..runtime.checkpoint_writer import SAVE_OPERATION, CheckpointStore
from ..runtime.mail_labels import build_label_updates
from ..runtime.status import Status
from .client import Admin, ClientFactory, Producer, RecordLocation, select_partition
from .deserializers import DefaultDeserializer
from .processors import RejectedMessage
from .replica import Replica, ReplicaConfig
from .session import create_retrier, open_session

# Labels wait for the cluster concurrently. A user's bulk move to Junk sends about this many.
_MAX_CONCURRENT_LABELS = 16
# The time for the cluster to acknowledge a label, for the replica to consume it, and for the
# replica to catch up before an unlearn request. Their sum is well within a client's timeout.
_DELIVERY_TIMEOUT_MS = 5_000
_READ_BACK_TIMEOUT_SECONDS = 2
_CATCH_UP_TIMEOUT_SECONDS = 5
_POLL_INTERVAL_SECONDS = 0.005  # half of the replica's sleep between iterations
_MESSAGE_ID_PATTERN = re.compile(rb"^Message-ID:\s*(\S+)", re.I | re.MULTILINE)


class KafkaBackend:
    """A `ModelBackend` that replicates the labels topic as a worker does, and scores no topic.

    `model` can predict from the start, whether or not the cluster is available.
    """

    def __init__(
        self,
        model: SpamFilter,
        store: CheckpointStore,
        status: Status,
        *,
        clients: ClientFactory,
        config: ReplicaConfig,
        schema_registry: str | None = None,
    ) -> None:
        self.model = model
        self._store = store
        self._status = status
        self._clients = clients
        self._config = config
        self._retrier = create_retrier(status)
        self._deserializer = DefaultDeserializer(
            ModelPipeline(model), clients.get_registry_config(schema_registry), self._retrier
        )
        self._publish_executor = ThreadPoolExecutor(_MAX_CONCURRENT_LABELS, "streamgen-publish")
        #: One thread, so that concurrent labels create one producer.
        self._connect_executor = ThreadPoolExecutor(1, "streamgen-connect")
        self._producer: Producer | None = None
        #: `run` sets these before `status.scoring` becomes true.
        self._admin: Admin
        self._replica: Replica

    def run(self) -> None:
        topic = self._config.topic
        try:
            with open_session(self._clients, self._retrier, self._status) as session:
                session.ensure_topics([topic], topic, self._config.create_topics)
                self._admin = session.admin
                self._replica = Replica(session, self._config, self._deserializer, self._store)
                # With no group to ask, assume that other replicas have learned deleted labels.
                self._replica.restore_offsets(has_group_started=lambda: True)
                self._replica.run(self._log_rejected)
        finally:
            self._publish_executor.shutdown(cancel_futures=True)
            self._connect_executor.shutdown()
            if self._producer is not None:
                self._producer.force_close()

    def stop(self) -> None:
        self._retrier.request_shutdown()

    def get_pending_reload(self) -> None:
        """The model is never replaced, because this process holds the lock on its file."""

    def submit_label(self, request: LabelRequest) -> Future[bool]:
        return self._publish_executor.submit(self._publish_label, request)

    def submit_prediction(self, message: bytes, verdict: str, user: str | None) -> None:
        """Do nothing: a pseudo-label would store unreported mail in the topic permanently."""

    def _publish_label(self, request: LabelRequest) -> bool:
        """Publish a label, and return whether it changes the model.

        A duplicate is learned once, so a client may always retry. A label that the model already
        has is published too, because another replica may have just published the opposite.
        """
        is_current = self._status.scoring and self._status.troubles.keys() <= {SAVE_OPERATION}
        if not is_current or (request.is_spam is None and not self._wait_until_caught_up()):
            raise BackendUnavailableError("the labels topic is unavailable, or is still being read")
        try:
            updates = build_label_updates(self.model, request)
        except ValueError:
            raise InvalidLabelError("the message cannot be learned") from None
        try:
            producer = self._producer or self._connect_executor.submit(self._open_producer).result()
            locations = [self._send_record(producer, update.record) for update in updates]
        except errors.MessageSizeTooLargeError:
            raise InvalidLabelError("the message is too large for the labels topic") from None
        except (errors.KafkaError, ValueError) as error:  # ValueError: the topic was just deleted
            raise BackendUnavailableError(f"cannot publish: {type(error).__name__}") from None
        end_offsets = {partition: offset + 1 for partition, offset in locations}
        self._wait_until_learned(end_offsets, _READ_BACK_TIMEOUT_SECONDS)
        return any(update.is_changed for update in updates)

    def _wait_until_caught_up(self) -> bool:
        """The label to unlearn may be one that another replica has only just published."""
        try:
            end_offsets = self._admin.get_topic_metadata(self._config.topic).get_high_watermarks()
        except errors.KafkaError:
            return False
        return self._wait_until_learned(end_offsets, _CATCH_UP_TIMEOUT_SECONDS)

    def _wait_until_learned(self, end_offsets: dict[int, int], timeout_seconds: float) -> bool:
        """Return whether the model has the labels before `end_offsets` within the timeout."""
        deadline = time.monotonic() + timeout_seconds
        while not self._replica.has_learned(end_offsets):
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_INTERVAL_SECONDS)
        return True

    def _open_producer(self) -> Producer:
        """It is not idempotent, because one rejected record would then fail all later ones."""
        self._producer = self._producer or self._clients.create_producer(
            enable_idempotence=False,
            linger_ms=0,
            request_timeout_ms=_DELIVERY_TIMEOUT_MS // 2,
            delivery_timeout_ms=_DELIVERY_TIMEOUT_MS,
        )
        return self._producer

    def _send_record(self, producer: Producer, record: Record) -> RecordLocation:
        """Partition by Message-ID, so that a correction is consumed after its label."""
        topic = self._config.topic
        value = encode_mail_label(record, self._deserializer.pipeline.schema.options)
        match = _MESSAGE_ID_PATTERN.search(cast(bytes, record.x))
        key = match[1] if match else b""
        partition = select_partition(key, producer.get_partition_count(topic))
        return producer.send_record(topic, value, partition).wait(_DELIVERY_TIMEOUT_MS / 1000 + 1)

    def _log_rejected(self, rejected: list[RejectedMessage]) -> None:
        """The reason may quote the record, so it is not logged."""
        self._status.dead_letters += len(rejected)
        for message, _ in rejected:
            location = f"{message.topic}[{message.partition}] offset {message.offset}"
            self._status.log_throttled_warning("rejected labels", f"{location} cannot be learned")


def encode_mail_label(record: Record, fields: Fields) -> bytes:
    """Return a labeled raw message as a value of the labels topic. Empty fields are omitted."""
    raw_record = {
        fields.id_path: record.id,
        fields.label_path: "spam" if record.label else "ham",
        USER_FIELD: record.user,
        UNLEARN_FIELD: record.unlearn,
        RAW_MAIL_FIELD: record.x,
    }
    non_empty = {name: value for name, value in raw_record.items() if value}
    return encode_record(non_empty, fields.string_fields)
