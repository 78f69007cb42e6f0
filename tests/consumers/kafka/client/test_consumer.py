"""The overrides in `consumer.py`."""

import contextlib
import threading

import pytest
from kafka import errors
from kafka.protocol.consumer import HeartbeatRequest, JoinGroupRequest

from streamgen.consumers.kafka.client import Consumer, OffsetAndMetadata, TopicPartition
from tests.support.fake_broker import COMMITTED_OFFSET, LEADER_EPOCH, TOPIC
from tests.support.waiting import wait_until

PARTITION = TopicPartition(TOPIC, 0)


@contextlib.contextmanager
def subscribe_consumer(clients):
    with clients.create_consumer(
        group_id="group", group_instance_id="instance", heartbeat_interval_ms=20
    ) as consumer:
        consumer.subscribe([TOPIC])
        consumer.partitions_for_topic(TOPIC)
        yield consumer


def join_group(consumer):
    wait_until(lambda: consumer.is_joined or consumer.advance_join())


def test_consumer_keeps_join_completed_between_polls(broker, clients, is_patched, toggle_override):
    toggle_override(Consumer, "_poll_once")
    response_allowed = threading.Semaphore(0)
    broker.handlers[JoinGroupRequest] = lambda request: (
        response_allowed.acquire() and broker.handle_join_group(request)
    )
    with subscribe_consumer(clients) as consumer:
        advance_join = consumer.advance_join if is_patched else consumer.poll
        wait_until(lambda: advance_join() or broker.get_requests(JoinGroupRequest))
        response_allowed.release()
        join_future = consumer._join_future if is_patched else consumer._coordinator._join_task
        wait_until(lambda: join_future.is_done)
        assert join_future.succeeded()
        advance_join()
        assert consumer.assignment() == ({PARTITION} if is_patched else set())
        response_allowed.release()


def test_poll_does_not_load_committed_offsets(clients, is_patched, toggle_override):
    toggle_override(Consumer, "_poll_once")
    with subscribe_consumer(clients) as consumer:
        join_group(consumer)
        if is_patched:
            consumer.poll(50)
            assert consumer.get_unpositioned_partitions() == {PARTITION}
        else:
            positions = wait_until(lambda: consumer.poll(100) or consumer.get_positions())
            assert positions == {PARTITION: (COMMITTED_OFFSET, "", -1)}  # the epoch is lost


def test_seek_with_epoch_keeps_leader_epoch(clients):
    with clients.create_consumer() as consumer:
        consumer.assign([PARTITION])
        consumer.seek_with_epoch(PARTITION, OffsetAndMetadata(3, "", LEADER_EPOCH))
        assert consumer.get_positions()[PARTITION].leader_epoch == LEADER_EPOCH
        with pytest.raises(ValueError, match="Offset must be int"):
            consumer.seek(PARTITION, OffsetAndMetadata(3, "", LEADER_EPOCH))
        consumer.seek(PARTITION, 3)
        assert consumer.get_positions()[PARTITION].leader_epoch == -1


def test_fenced_consumer_raises(broker, clients, is_patched, toggle_override):
    toggle_override(Consumer, "_detect_fencing", lambda *args: None)
    with subscribe_consumer(clients) as consumer:
        join_group(consumer)
        broker.error_codes[HeartbeatRequest] = errors.FencedInstanceIdError.errno
        wait_until(lambda: not consumer._coordinator._heartbeat_enabled)
        assert consumer.is_joined == consumer.can_commit == (not is_patched)
        if is_patched:
            with pytest.raises(errors.FencedInstanceIdError):
                consumer.advance_join()
