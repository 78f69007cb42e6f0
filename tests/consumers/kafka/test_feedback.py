"""The join of feedback that has only an id, its deduplication, and pseudo-labels."""

import dataclasses
import json
import shutil

import pytest

import streamgen
from streamgen.consumers.kafka import Record
from streamgen.consumers.kafka.feedback import segment_store
from tests.consumers.kafka.helpers import (
    delete_before,
    generate_readings,
    produce_messages,
    run_until,
    wait_for_status,
)
from tests.support.waiting import TIMEOUT_SECONDS

pytestmark = pytest.mark.slow

INDEX_BYTES_PER_ENTRY = 38


@pytest.fixture
def feedback_topic(stream):
    stream.create_topic(topic := f"{stream.group}-feedback")
    return topic


def strip_labels(records):
    return [{key: value for key, value in record.items() if key != "label"} for record in records]


def make_feedback(records):
    return [{"id": record["id"], "label": record["label"]} for record in records]


def read_dead_letter_reasons(stream):
    return [dead_letter["reason"] for dead_letter in stream.read_values(stream.topics.dead_letter)]


def assert_equals_offline_fit(model, records):
    expected = streamgen.GDA()
    for record in records:
        expected.learn_one({"t": record["t"]}, record["label"])
    assert model.class_counts == expected.class_counts
    assert model.log_density_one({"t": 4}) == pytest.approx(expected.log_density_one({"t": 4}))


def make_mail(index, is_spam):
    words = "win cash prize now" if is_spam else "lunch meeting notes today"
    return {"id": f"m{index}", "text": f"{words} {index}"}


def train_spam_filter():
    model = streamgen.SpamFilter()
    for index in range(-200, 0):
        model.learn_one(make_mail(index, index % 2)["text"], bool(index % 2))
    return model


def test_join_finds_input_scored_by_other_worker(stream, worker, feedback_topic, tmp_path):
    records = generate_readings(50)
    stream.publish_records(stream.topics.input, strip_labels(records))
    run_until(worker(path=tmp_path / "stopped.model"), scored=50)
    stream.publish_records(feedback_topic, make_feedback(records)[::-1])
    run_until(second := worker(feedback=feedback_topic), learned=50)
    assert_equals_offline_fit(second.model, records)
    assert second.status.feedback == {("null", "hot"): 25, ("null", "cold"): 25}

    stream.delete_topic(stream.topics.input)
    stream.create_topic(stream.topics.input)
    run_until(replay := worker(path=tmp_path / "replay.model"), learned=50)
    assert_equals_offline_fit(replay.model, records)


def test_feedback_ignores_duplicate_replaces_label_and_unlearns(stream, worker, feedback_topic):
    records = generate_readings(20)
    stream.publish_records(stream.topics.input, strip_labels(records))
    stream.publish_records(feedback_topic, make_feedback(records) * 2)
    run_until(worker(feedback=feedback_topic), learned=20)
    corrections = [{"id": "r0", "label": "HOT"}, {"id": "r1", "unlearn": True}] * 2
    stream.publish_records(
        feedback_topic, [*corrections, {"id": "r2", "label": "hot", "unlearn": True}]
    )
    run_until(restarted := worker(feedback=feedback_topic), learned=2, dead_letters=1)
    assert_equals_offline_fit(restarted.model, [records[0] | {"label": "hot"}, *records[2:]])
    assert "another label" in read_dead_letter_reasons(stream)[0]


def test_feedback_joined_again_after_crash_is_learned_once(stream, worker, feedback_topic):
    records = generate_readings(10)
    stream.publish_records(stream.topics.input, strip_labels(records))
    stream.publish_records(feedback_topic, [*make_feedback(records), {"id": "r0", "label": "hot"}])
    run_until(worker(feedback=feedback_topic), learned=11)
    duplicates = [
        {"value": message.value, "headers": message.headers}
        for message in stream.read_messages(stream.topics.labels)
    ]
    produce_messages(stream, stream.topics.labels, duplicates)
    stream.publish_records(stream.topics.labels, last_records := generate_readings(1, 10))
    run_until(restarted := worker(), learned=1)
    expected_records = [records[0] | {"label": "hot"}, *records[1:], *last_records]
    assert_equals_offline_fit(restarted.model, expected_records)


