import contextlib

import pytest
from kafka import errors

from streamgen.consumers.kafka.client import Admin
from tests.support.fake_broker import COMMITTED_OFFSET, LEADER_EPOCH, TOPIC


def test_admin_returns_typed_metadata_and_group_offsets(broker, clients):
    broker.partition_count = 2
    with clients.create_admin() as admin:
        metadata = admin.get_topic_metadata(TOPIC)
        (position,) = admin.get_group_offsets("group", TOPIC).values()
        assert admin.get_group_offsets("group", "other") == {}
    assert (metadata.name, metadata.id, metadata.partitions) == (TOPIC, None, [0, 1])
    assert metadata.leader_epochs == {0: LEADER_EPOCH, 1: LEADER_EPOCH}
    assert (position.offset, position.leader_epoch) == (COMMITTED_OFFSET, LEADER_EPOCH)


def test_admin_looks_up_moved_coordinator(broker, clients, is_patched, toggle_override):
    toggle_override(Admin, "_find_coordinator_ids")
    with clients.create_admin() as admin:
        assert admin._manager.run(admin._find_coordinator_id, "group") == 1
        broker.broker_ids = [2, 1]
        assert admin._manager.run(admin._find_coordinator_id, "group") == (2 if is_patched else 1)


def test_admin_looks_up_moved_controller(broker, clients, is_patched, toggle_override):
    toggle_override(Admin, "_send_request_to_controller")
    with clients.create_admin() as admin:
        admin.create_topics(["first"])
        broker.broker_ids = [2]
        admin._manager.run(admin._manager.cluster.request_update)
        with contextlib.nullcontext() if is_patched else pytest.raises(errors.NodeNotReadyError):
            admin.create_topics(["second"])
