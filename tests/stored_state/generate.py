"""Generate the service state in `version2/` from generated data, with release 0.2.

Usage: PYTHON tests/stored_state/generate.py OUTPUT_DIRECTORY

PYTHON is an interpreter that has release 0.2 (commit 4646caa) installed with the extra `demo`.
The files are never regenerated: every later release must read them.
"""

import base64
import dataclasses
import importlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kafka import KafkaConsumer, TopicPartition

import streamgen
from streamgen.consumers.kafka import LocalBroker, Topics, Worker, publish

TIMEOUT_SECONDS = 600
CLI_COMMAND = [sys.executable, "-c", "from streamgen.consumers.cli import main; main()"]


def generate_reading(index):
    label = "hot" if index % 2 else "cold"
    return {"id": f"r{index}", "t": 10 * (index % 2) + index % 7 / 7, "label": label}


def generate_text(index):
    words = "win cash prize now" if index % 2 else "lunch meeting notes today"
    return f"{words} {index}"


def generate_mail(index):
    headers = f"From: a@example.com\nMessage-ID: <{index}@example.com>\nSubject: hello\n"
    return f"{headers}\n{generate_text(index)}\n".encode()


def encode_base64(data):
    return None if data is None else base64.b64encode(data).decode()


def create_worker(broker, path, model, topics, **options):
    return Worker(
        path,
        model,
        bootstrap_servers=broker.address,
        topics=topics,
        group=path.stem,
        create_topics=True,
        **options,
    )


def publish_records(broker, topic, records):
    publish(records, bootstrap_servers=broker.address, topic=topic, create_topic=True)


def read_topic(broker, topic):
    partition, messages = TopicPartition(topic, 0), []
    with KafkaConsumer(bootstrap_servers=broker.address, auto_offset_reset="earliest") as consumer:
        consumer.assign([partition])
        end_offset = consumer.end_offsets([partition])[partition]
        while consumer.position(partition) < end_offset:
            messages += consumer.poll(100).get(partition, [])
    return messages


def start_spamd(path, *options):
    """Return the process and its port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    arguments = ["spamd", str(path), "--listen", f"127.0.0.1:{port}", "--allow-tell"]
    return subprocess.Popen([*CLI_COMMAND, *arguments, "--save-every=3600", *options]), port


def send_tell(port, message, label, user):
    """Send a TELL until it is acknowledged. `label` is "spam", "ham" or None to unlearn."""
    lines = ["TELL SPAMC/1.5", f"Content-length: {len(message)}"]
    lines += ["Set: local", f"Message-class: {label}"] if label else ["Remove: local"]
    lines += [f"User: {user}"] if user else []
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        try:
            with socket.create_connection(("127.0.0.1", port)) as connection:
                connection.sendall("\r\n".join([*lines, "\r\n"]).encode() + message)
                if connection.makefile("rb").read().startswith(b"SPAMD/1.1 0 "):
                    return
        except ConnectionError:
            pass
        time.sleep(0.2)
    raise TimeoutError(f"the TELL was not acknowledged within {TIMEOUT_SECONDS} s")


def generate_worker_state(broker, work_directory, output_directory):
    """Write a worker's model file and index, and its model file after moving to a mirror."""
    importlib.import_module("streamgen.consumers.kafka.feedback.shelf").SEGMENT = 10
    topics, path = (
        Topics("inputs", "labels", "predictions", "dead"),
        work_directory / "worker.model",
    )
    model = streamgen.GDA()
    model.metadata["owner"] = "example"
    publish_records(broker, topics.labels, map(generate_reading, range(40)))
    inputs = list(map(generate_reading, range(100, 110)))
    publish_records(broker, topics.input, [{"id": x["id"], "t": x["t"]} for x in inputs])
    feedback = [{"id": x["id"], "label": x["label"]} for x in inputs[:6]]
    feedback += [{"id": "r100", "label": "hot"}, {"id": "r101", "unlearn": True}]
    publish_records(broker, "feedback", feedback)
    options = {"feedback": "feedback", "skip_labels": ["0:3-4"]}
    with create_worker(broker, path, model, topics, **options) as worker:
        worker.wait(lambda status: status.learned == 46 and status.index_bytes, TIMEOUT_SECONDS)
    shutil.copy(path, output_directory)
    shutil.copytree(f"{path}.index", output_directory / "worker.model.index")

    mirror = dataclasses.replace(topics, labels="mirror")
    publish_records(broker, mirror.labels, map(generate_reading, range(30)))
    mirror_path = Path(shutil.copy(path, work_directory / "mirrored.model"))
    with create_worker(broker, mirror_path, model, mirror, new_labels_topic=True) as worker:
        worker.wait(lambda status: status.ready, TIMEOUT_SECONDS)
    shutil.copy(mirror_path, output_directory)
    return {
        "class_counts": model.class_counts,
        "probabilities": model.predict_proba_one({"t": 5.0}),
    }