def test_early_feedback_stays_pending_across_restart(stream, worker, feedback_topic):
    stream.publish_records(feedback_topic, make_feedback(generate_readings(4)))
    run_until(worker(feedback=feedback_topic), feedback_waiting=4)
    with worker(feedback=feedback_topic) as restarted:
        wait_for_status(restarted, feedback_waiting=4)
        stream.publish_records(stream.topics.input, strip_labels(generate_readings(4)))
        wait_for_status(restarted, learned=4)
    assert read_dead_letter_reasons(stream) == []


def test_feedback_does_not_expire_during_input_backlog(stream, worker, feedback_topic):
    stream.publish_records(stream.topics.input, strip_labels(records := generate_readings(1500)))
    stream.publish_records(feedback_topic, make_feedback(records[-1:]))
    slow = worker(feedback=feedback_topic, feedback_wait=0, settings={"max_poll_records": 10})
    assert run_until(slow, learned=1).dead_letters == 0


def test_unjoinable_feedback_becomes_dead_letter_with_reason(stream, worker, feedback_topic):
    stream.publish_records(stream.topics.input, strip_labels(generate_readings(3)))
    run_until(worker(), scored=3)
    delete_before(stream, stream.topics.input, 1)
    invalid = [{"label": "hot"}, {"id": "r1"}, b"{", {"id": "r1", "label": "x" * 20_000}]
    stream.publish_records(feedback_topic, [*invalid, *make_feedback(generate_readings(4))])
    run_until(worker(feedback=feedback_topic, feedback_wait="0.2s"), learned=2, dead_letters=6)
    expected = "for 'id'", "for 'label'", "JSON", "complete records", "left retention", "is unknown"
    for phrase, reason in zip(expected, read_dead_letter_reasons(stream), strict=True):
        assert phrase in reason


def test_feedback_in_labels_topic_gets_reason_naming_option(stream, worker):
    stream.publish_records(stream.topics.labels, make_feedback(generate_readings(1)))
    run_until(worker(), dead_letters=1)
    assert "--feedback" in read_dead_letter_reasons(stream)[0]


def test_feedback_for_repeated_id_labels_latest_input(stream, worker, feedback_topic):
    records = [{"id": 7, "t": 1, "label": "a"}, {"id": 7, "t": 2, "label": "a"}]
    with worker(feedback=feedback_topic) as running:
        for count, record in enumerate(records, 1):
            stream.publish_records(stream.topics.input, strip_labels([record]))
            wait_for_status(running, scored=count)
            stream.publish_records(feedback_topic, [{"id": "7", "label": "a"}])
            wait_for_status(running, learned=count)
    assert_equals_offline_fit(running.model, records)


def test_index_persists_rebuilds_after_loss_and_follows_retention(
    stream, worker, feedback_topic, path, monkeypatch
):
    monkeypatch.setattr(segment_store, "SEGMENT_ENTRY_COUNT", 50)
    options = {"feedback": feedback_topic, "settings": {"max_poll_records": 50}}
    records = generate_readings(500)
    stream.publish_records(stream.topics.input, strip_labels(records))
    run_until(worker(**options), index_bytes=450 * INDEX_BYTES_PER_ENTRY)
    for delete_index, labeled in [(False, records[:200:9]), (True, records[200::9])]:
        if delete_index:
            shutil.rmtree(f"{path}.index")
        stream.publish_records(feedback_topic, make_feedback(labeled))
        run_until(worker(**options), learned=len(labeled))
    with worker(**options) as running:
        wait_for_status(running, index_bytes=1)
        delete_before(stream, stream.topics.output, 400)
        max_bytes = 200 * INDEX_BYTES_PER_ENTRY
        running.wait(lambda status: status.index_bytes < max_bytes, TIMEOUT_SECONDS)
    assert read_dead_letter_reasons(stream) == []


def test_input_too_large_for_labels_topic_becomes_dead_letter(stream, worker, feedback_topic):
    stream.recreate_topic(stream.topics.labels, **{"max.message.bytes": "2000"})
    first, *others = strip_labels(records := generate_readings(20))
    stream.publish_records(stream.topics.input, [first | {"note": "x" * 3000}, *others])
    stream.publish_records(feedback_topic, make_feedback(records))
    run_until(worker(feedback=feedback_topic), learned=19, dead_letters=1)
    assert "too large for the labels topic" in read_dead_letter_reasons(stream)[0]


