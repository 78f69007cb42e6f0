"""The HTTP server for metrics and probes."""

import urllib.error

import pytest

from streamgen.consumers.runtime.metrics import serve_metrics
from streamgen.consumers.runtime.status import Status
from tests.support.processes import fetch_url
from tests.support.waiting import TIMEOUT_SECONDS


def fetch_response(port, path):
    """Return the status code and the body."""
    try:
        response = fetch_url(port, path)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


def test_service_with_active_error_is_alive_but_not_ready():
    status = Status()
    with serve_metrics(status, "127.0.0.1", 0) as port:
        assert fetch_response(port, "/readyz")[0] == 503
        status.scoring = True
        assert fetch_response(port, "/readyz") == (200, "ok\n")
        status.set_error("delivery", "the broker is unavailable")
        assert fetch_response(port, "/readyz") == (503, "the broker is unavailable\n")
        assert fetch_response(port, "/healthz")[0] == 200
        status.last_heartbeat -= 10 * TIMEOUT_SECONDS
        assert fetch_response(port, "/healthz")[0] == 503
        assert fetch_response(port, "/other")[0] == 404


def test_port_in_use_error_names_address():
    with (
        serve_metrics(Status(), "127.0.0.1", 0) as port,
        pytest.raises(OSError, match=f"cannot serve metrics on 127.0.0.1:{port}"),
        serve_metrics(Status(), "127.0.0.1", port),
    ):
        pass
