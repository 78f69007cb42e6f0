"""Fixtures that test each override of kafka-python twice: with it, and without it.

The run without it asserts kafka-python's fault. If that run fails after an upgrade, the fault is
fixed, and the override can be deleted.
"""

import pytest

from streamgen.consumers.kafka.client import ClientFactory
from tests.support.fake_broker import FakeBroker


@pytest.fixture(params=[True, False], ids=["patched", "unpatched"])
def is_patched(request):
    return request.param


@pytest.fixture
def toggle_override(is_patched, monkeypatch):
    """In the unpatched run, deletes a method so that it is inherited, or replaces it."""

    def remove_override(owner, name, replacement=None):
        if is_patched:
            return
        if replacement is None:
            monkeypatch.delattr(owner, name)
        else:
            monkeypatch.setattr(owner, name, replacement)

    return remove_override


@pytest.fixture
def broker():
    with FakeBroker() as fake_broker:
        yield fake_broker


@pytest.fixture
def clients(broker):
    return ClientFactory(broker.address, None)
