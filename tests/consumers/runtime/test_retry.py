import time

import pytest

from streamgen.consumers.runtime.health import HealthState
from streamgen.consumers.runtime.retry import Retrier, ShutdownRequested


@pytest.fixture(autouse=True)
def no_sleep(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)


def raise_connection_error():
    raise ConnectionError("no route")


def test_retry_call_reports_error_until_success():
    health, observed_errors = HealthState(scoring=True), []

    def succeed_on_third_call():
        observed_errors.append(health.troubles)
        return "result" if len(observed_errors) == 3 else raise_connection_error()

    assert Retrier(health, ConnectionError).retry_call("reading", succeed_on_third_call) == "result"
    assert observed_errors == [{}, *[{"reading": "waiting: reading failed (no route)"}] * 2]
    assert health.ready


def test_retry_call_raises_other_errors():
    with pytest.raises(ConnectionError):
        Retrier(HealthState(), TimeoutError).retry_call("reading", raise_connection_error)


def test_retry_call_ends_on_shutdown():
    retrier = Retrier(HealthState(), ConnectionError)
    retrier.request_shutdown()
    assert retrier.retry_call("reading", lambda: "result") == "result"
    with pytest.raises(ShutdownRequested):
        retrier.retry_call("reading", raise_connection_error)


def test_try_once_keeps_error_active_until_later_success():
    health = HealthState(scoring=True)
    retrier = Retrier(health, ConnectionError)
    retrier.try_once("committing", raise_connection_error)
    assert health.troubles == {"committing": "committing failed (no route)"}
    retrier.try_once("committing", lambda: None)
    assert health.ready
