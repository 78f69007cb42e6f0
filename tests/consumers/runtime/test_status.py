import math
import time

import pytest

from streamgen.consumers.runtime.status import (
    LATENCY_BUCKETS_SECONDS,
    ROLLING_WINDOW_SIZE,
    Latency,
    Status,
)


def test_accuracy_and_log_loss_cover_rolling_window():
    status = Status()
    assert math.isnan(status.accuracy)
    for label in ["unknown"] * 50 + ["a", "a", "a", "b"] * (ROLLING_WINDOW_SIZE // 4):
        status.record_prequential_result(label == "a", {"a": 0.8, "b": 0.2}.get(label, 0.0))
    assert status.accuracy == 0.75
    assert status.log_loss == pytest.approx(-0.75 * math.log(0.8) - 0.25 * math.log(0.2))


def test_latency_buckets_are_cumulative(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000.0)
    latency = Latency()
    latency.observe_timestamps([999_800, 995_000, 2_000_000, -1])
    counts = dict(zip(LATENCY_BUCKETS_SECONDS, latency.counts, strict=True))
    assert [counts[bound] for bound in (0.01, 0.1, 0.25, 2.5, 10, math.inf)] == [1, 1, 2, 2, 3, 3]
    assert latency.total == pytest.approx(5.2)
