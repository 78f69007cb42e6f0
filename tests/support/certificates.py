"""A certificate authority for one test run. It requires the `openssl` program."""

import subprocess
from pathlib import Path

_REQUEST_COMMAND = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"


class CertificateAuthority:
    """Writes PEM files to `directory`. Each holds a private key and its certificate."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.certificate_path = self._create_certificate(
            "authority", "-addext", "keyUsage=keyCertSign,cRLSign"
        )

    def issue_certificate(self, common_name: str) -> str:
        """Return the path of a new certificate for `common_name`, valid for 127.0.0.1."""
        options = ["-CA", self.certificate_path, "-CAkey", self.certificate_path]
        options += ["-addext", "subjectAltName=IP:127.0.0.1"]
        options += ["-addext", "basicConstraints=CA:FALSE"]
        return self._create_certificate(common_name, *options)

    def _create_certificate(self, common_name: str, *options: str) -> str:
        path = str(self._directory / f"{common_name}.pem")
        command = [*_REQUEST_COMMAND.split(), "-subj", f"/CN={common_name}"]
        command += ["-keyout", path, "-out", path, *options]
        subprocess.run(command, check=True, capture_output=True)
        return path
