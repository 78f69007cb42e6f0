"""Run a spam filter on Kafka with sample messages, and correct a wrong label by its id."""

import json
import tempfile
from pathlib import Path

from kafka import KafkaConsumer

from streamgen import SpamFilter
from streamgen.consumers.kafka import LocalBroker, Topics, Worker, publish

SPAM = ["Win a cash prize now", "Cheap pills, order today", "Claim your free voucher"]
HAM = ["Agenda for the team meeting", "Lunch on Friday?", "Notes from our design review"]
NEWSLETTER = {"id": "n1", "text": "Allotment newsletter: sowing leeks and pruning roses"}

topics = Topics(input="mail", labels="labels", output="verdicts", dead_letter="dead-letters")

with LocalBroker() as broker, tempfile.TemporaryDirectory() as directory:
    worker = Worker(
        Path(directory, "spam.model"),
        SpamFilter(),
        bootstrap_servers=broker.address,
        topics=topics,
        group="spam-filter",
        create_topics=True,
    )

    def publish_labels(*records):
        """Publish labeled records, and wait until the worker has learned them."""
        expected_count = worker.status.learned + len(records)
        publish(records, bootstrap_servers=broker.address, topic=topics.labels)
        worker.wait(lambda status: status.learned == expected_count)

    def request_prediction(record):
        """Publish an input record, and format the worker's prediction for it."""
        publish([record], bootstrap_servers=broker.address, topic=topics.input)
        result = json.loads(next(output_consumer).value)
        return f"{result['prediction']}, p(spam) = {result['probabilities']['spam']:.3f}"

    with worker:  # runs on a background thread; `worker.run()` would block this one
        worker.wait(lambda status: status.ready)
        with KafkaConsumer(
            topics.output, bootstrap_servers=broker.address, auto_offset_reset="earliest"
        ) as output_consumer:
            for week in range(20):
                publish_labels(
                    *({"text": f"{text} {week}", "label": "spam"} for text in SPAM),
                    *({"text": f"{text} {week}", "label": "ham"} for text in HAM),
                )
            publish_labels({**NEWSLETTER, "label": "spam"})
            print("Marked as spam by mistake:", request_prediction(NEWSLETTER))
            publish_labels({**NEWSLETTER, "label": "ham"})  # same id and text: replaces the label
            print("After the correction:     ", request_prediction(NEWSLETTER))
