"""The worker's guarantees during worker and broker faults on Apache Kafka, and its recovery time.

python -m benchmarks.chaos [guarantees] [recovery]
"""

import contextlib
import dataclasses
import random
import signal
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from kafka import errors

from benchmarks.harness import print_table
from benchmarks.kafka_harness import run_benchmarks
from streamgen.consumers.kafka.client import Admin, ClientFactory
from tests.support import chaos
from tests.support.apache_kafka import BROKER_IDS, ApacheKafka
from tests.support.processes import WorkerProcess
from tests.support.streams import TopicSet
from tests.support.waiting import wait_until

FAULTS = ("Shutdown", "SIGKILL", "Unresponsive host")
PROBE_INPUT_COUNT = 60


def benchmark_guarantees(cluster: ApacheKafka) -> None:
    """Run the chaos test and its negative control. Exit with an error if either is unexpected."""

    def run_test(record_count: int, kill_count: int, restore_offsets: bool) -> chaos.ChaosResult:
        with tempfile.TemporaryDirectory() as directory:
            return chaos.run_chaos_test(
                cluster,
                Path(directory),
                record_count=record_count,
                worker_count=3,
                kill_count=kill_count,
                restore_offsets=restore_offsets,
            )

    result = run_test(record_count=100_000, kill_count=12, restore_offsets=True)
    control = run_test(record_count=10_000, kill_count=2, restore_offsets=False)
    print(f"Three workers, one of them temporarily suspended; {', '.join(chaos.BROKER_FAULTS)}.")
    print_table(
        ["", "100,000 labels and inputs, 12 kills", "Control: offsets not restored"],
        (
            [name.replace("_", " "), count, getattr(control, name)]
            for name, count in dataclasses.asdict(result).items()
        ),
    )
    if result != chaos.ChaosResult(duplicate_predictions=result.duplicate_predictions):
        sys.exit("a guarantee was violated")
    if not control.replicas_differing_from_offline_model:
        sys.exit("the negative control found no violation, so the result is inconclusive")


def are_leaders_elected(admin: Admin, failed_broker_id: int | None) -> bool:
    with contextlib.suppress(errors.RetriableError):
        return all(
            partition["leader_id"] not in (failed_broker_id, -1)
            for topic in admin.describe_topics()
            for partition in topic["partitions"]
        )
    return False


def measure_recovery_seconds(
    cluster: ApacheKafka, stream: TopicSet, id_prefix: str, failed_broker_id: int | None = None
) -> float:
    """Return the time from the election of new leaders until new inputs are scored."""
    live_broker_ids = [broker_id for broker_id in BROKER_IDS if broker_id != failed_broker_id]
    stream.address = cluster.get_bootstrap_servers("PLAINTEXT", live_broker_ids)
    # With older metadata, a request to an unresponsive broker would delay the start time.
    with ClientFactory(stream.address, {"metadata_max_age_ms": 100}).create_admin() as admin:
        wait_until(lambda: are_leaders_elected(admin, failed_broker_id))
    start_time = time.monotonic()
    ids = {f"{id_prefix} {index}" for index in range(PROBE_INPUT_COUNT)}  # reach every partition
    inputs = [{"id": record_id, "a": 0, "b": 0, "label": "low"} for record_id in ids]
    stream.publish_records(stream.topics.input, inputs)
    wait_until(lambda: ids <= {body["id"] for body in stream.read_values(stream.topics.output)})
    seconds = time.monotonic() - start_time
    stream.address = cluster.address
    return seconds


@contextlib.contextmanager
def inject_fault(cluster: ApacheKafka, fault: str, broker_id: int) -> Iterator[None]:
    """Make a broker unavailable during the block."""
    if fault == "Unresponsive host":
        cluster.send_signal(broker_id, signal.SIGSTOP)
        yield
        cluster.send_signal(broker_id, signal.SIGCONT)
    else:
        (cluster.stop_nodes if fault == "Shutdown" else cluster.kill_nodes)(broker_id)
        yield
    cluster.restore_brokers()


def benchmark_recovery(cluster: ApacheKafka) -> None:
    """Fail each broker in turn, which covers every partition leader and the group coordinator."""
    stream = TopicSet(cluster.address, partitions=6)
    topics = stream.topics.labels, stream.topics.input
    records = chaos.generate_records(3_000, random.Random(1))
    durations: defaultdict[str, list[float]] = defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as directory,
        WorkerProcess(stream, Path(directory, "worker.model"), "--kind", "gda") as worker,
    ):
        for fault in FAULTS:
            for broker_id in BROKER_IDS:
                worker.wait_for_metrics(ready=1)
                name = f"{fault} {broker_id}"
                with chaos.publish_in_background(stream, records, *topics):
                    time.sleep(2)
                    with inject_fault(cluster, fault, broker_id):
                        seconds = measure_recovery_seconds(cluster, stream, name, broker_id)
                    durations[fault].append(seconds)
                    cluster.elect_preferred_leaders()
                    seconds = measure_recovery_seconds(cluster, stream, f"after {name}")
                    durations["Preferred-leader election"].append(seconds)
    print_table(
        ["Leader change", "Count", "Longest wait for predictions"],
        ([cause, len(values), f"{max(values):.1f} s"] for cause, values in durations.items()),
    )


if __name__ == "__main__":
    run_benchmarks(guarantees=benchmark_guarantees, recovery=benchmark_recovery)
