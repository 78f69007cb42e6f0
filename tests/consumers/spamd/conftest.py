import pytest

from tests.support.sample_messages import train_filter
from tests.support.spamd import Spamd


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """A trained daemon that allows TELL, and listens on a TCP port and on `daemon.socket_path`."""
    directory = tmp_path_factory.mktemp("d")  # short, since a Unix socket's path length is limited
    model_path, socket_path = directory / "spam.model", directory / "s"
    train_filter().save(model_path)
    with Spamd(model_path, "--allow-tell", "--listen", str(socket_path)) as process:
        process.socket_path = socket_path
        yield process
