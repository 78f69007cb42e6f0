"""The baseline for the worker's throughput: a minimal loop with confluent-kafka and river.

It validates nothing, writes no checkpoint and does not score labels before it learns them.
"""

import base64
import email
from pathlib import Path
from typing import Any

import confluent_kafka
import msgspec
from river import feature_extraction, naive_bayes

from tests.support.streams import TopicSet

_MAX_POLL_RECORDS = 2_000


def run_river_baseline(
    stream: TopicSet, directory: Path, model_type: str, label_count: int, input_count: int
) -> None:
    """Learn `label_count` labels, and then score `input_count` inputs."""
    text_model = feature_extraction.BagOfWords() | naive_bayes.MultinomialNB()
    model: Any = text_model if model_type == "spam" else naive_bayes.GaussianNB()
    consumer = confluent_kafka.Consumer(
        {
            "bootstrap.servers": stream.address,
            "group.id": stream.group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
    )
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": stream.address, "acks": "all", "linger.ms": 20}
    )
    consumer.assign([confluent_kafka.TopicPartition(stream.topics.labels, 0)])
    while label_count:
        for message in consumer.consume(min(label_count, _MAX_POLL_RECORDS), 1):
            _, x, y = _parse_message(message)
            model.learn_one(x, y)
            label_count -= 1
    consumer.unassign()
    consumer.subscribe([stream.topics.input])
    while input_count:
        for message in (batch := consumer.consume(min(input_count, _MAX_POLL_RECORDS), 1)):
            record_id, x, _ = _parse_message(message)
            probabilities = model.predict_proba_one(x)
            prediction = max(probabilities, key=probabilities.get)
            body = {"id": record_id, "prediction": prediction, "probabilities": probabilities}
            producer.produce(stream.topics.output, msgspec.json.encode(body), message.key())
        if batch:
            input_count -= len(batch)
            producer.flush()
            consumer.commit(asynchronous=False)
    consumer.close()


def _parse_message(message: Any) -> tuple[object, object, object]:
    """Return the id, the sample and the label of a confluent-kafka message."""
    if message.headers():
        headers = dict(message.headers())
        return headers["id"].decode(), _extract_text(message.value()), headers["label"].decode()
    record = msgspec.json.decode(message.value())
    record_id, label = record.pop("id"), record.pop("label")
    x = _extract_text(base64.b64decode(record["raw_b64"])) if "raw_b64" in record else record
    return record_id, x, label


def _extract_text(raw_message: bytes) -> str:
    message = email.message_from_bytes(raw_message)
    parts: list[Any] = [part for part in message.walk() if part.get_content_maintype() == "text"]
    bodies = [part.get_payload(decode=True).decode("latin-1") for part in parts]
    return "\n".join([str(message["subject"]), str(message["from"]), *bodies])
