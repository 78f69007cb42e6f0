"""An HTTP server for a service's Prometheus metrics, liveness probe and readiness probe."""

import contextlib
import math
import socket
import threading
import time
from collections.abc import Iterator
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, Metric, MetricsHandler, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ..io.serialization import encode_json
from .logs import log
from .status import NOVELTY_THRESHOLD, ROLLING_WINDOW_SIZE, Status

_CLIENT_TIMEOUT_SECONDS = 10  # an idle client must not hold its thread


class _StatusCollector(Collector):
    """Reads the status on each scrape, so that counting a record costs only an addition."""

    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        yield from _iter_counters(self._status)
        yield from _iter_labeled_counters(self._status)
        yield from _iter_gauges(self._status)
        yield from _iter_histograms(self._status)


def _iter_counters(status: Status) -> Iterator[Metric]:
    for name, description, count in [
        ("verdicts", "Predictions delivered", status.scored),
        ("labels", "Labels learned", status.learned),
        ("dead_letters", "Dead letters delivered", status.dead_letters),
        ("confirmations", "Predictions learned as pseudo-labels", status.confirmations),
        ("novel", f"Predictions with a novelty above {NOVELTY_THRESHOLD}", status.novel),
        ("refused", "spamd requests answered with an error", status.refused),
        ("failed_saves", "Failed writes of the model file", status.failed_saves),
    ]:
        yield CounterMetricFamily(f"streamgen_{name}", description, count)


def _iter_labeled_counters(status: Status) -> Iterator[Metric]:
    """The counters are copied, because the service's thread may add a key."""
    predictions = CounterMetricFamily(
        "streamgen_predictions", "Predictions by predicted label", labels=["prediction"]
    )
    counts = {_format_label(label): count for label, count in status.predictions.copy().items()}
    for label, count in counts.items():
        predictions.add_metric([label], count)
    yield predictions

    feedback = CounterMetricFamily(
        "streamgen_feedback", "Feedback joined to its input", labels=["verdict", "label"]
    )
    for series, count in status.feedback.copy().items():
        feedback.add_metric(series, count)
    yield feedback


def _iter_gauges(status: Status) -> Iterator[Metric]:
    save_age = time.time() - status.saved_at if status.saved_at else math.nan
    window = f"over the last {ROLLING_WINDOW_SIZE}"
    for name, description, value in [
        ("ready", "1 while the service is scoring and has no active error", status.ready),
        ("input_lag", "Offsets left in this worker's input partitions", status.input_lag),
        ("label_lag", "Offsets left in the labels topic", status.label_lag),
        ("model_bytes", "Size of the model file", status.model_bytes),
        ("last_save_age_seconds", "Time since the model file was written", save_age),
        ("feedback_lag", "Uncommitted offsets in the feedback topic", status.feedback_lag),
        ("feedback_waiting", "Feedback that awaits its prediction", status.feedback_waiting),
        ("index_bytes", "Size of the prediction index", status.index_bytes),
        ("novel_share", f"Fraction of novel inputs {window} inputs", status.novel_share),
        ("accuracy_on_labels", f"Prequential accuracy {window} labels", status.accuracy),
        ("log_loss_on_labels", f"Prequential log loss {window} labels", status.log_loss),
    ]:
        yield GaugeMetricFamily(f"streamgen_{name}", description, value)


def _iter_histograms(status: Status) -> Iterator[Metric]:
    for name, description, histogram in [
        ("input_latency_seconds", "Time from an input to its prediction", status.input_latency),
        ("label_latency_seconds", "Time from a label until it is learned", status.label_latency),
        ("feedback_delay_seconds", "Time from a prediction to its feedback", status.feedback_delay),
        ("score", "Probability of spam, or else of the most probable class", status.scores),
    ]:
        buckets = list(zip(map(floatToGoString, histogram.buckets), histogram.counts, strict=True))
        yield HistogramMetricFamily(f"streamgen_{name}", description, buckets, histogram.total)


def _format_label(label: object) -> str:
    return label if isinstance(label, str) else encode_json(label).decode()


@contextlib.contextmanager
def serve_metrics(status: Status, host: str, port: int) -> Iterator[int]:
    """Serve /metrics, /healthz and /readyz during the `with` block. Yield the bound port."""

    class Handler(MetricsHandler):
        registry = CollectorRegistry()
        timeout = _CLIENT_TIMEOUT_SECONDS

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    super().do_GET()
                case "/healthz":
                    self._send_probe_result(status.is_alive, "stuck")
                case "/readyz":
                    reason = "\n".join(status.troubles.values())
                    reason = reason or "catching up on labels, or joining the group"
                    self._send_probe_result(status.ready, reason)
                case _:
                    self.send_error(HTTPStatus.NOT_FOUND)

        def _send_probe_result(self, is_ok: bool, failure_reason: str) -> None:
            self.send_response(HTTPStatus.OK if is_ok else HTTPStatus.SERVICE_UNAVAILABLE)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{'ok' if is_ok else failure_reason}\n".encode())

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    Handler.registry.register(_StatusCollector(status))
    ProcessCollector(registry=Handler.registry)
    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise OSError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, name="streamgen-metrics", daemon=True).start()
        log.info("serving metrics at http://%s:%d/metrics", host, server.server_port)
        try:
            yield server.server_port
        finally:
            server.shutdown()
