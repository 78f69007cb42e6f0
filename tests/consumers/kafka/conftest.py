import os

import pytest

import streamgen
from streamgen.consumers.kafka import LocalBroker, Worker
from tests.support.apache_kafka import ApacheKafka
from tests.support.streams import TopicSet


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects tests
def pytest_collection_modifyitems(items):
    """Mark every test that uses the shared broker as slow."""
    for item in items:
        if "address" in item.fixturenames and "clear_kafka_environment" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def clear_kafka_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("STREAMGEN_KAFKA_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def apache_kafka(request):
    if not request.config.getoption("--apache-kafka"):
        pytest.skip("requires Apache Kafka: make test-kafka")
    with ApacheKafka() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def address(request):
    """The bootstrap servers of Apache Kafka, of STREAMGEN_TEST_BROKER, or of a local broker."""
    if request.config.getoption("--apache-kafka"):
        yield request.getfixturevalue("apache_kafka").address
    elif "STREAMGEN_TEST_BROKER" in os.environ:
        yield os.environ["STREAMGEN_TEST_BROKER"]
    else:
        with LocalBroker() as broker:
            yield broker.address


@pytest.fixture
def stream(address):
    """New topics. All topics whose names start with the group's are deleted after the test."""
    topic_set = TopicSet(address)
    yield topic_set
    with topic_set.create_admin() as admin:
        topics = [topic for topic in admin.list_topics() if topic.startswith(topic_set.group)]
        admin.delete_topics(topics, raise_errors=False)


@pytest.fixture
def path(tmp_path):
    """The path of the worker's model file."""
    return tmp_path / "worker.model"


@pytest.fixture
def worker(stream, path):
    """A factory for workers on `stream` and `path`. The default model is GDA."""

    def create_worker(model=None, path=path, stream=stream, **options):
        defaults = {
            "bootstrap_servers": stream.address,
            "topics": stream.topics,
            "group": stream.group,
        }
        return Worker(path, streamgen.GDA() if model is None else model, **defaults | options)

    return create_worker
