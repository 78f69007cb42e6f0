"""An Apache Kafka cluster on loopback, with one KRaft controller and three brokers."""

import base64
import contextlib
import functools
import shutil
import socket
import subprocess
import tempfile
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from kafka import errors
from kafka.protocol.admin import ElectionType

from tests.support.certificates import CertificateAuthority
from tests.support.streams import create_admin
from tests.support.waiting import TIMEOUT_SECONDS, find_free_port, wait_until

BROKER_IDS = (1, 2, 3)
#: The SCRAM user. Like users with a certificate or a token, it has no permission without an ACL.
USER = "worker"
PASSWORD = "hunter2"
DEPENDENCY_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0"

_CONTROLLER_ID = 0
_PROTOCOL_BY_LISTENER = {"PLAINTEXT": "PLAINTEXT", "TLS": "SSL", "MTLS": "SSL", "SASL": "SASL_SSL"}
_JAVA_OPTIONS = (
    "-Xms64m",
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
)
_MAX_LOG_EXCERPT_LENGTH = 3_000
_SECURITY_PACKAGE = "org.apache.kafka.common.security"
_NODE_SETTINGS: dict[str, object] = {
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": ",".join(
        [*map(":".join, _PROTOCOL_BY_LISTENER.items()), "CONTROLLER:PLAINTEXT"]
    ),
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    "ssl.keystore.type": "PEM",
    "ssl.truststore.type": "PEM",
    "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
    "listener.name.mtls.ssl.client.auth": "required",
    "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
    "listener.name.sasl.scram-sha-512.sasl.jaas.config": (
        f"{_SECURITY_PACKAGE}.scram.ScramLoginModule required;"
    ),
    "listener.name.sasl.oauthbearer.sasl.jaas.config": (
        f"{_SECURITY_PACKAGE}.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="broker";'
    ),
    # Small sizes and short intervals. All other settings, topic auto-creation too, are defaults.
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "group.initial.rebalance.delay.ms": 0,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 4 * 2**20,
    "log.index.size.max.bytes": 2**20,
    "log.segment.delete.delay.ms": 1000,
    "auto.leader.rebalance.enable": "false",
}


@functools.cache
def resolve_class_path() -> str:
    """Download the release that pom.xml pins with Maven, and return its class path."""
    for program in ("java", "mvn", "openssl"):
        if not shutil.which(program):
            raise FileNotFoundError(
                f"the Apache Kafka tests require Java 25, Maven and openssl; {program} is not found"
            )
    with tempfile.NamedTemporaryFile("r") as output_file:
        command = ["mvn", "-q", "-B", "-f", str(Path(__file__).with_name("pom.xml"))]
        command += [f"{DEPENDENCY_PLUGIN}:build-classpath", f"-Dmdep.outputFile={output_file.name}"]
        subprocess.run(command, check=True)
        return Path(output_file.name).read_text()


