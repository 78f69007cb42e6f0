"""Tests that require a real cluster. They run with `make test-kafka`."""

import pytest


@pytest.fixture(autouse=True)
def cluster(apache_kafka, stream):
    """The cluster. Stopped brokers are restarted after the test."""
    yield apache_kafka
    apache_kafka.restore_brokers()
