"""The Kafka header that carries feedback on a copy of its input, in the labels topic."""

from typing import Annotated, NamedTuple

import msgspec

from ...io.records import RecordError
from ..batch_producer import OutgoingRecord
from ..client import Message

FEEDBACK_HEADER = "streamgen-feedback"

# These ranges are those of the fixed-size fields that the values are later packed into.
type Partition = Annotated[int, msgspec.Meta(ge=-1, lt=2**31)]
type Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
type JsonLabel = str | bool | int | float | None


class FeedbackPosition(NamedTuple):
    """Where a feedback record is in its topic. It is stored as an array, in this order."""

    partition: Partition
    offset: Int64
    timestamp_ms: Int64

    def is_after(self, other: FeedbackPosition) -> bool:
        """Return whether this feedback is newer than `other`, and not a redelivery of it."""
        if self.partition == other.partition:  # in a recreated topic, only the timestamp is later
            return self.offset > other.offset or self.timestamp_ms > other.timestamp_ms
        return (self.timestamp_ms, self.partition) > (other.timestamp_ms, other.partition)


class FeedbackHeader(msgspec.Struct, omit_defaults=True):
    """The header's JSON value. Each `name` is a stored key, and never changes."""

    id: str | int = msgspec.field(name="id")
    label: JsonLabel = msgspec.field(name="label", default=None)
    unlearn: bool = msgspec.field(name="unlearn", default=False)
    #: None for a pseudo-label, which has no feedback record.
    position: FeedbackPosition | None = msgspec.field(name="source", default=None)
    #: The input's partition and offset.
    input_location: tuple[Partition, Int64] = msgspec.field(name="input", default=(-1, -1))


_HEADER_DECODER = msgspec.json.Decoder(FeedbackHeader)


def build_joined_record(
    topic: str, header: FeedbackHeader, input_message: Message, source: Message
) -> OutgoingRecord:
    """Return a copy of `input_message` with `header`. Records with one id share a partition.

    `source` becomes a dead letter if the record is too large for `topic`.
    """
    location = input_message.partition, input_message.offset
    encoded_header = msgspec.json.encode(msgspec.structs.replace(header, input_location=location))
    headers = [
        (name, value or b"") for name, value in input_message.headers if name != FEEDBACK_HEADER
    ]
    return OutgoingRecord(
        topic,
        input_message.key,
        input_message.value or b"",
        source,
        headers=[*headers, (FEEDBACK_HEADER, encoded_header)],
        routing_key=str(header.id).encode(),
    )


def parse_feedback_header(message: Message) -> FeedbackHeader | None:
    """Return the header of a joined record; None for any other. Raise `RecordError`."""
    for name, value in message.headers:
        if name == FEEDBACK_HEADER:
            try:
                return _HEADER_DECODER.decode(value or b"")
            except (msgspec.DecodeError, UnicodeError) as error:
                raise RecordError(f"the header {FEEDBACK_HEADER} is malformed: {error}") from None
    return None