class ApacheKafka:
    """A context manager that runs the cluster. Clients of `address` have every permission."""

    def __init__(self) -> None:
        self._ports = {
            node_id: {listener: find_free_port() for listener in _PROTOCOL_BY_LISTENER}
            for node_id in BROKER_IDS
        }
        self._ports[_CONTROLLER_ID] = {"CONTROLLER": find_free_port()}
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self.address = self.get_bootstrap_servers("PLAINTEXT")

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory("-kafka")))
            stack.callback(lambda: self.kill_nodes(*self._processes))
            self.certificate_authority = CertificateAuthority(self._directory)
            self._certificate_path = self.certificate_authority.issue_certificate("broker")
            self._format_storage()
            self.start_nodes(*self._ports)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def get_bootstrap_servers(self, listener: str, broker_ids: Iterable[int] = BROKER_IDS) -> str:
        """Return the brokers' addresses for the listener PLAINTEXT, TLS, MTLS or SASL."""
        return ",".join(f"127.0.0.1:{self._ports[node_id][listener]}" for node_id in broker_ids)

    def start_nodes(self, *node_ids: int, **settings: object) -> None:
        """Start nodes with additional `settings`, and wait until they serve clients."""
        for node_id in node_ids:
            config_path = self._write_config(node_id, settings)
            self._processes[node_id] = self._start_java(node_id, "kafka.Kafka", config_path)
        for node_id in node_ids:
            wait_until(functools.partial(self._is_listening, node_id), f"node {node_id} to listen")
        broker_ids = set(node_ids) - {_CONTROLLER_ID}
        wait_until(lambda: self._get_live_broker_ids() >= broker_ids, "the brokers to register")

    def stop_nodes(self, *node_ids: int) -> None:
        """Shut nodes down cleanly: each first transfers the leadership of its partitions."""
        for node_id in node_ids:
            self._processes[node_id].terminate()
            self._processes.pop(node_id).wait(TIMEOUT_SECONDS)

    def kill_nodes(self, *node_ids: int) -> None:
        for node_id in node_ids:
            self._processes[node_id].kill()
            self._processes.pop(node_id).wait()

    def send_signal(self, node_id: int, signal_number: int) -> None:
        self._processes[node_id].send_signal(signal_number)

    def restore_brokers(self) -> None:
        """Start the brokers that are down, and wait until every replica is in sync."""
        self.start_nodes(*set(BROKER_IDS) - self._processes.keys())
        wait_until(self._are_replicas_in_sync, "the replicas to be in sync")

    def elect_preferred_leaders(self) -> None:
        with create_admin(self.address) as admin:
            admin.elect_leaders(ElectionType.PREFERRED, raise_errors=False)

    def describe_partitions(self, *topics: str) -> list[dict[str, Any]]:
        """Return the metadata of each partition of `topics`, or of all topics."""
        descriptions = []

        def fetch_descriptions() -> bool:
            with contextlib.suppress(errors.RetriableError), create_admin(self.address) as admin:
                descriptions.extend(admin.describe_topics(list(topics) or None))
                return True
            return False

        wait_until(fetch_descriptions, "topic metadata")
        return [partition for topic in descriptions for partition in topic["partitions"]]

    def get_leader_id(self, topic: str) -> int:
        """Return the leader of the first partition of `topic`."""
        return int(self.describe_partitions(topic)[0]["leader_id"])

    def _are_replicas_in_sync(self) -> bool:
        return all(
            len(partition["isr_nodes"]) == len(partition["replica_nodes"])
            for partition in self.describe_partitions()
        )

    def _get_live_broker_ids(self) -> set[int]:
        with contextlib.suppress(errors.RetriableError), create_admin(self.address) as admin:
            return {broker["broker_id"] for broker in admin.describe_cluster()["brokers"]}
        return set()

    def _is_listening(self, node_id: int) -> bool:
        if self._processes[node_id].poll() is not None:
            raise OSError(f"node {node_id} has exited:\n{self._read_log_tail(node_id)}")
        port, *_ = self._ports[node_id].values()
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", port)) == 0

    def _format_storage(self) -> None:
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        arguments = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}"]
        arguments += [f"--add-scram=SCRAM-SHA-512=[name={USER},password={PASSWORD}]", "-c"]
        processes = {
            node_id: self._start_java(node_id, *arguments, self._write_config(node_id, {}))
            for node_id in self._ports
        }
        for node_id, process in processes.items():
            if process.wait():
                raise OSError(f"cannot format node {node_id}:\n{self._read_log_tail(node_id)}")

    def _write_config(self, node_id: int, overrides: Mapping[str, object]) -> str:
        (controller_port,) = self._ports[_CONTROLLER_ID].values()
        listeners = (f"{name}://127.0.0.1:{port}" for name, port in self._ports[node_id].items())
        settings = {
            **_NODE_SETTINGS,
            "node.id": node_id,
            "process.roles": "controller" if node_id == _CONTROLLER_ID else "broker",
            "controller.quorum.voters": f"{_CONTROLLER_ID}@127.0.0.1:{controller_port}",
            "listeners": ",".join(listeners),
            "log.dirs": self._directory / f"{node_id}.data",
            "ssl.keystore.location": self._certificate_path,
            "ssl.truststore.location": self.certificate_authority.certificate_path,
            **overrides,
        }
        path = self._directory / f"{node_id}.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        return str(path)

    def _start_java(self, node_id: int, *arguments: str) -> subprocess.Popen[bytes]:
        with open(self._get_log_path(node_id), "ab") as log_file:
            return subprocess.Popen(
                ["java", *_JAVA_OPTIONS, "-cp", resolve_class_path(), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
            )

    def _get_log_path(self, node_id: int) -> Path:
        return self._directory / f"{node_id}.log"

    def _read_log_tail(self, node_id: int) -> str:
        return self._get_log_path(node_id).read_text()[-_MAX_LOG_EXCERPT_LENGTH:]
