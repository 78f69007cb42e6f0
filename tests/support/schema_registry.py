"""A real schema registry on loopback: in-memory Apicurio, through its Confluent-compatible API."""

import contextlib
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tests.support.apache_kafka import DEPENDENCY_PLUGIN
from tests.support.processes import fetch_url
from tests.support.waiting import find_free_port, wait_until

# Apicurio 3 answers HTTP 400 when the decoder requests an Avro schema with `format=serialized`.
_ARTIFACT = "io.apicurio:apicurio-registry-app:2.6.13.Final:tar.gz:all"
_API_PATH = "/apis/ccompat/v7"


class RegistryServer(NamedTuple):
    url: str
    process: subprocess.Popen[bytes]


@contextlib.contextmanager
def run_schema_registry() -> Iterator[RegistryServer]:
    with tempfile.TemporaryDirectory("-registry") as directory:
        jar_path, port = _download_registry(Path(directory)), find_free_port()
        command = ["java", "-Xmx400m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        command += ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
        command += ["-jar", str(jar_path)]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: _is_responding(port), "the schema registry to start")
                yield RegistryServer(f"http://127.0.0.1:{port}{_API_PATH}", process)
            finally:
                process.kill()


def _download_registry(directory: Path) -> Path:
    """Unpack the registry into `directory`, and return the path of its executable jar."""
    command = ["mvn", "-q", "-B", f"{DEPENDENCY_PLUGIN}:copy"]
    command += [f"-Dartifact={_ARTIFACT}", f"-DoutputDirectory={directory}"]
    subprocess.run(command, cwd=directory, check=True)
    (archive_path,) = directory.glob("*.tar.gz")
    with tarfile.open(archive_path) as archive:
        archive.extractall(directory)
    (jar_path,) = directory.glob("*-runner.jar")
    return jar_path


def _is_responding(port: int) -> bool:
    with contextlib.suppress(OSError), fetch_url(port, f"{_API_PATH}/subjects"):
        return True
    return False
