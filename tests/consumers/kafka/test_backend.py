"""spamd daemons that replicate one filter through the labels topic."""

import base64

import pytest

import streamgen
from streamgen.consumers.kafka import LocalBroker
from streamgen.persistence.model_file import serialize_model
from tests.consumers.kafka.helpers import run_until
from tests.support.processes import suspend_workers
from tests.support.sample_messages import SPAM, generate_messages, train_filter
from tests.support.spamd import Spamd, build_request, build_tell_request
from tests.support.streams import TopicSet
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def create_daemon(path, stream):
    options = "--bootstrap-servers", stream.address, "--labels", stream.topics.labels
    return Spamd(path, "--allow-tell", *options)


def test_tell_to_one_daemon_is_learned_by_every_replica(stream, worker, tmp_path):
    paths = [tmp_path / f"{name}.model" for name in ("first", "second", "worker")]
    samples = [*generate_messages(60), (b"\nno headers\n", True)]
    with create_daemon(paths[0], stream) as first, create_daemon(paths[1], stream) as second:
        for daemon in (first, second):
            daemon.wait_for_metrics(ready=1)
        assert all(
            b"DidSet" in first.send_request(build_tell_request(x, y, User="ann"))
            for x, y in samples
        )
        assert b"DidSet" not in first.send_request(build_tell_request(*samples[-1], User="ann"))
        second.wait_for_metrics(labels_total=62)
        unlearn_request = build_request("TELL", samples[0][0], Remove="local", User="ann")
        assert b"DidRemove" in second.send_request(unlearn_request)
        stream.publish_records(stream.topics.labels, [b"{bad"])
        for daemon in (first, second):
            daemon.wait_for_metrics(labels_total=63, dead_letters_total=1)
        assert first.send_request(build_request("REPORT", SPAM)) == second.send_request(
            build_request("REPORT", SPAM)
        )
        assert (first.terminate(), second.terminate()) == (0, 0)
    run_until(worker(streamgen.SpamFilter(), paths[2]), learned=63)
    models = list(map(streamgen.load, paths))
    for model in models:
        model.metadata.clear()
    assert len(set(map(serialize_model, models))) == 1
    assert sum(models[0].class_counts.values()) == 60


def test_daemon_unlearns_label_it_has_not_consumed_yet(stream, path):
    with create_daemon(path, stream) as daemon:
        daemon.wait_for_metrics(ready=1)
        backlog = [
            {"raw_b64": base64.b64encode(x).decode(), "label": y}
            for x, y in generate_messages(1000)
        ]
        with suspend_workers([daemon]):
            stream.publish_records(stream.topics.labels, backlog * 5)
            label = {"raw_b64": base64.b64encode(SPAM).decode(), "label": "spam", "user": "ann"}
            stream.publish_records(stream.topics.labels, [label])
            client = daemon.connect()
            client.sendall(build_request("TELL", SPAM, Remove="local", User="ann"))
        with client:
            assert b"DidRemove" in client.makefile("rb").read()
        daemon.wait_for_metrics(labels_total=5002)
        assert daemon.terminate() == 0
    assert streamgen.load(path).label_of(SPAM, user="ann") is None


@pytest.mark.parametrize("is_down_at_start", [False, True])
def test_daemon_scores_and_defers_tell_during_outage(path, is_down_at_start):
    train_filter().save(path)
    with LocalBroker() as broker:
        stream = TopicSet(broker.address)
        if is_down_at_start:
            broker.stop()
        with create_daemon(path, stream) as daemon:
            if not is_down_at_start:
                daemon.wait_for_metrics(ready=1)
                broker.stop()
            assert daemon.send_request(build_tell_request(SPAM, True)).startswith(b"SPAMD/1.1 75 ")
            assert daemon.send_request(build_request("TELL", SPAM, Remove="local")).startswith(
                b"SPAMD/1.1 75 "
            )
            assert b"Spam: True" in daemon.send_request(build_request("CHECK", SPAM))
            broker.start()
            wait_until(
                lambda: daemon.send_request(build_tell_request(SPAM, True)).startswith(
                    b"SPAMD/1.1 0 "
                ),
                "a TELL",
            )
            assert daemon.wait_for_metrics(labels_total=1)["verdicts_total"] == 1
