import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--apache-kafka",
        action="store_true",
        help="start an Apache Kafka cluster for the worker's tests; needs Java 25 and Maven",
    )


@pytest.fixture(scope="session")
def corpora():
    """The directory of real streams, which contains mail/, sensor/ and mixed/."""
    if "STREAMGEN_DATA" not in os.environ:
        pytest.skip("set STREAMGEN_DATA to the directory of real streams")
    return Path(os.environ["STREAMGEN_DATA"])