def test_join_supports_custom_read_function(stream, worker, feedback_topic):
    def read_message(message):
        return Record({"t": float(message.value)}, id=message.key.decode())

    produce_messages(stream, stream.topics.input, [{"key": b"a", "value": b"3"}])
    headers = [("id", b"a"), ("label", b"cold")]
    produce_messages(stream, feedback_topic, [{"value": b"", "headers": headers}])
    run_until(running := worker(feedback=feedback_topic, read=read_message), learned=1)
    assert running.model.class_counts == {"cold": 1}


def test_joined_record_in_shared_topic_is_not_scored_again(stream, worker, feedback_topic):
    stream.topics = dataclasses.replace(stream.topics, labels=stream.topics.input)
    stream.publish_records(stream.topics.input, strip_labels(generate_readings(5)))
    stream.publish_records(feedback_topic, make_feedback(generate_readings(5)))
    with worker(feedback=feedback_topic) as running:
        running.wait(
            lambda status: status.input_latency.count + status.learned == 15, TIMEOUT_SECONDS
        )
    assert (running.status.learned, running.status.scored) == (5, 5)


def test_feedback_with_user_selects_that_users_input(stream, worker, feedback_topic):
    users = "ann", "bob", "cy"
    stream.publish_records(
        stream.topics.input, [make_mail(1, False) | {"user": user} for user in users]
    )
    with worker(train_spam_filter(), feedback=feedback_topic) as running:
        wait_for_status(running, scored=3)
        stream.publish_records(feedback_topic, [{"id": "m1", "label": "spam", "user": "Ann"}])
        wait_for_status(running, learned=1)
    text = make_mail(1, False)["text"]
    ann, bob = (running.model.predict_proba_one(text, user=user)[True] for user in users[:2])
    assert json.loads(stream.read_messages(stream.topics.labels)[0].value)["user"] == "ann"
    assert ann > 2 * bob


def test_pseudo_labels_follow_budget_and_feedback_overrides_them(stream, worker, feedback_topic):
    stream.publish_records(
        stream.topics.input, [make_mail(index, index % 2) for index in range(1000)]
    )
    with worker(train_spam_filter(), feedback=feedback_topic, confirm_after=0) as running:
        wait_for_status(running, scored=1000)
        stream.publish_records(feedback_topic, [{"id": "m0", "label": "spam"}])
        wait_for_status(running, confirmations=1)
        running.wait(lambda _: running.model.confirmations_wanted == 0, TIMEOUT_SECONDS)
        assert 10 <= running.status.confirmations <= 40
        assert b"m999" in b"".join(m.value for m in stream.read_messages(stream.topics.labels))
        ham_count = running.model.class_counts[False]
        stream.publish_records(feedback_topic, [{"id": "m999", "label": "ham"}])
        wait_for_status(running, learned=2)
        assert running.model.class_counts[False] > ham_count
    assert len(stream.read_messages(stream.topics.labels)) <= 82
    assert running.status.feedback == {("ham", "spam"): 1, ("spam", "ham"): 1}


def test_recent_predictions_are_not_pseudo_labeled(stream, worker, feedback_topic):
    stream.publish_records(
        stream.topics.input, [make_mail(index, index % 2) for index in range(50)]
    )
    with worker(train_spam_filter(), feedback=feedback_topic) as running:
        for count in (1, 2):
            stream.publish_records(feedback_topic, [{"id": f"m{2 * count}", "label": "spam"}])
            wait_for_status(running, learned=count)
    assert running.model.confirmations_wanted > 0
    assert len(stream.read_messages(stream.topics.labels)) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confirm_after": "1h"}, r"requires a feedback topic \(--feedback\)"),
        ({"feedback": "f", "confirm_after": "soon"}, "such as 90s"),
        ({"feedback": "f", "confirm_after": "1h"}, "requires a spam filter"),
    ],
)
def test_invalid_feedback_options_are_rejected(worker, options, message):
    with pytest.raises(ValueError, match=message):
        worker(**options).run()


def test_explain_adds_explanation_to_prediction(stream, worker):
    stream.publish_records(stream.topics.labels, generate_readings(20))
    stream.publish_records(stream.topics.input, [{"t": 10}])
    run_until(worker(explain=True), scored=1)
    explanation = stream.read_values(stream.topics.output)[0]["explanation"]
    assert (explanation["label"], next(iter(explanation["contributions"]))) == ("hot", "t")