def generate_journal_state(work_directory, output_directory):
    """Write a model file with four TELLs, and a journal with four more."""
    path = work_directory / "spamd.model"
    saved = [(generate_mail(n), "spam" if n % 2 else "ham", None) for n in range(4)]
    unsaved = [
        (generate_mail(4), "ham", "ann"),
        (generate_mail(5), "spam", None),
        (b"\nno headers\n", "spam", None),
        (generate_mail(0), None, None),
    ]
    for tells, stop_method in (saved, "terminate"), (unsaved, "kill"), ([saved[1]], "terminate"):
        process, port = start_spamd(path)
        try:
            for tell in tells:
                send_tell(port, *tell)
        finally:
            getattr(process, stop_method)()
            process.wait()
        if stop_method == "kill":
            shutil.copy(path, output_directory)
            shutil.copy(f"{path}.journal", output_directory)
    counts = streamgen.load(path).class_counts
    return {
        "entries": [[message.decode(), label, user] for message, label, user in unsaved],
        "class_counts": {"ham": counts[False], "spam": counts[True]},
    }


def generate_labels_topic(broker, work_directory, output_directory):
    """Write a spam filter's labels topic: labels, TELLs, feedback and confirmations."""
    topics = Topics("mail", "mail-labels", "mail-predictions", "mail-dead")
    labels = [{"text": generate_text(n), "label": bool(n % 2)} for n in range(100, 160)]
    publish_records(broker, topics.labels, labels)
    kafka_options = "--bootstrap-servers", broker.address, "--labels", topics.labels
    process, port = start_spamd(work_directory / "replica.model", *kafka_options)
    try:
        send_tell(port, generate_mail(1), "spam", "ann")
        send_tell(port, generate_mail(2), "ham", None)
        send_tell(port, generate_mail(2), None, None)
    finally:
        process.terminate()
        process.wait()

    path = work_directory / "filter.model"
    options = {"feedback": "mail-feedback", "confirm_after": 0}
    with create_worker(broker, path, streamgen.SpamFilter(), topics, **options) as worker:
        worker.wait(lambda status: status.ready, TIMEOUT_SECONDS)
        inputs = [{"id": f"m{n}", "text": generate_text(n), "user": "bob"} for n in range(8)]
        publish_records(broker, topics.input, inputs)
        worker.wait(lambda status: status.scored == 8, TIMEOUT_SECONDS)
        publish_records(broker, "mail-feedback", [{"id": "m0", "label": "spam"}])
        worker.wait(lambda status: status.confirmations, TIMEOUT_SECONDS)
        feedback = [{"id": "m1", "label": "spam"}, {"id": "m0", "unlearn": True}]
        publish_records(broker, "mail-feedback", feedback)
        worker.wait(lambda status: status.learned == 66, TIMEOUT_SECONDS)
    with create_worker(broker, path, None, topics) as restarted:  # learns any last confirmations
        restarted.wait(lambda status: status.ready, TIMEOUT_SECONDS)

    with open(output_directory / "labels_topic.jsonl", "w") as file:
        for message in read_topic(broker, topics.labels):
            headers = [[name, value.decode()] for name, value in message.headers]
            print(json.dumps({"value": message.value.decode(), "headers": headers}), file=file)
    model = streamgen.load(path)
    return {
        "class_counts": {"ham": model.class_counts[False], "spam": model.class_counts[True]},
        "confirmations": worker.status.confirmations + restarted.status.confirmations,
        "feedback_labels": model.metadata["feedback"]["labels"],
        "feedback_entries": encode_base64(model.metadata["feedback"]["entries"].tobytes()),
        "last_record": model.metadata["labels_topic"]["last_records"]["0"],
        "digest_history": model.metadata["labels_topic"]["trails"]["0"],
    }


def generate_files(output_directory):
    with LocalBroker() as broker, tempfile.TemporaryDirectory() as temporary_directory:
        directories = Path(temporary_directory), output_directory
        expected = {
            "worker": generate_worker_state(broker, *directories),
            "journal": generate_journal_state(*directories),
            "labels_topic": generate_labels_topic(broker, *directories),
        }
    (output_directory / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    generate_files(Path(sys.argv[1]))
