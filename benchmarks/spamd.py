"""The spamd daemon: its throughput against rspamd's Bayes classifier, and its latency under load.

It requires Linux. The comparison also requires Debian's packages rspamd and redis-server.
"""

import contextlib
import itertools
import os
import random
import selectors
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from benchmarks.harness import learn_each, load_mail_stream, print_table
from streamgen import SpamFilter
from streamgen.mail import unwrap_message
from tests.support.processes import STREAMGEN_COMMAND
from tests.support.spamd import Spamd, build_request, build_tell_request
from tests.support.waiting import TIMEOUT_SECONDS, find_free_port, wait_until

#: Pairs of (raw message, is_spam).
type LabeledMail = Sequence[tuple[bytes, bool]]
#: Work that runs while latency is measured. It takes the daemon, the test mail and a deadline.
type BackgroundLoad = Callable[[Spamd, LabeledMail, float], None]

CLIENT_COUNT = 50
ROUND_COUNT = 2
MIN_DURATION_SECONDS = 10
TELLS_PER_SECOND = 20
SCORING_COMMANDS = "CHECK", "PROCESS", "REPORT"

# No rules, modules or maps are loaded, and language detection is limited to one language.
_RSPAMD_CONFIG = """
options {{
  filters = ""; tempdir = "{directory}"; hs_cache_dir = "{directory}";
  pidfile = "{directory}/pid"; disable_monitoring = true; history_rows = 1;
  dns {{ nameserver = ["127.0.0.1:{dns_port}"]; }}
}}
lang_detection {{ languages_enable = ["en"]; }}
logging {{ type = "file"; filename = "{directory}/rspamd.log"; level = "error"; }}
actions {{ reject = 15; add_header = 0.001; }}
group "statistics" {{ symbols {{ BAYES_SPAM {{ weight = 5; }} BAYES_HAM {{ weight = -3; }} }} }}
classifier "bayes" {{
  tokenizer {{ name = "osb"; }}
  backend = "redis"; servers = "{directory}/redis"; new_schema = true;
  min_tokens = 11; cache {{ }}
  statfile {{ symbol = "BAYES_HAM"; spam = false; }}
  statfile {{ symbol = "BAYES_SPAM"; spam = true; }}
}}
worker "normal" {{ bind_socket = "127.0.0.1:{scanner_port}"; count = 1; }}
worker "controller" {{ bind_socket = "127.0.0.1:{controller_port}"; secure_ip = "127.0.0.1"; }}
"""


class TimedResponse(NamedTuple):
    latency_seconds: float
    data: bytes


class ServerProcess(NamedTuple):
    port: int
    #: The processes whose CPU time counts as the server's.
    pids: list[int]


def send_requests(
    port: int, requests: Iterable[bytes], client_count: int
) -> Iterator[TimedResponse]:
    """Send each request on a new connection, keeping `client_count` connections open."""
    requests = iter(requests)
    with selectors.DefaultSelector() as selector:
        while True:
            idle_count = client_count - len(selector.get_map())
            for request_bytes in itertools.islice(requests, idle_count):
                start_time = time.perf_counter()
                client = socket.socket()
                client.connect(("127.0.0.1", port))
                client.sendall(request_bytes)
                selector.register(client, selectors.EVENT_READ, (start_time, []))
            if not selector.get_map():
                return
            for key, _ in selector.select():
                client = cast(socket.socket, key.fileobj)
                start_time, chunks = key.data
                chunks.append(client.recv(2**18))
                if not chunks[-1]:
                    selector.unregister(client)
                    client.close()
                    yield TimedResponse(time.perf_counter() - start_time, b"".join(chunks))


def time_requests(port: int, requests: Iterable[bytes], client_count: int) -> list[float]:
    """Return the latency of each request in seconds. Raise `RuntimeError` if one is rejected."""
    latencies = []
    for latency_seconds, data in send_requests(port, requests, client_count):
        if data.split(maxsplit=2)[1:2] not in ([b"0"], [b"200"]):
            raise RuntimeError(f"expected spamd code 0 or HTTP status 200; got {data[:100]!r}")
        latencies.append(latency_seconds)
    return latencies


def read_cpu_seconds(pid: int) -> float:
    """Return the user and system CPU time of the running process `pid` and its descendants."""
    stat_fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    child_pids = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    seconds = (int(stat_fields[11]) + int(stat_fields[12])) / os.sysconf("SC_CLK_TCK")
    return seconds + sum(read_cpu_seconds(int(child_pid)) for child_pid in child_pids)


def build_http_post(path: str, message: bytes) -> bytes:
    return f"POST {path} HTTP/1.0\r\nContent-Length: {len(message)}\r\n\r\n".encode() + message


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@contextlib.contextmanager
def run_rspamd(
    directory: Path, training_mail: LabeledMail, test_mail: LabeledMail
) -> Iterator[ServerProcess]:
    """Start rspamd and Redis in `directory`, and train the classifier on `training_mail`."""
    scanner_port, controller_port, dns_port = (find_free_port() for _ in range(3))
    config_path, redis_socket = directory / "rspamd.conf", directory / "redis"
    config_path.write_text(
        _RSPAMD_CONFIG.format(
            directory=directory,
            scanner_port=scanner_port,
            controller_port=controller_port,
            dns_port=dns_port,
        )
    )
    with contextlib.ExitStack() as stack:

        def start_process(*command: object) -> int:
            process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process.pid

        # rspamd's DNS queries go to this socket, which never replies.
        stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", dns_port))
        redis_options = "--port", 0, "--unixsocket", redis_socket, "--dir", directory, "--save", ""
        redis_pid = start_process("redis-server", *redis_options)
        wait_until(redis_socket.exists, "Redis")
        rspamd_options = "--no-fork", "--insecure", "-c", config_path, f"--var=DBDIR={directory}"
        rspamd_pid = start_process("rspamd", *rspamd_options)
        wait_until(lambda: is_listening(scanner_port) and is_listening(controller_port), "rspamd")

        requests = (
            build_http_post("/learnspam" if y else "/learnham", x) for x, y in training_mail
        )
        responses = send_requests(controller_port, requests, client_count=1)
        learned_count = sum(b"success" in response.data for response in responses)
        requests = (build_http_post("/checkv2", x) for x, _ in test_mail)
        responses = send_requests(scanner_port, requests, client_count=1)
        classified_count = sum(b"BAYES_" in response.data for response in responses)
        print(f"rspamd learned {learned_count:,} of {len(training_mail):,} training messages,")
        print(f"and classified {classified_count:,} of {len(test_mail):,} test messages.")
        yield ServerProcess(scanner_port, [redis_pid, rspamd_pid])


def measure_throughput(
    model_path: Path, training_mail: LabeledMail, test_mail: LabeledMail
) -> list[Sequence[object]]:
    """Return a row per server and command: its best messages per CPU-second, by client count."""
    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(Spamd(model_path))
        server = ServerProcess(daemon.address[1], [daemon.process.pid])
        cases = {
            f"streamgen, {command}": (server, [build_request(command, x) for x, _ in test_mail])
            for command in SCORING_COMMANDS
        }
        if shutil.which("rspamd") and shutil.which("redis-server"):
            server = stack.enter_context(run_rspamd(model_path.parent, training_mail, test_mail))
            cases["rspamd, CHECK"] = server, [build_request("CHECK", x) for x, _ in test_mail]
            cases["rspamd, HTTP"] = server, [build_http_post("/checkv2", x) for x, _ in test_mail]
        client_counts = 1, CLIENT_COUNT
        best_rates = {name: dict.fromkeys(client_counts, 0.0) for name in cases}
        for _, client_count, name in itertools.product(range(ROUND_COUNT), client_counts, cases):
            server, requests = cases[name]
            start_seconds = sum(map(read_cpu_seconds, server.pids))
            time_requests(server.port, requests, client_count)
            rate = len(requests) / (sum(map(read_cpu_seconds, server.pids)) - start_seconds)
            best_rates[name][client_count] = max(best_rates[name][client_count], rate)
    return [
        (name, *(f"{rate:,.0f}" for rate in rates.values())) for name, rates in best_rates.items()
    ]


def build_full_model(training_mail: LabeledMail) -> SpamFilter:
    """Return a filter with a full undo log and 90% of `max_tokens`, filled with random tokens."""
    model, rng = SpamFilter(), random.Random(0)
    for index in itertools.count():
        if index >= model.max_history and model.token_count > 0.9 * model.max_tokens:
            break
        model.learn_one(rng.randbytes(16).hex(" ", 4), rng.random() < 0.5, id=index)
    learn_each(model, training_mail)
    return model


def send_tell_requests(daemon: Spamd, test_mail: LabeledMail, deadline: float) -> None:
    """Label `test_mail` until `deadline`. Each pass has its own user, so no label is a repeat."""
    for index, (x, y) in enumerate(itertools.cycle(test_mail)):
        if time.monotonic() > deadline:
            return
        user = f"u{index // len(test_mail)}"
        time_requests(daemon.address[1], [build_tell_request(x, y, User=user)], client_count=1)
        time.sleep(1 / TELLS_PER_SECOND)


def run_train_commands(daemon: Spamd, _: LabeledMail, deadline: float) -> None:
    """Until `deadline`, train the daemon's model file on the mail directories beside it."""
    mail_options = "--spam", daemon.path.parent / "spam", "--ham", daemon.path.parent / "ham"
    for user in itertools.count():
        if time.monotonic() > deadline:
            return
        command = [*STREAMGEN_COMMAND, "train", daemon.path, *mail_options, "--user", str(user)]
        subprocess.run(command, check=True, capture_output=True, timeout=TIMEOUT_SECONDS)


def repeat_requests(
    requests: Sequence[bytes], deadline: float, background_load: Future[None]
) -> Iterator[bytes]:
    """Cycle through `requests` until `deadline` has passed and `background_load` has finished."""
    return itertools.takewhile(
        lambda _: time.monotonic() < deadline or not background_load.done(),
        itertools.cycle(requests),
    )


def measure_latency(
    model_path: Path, model: SpamFilter, test_mail: LabeledMail
) -> Iterator[Sequence[object]]:
    """Yield a row of latency percentiles for each command and background load."""
    cases: list[tuple[str, str, BackgroundLoad]] = [
        *((command, "", lambda *_: None) for command in SCORING_COMMANDS),
        ("PROCESS", "TELLs and saves", send_tell_requests),
        ("PROCESS", "`train`", run_train_commands),
    ]
    for command, load_name, run_load in cases:
        model.save(model_path)
        requests = [build_request(command, x) for x, _ in test_mail]
        with (
            Spamd(model_path, "--allow-tell", "--save-every", "1") as daemon,
            ThreadPoolExecutor(1) as executor,
        ):
            deadline = time.monotonic() + MIN_DURATION_SECONDS
            background_load = executor.submit(run_load, daemon, test_mail, deadline)
            request_stream = repeat_requests(requests, deadline, background_load)
            latencies = time_requests(daemon.address[1], request_stream, CLIENT_COUNT)
            background_load.result()
            daemon.terminate()
        percentiles = np.percentile(latencies, [50, 99, 99.9, 100])
        cells = (f"{1000 * seconds:.0f} ms" for seconds in percentiles)
        yield f"{model.token_count:,}", command, load_name, f"{len(latencies):,}", *cells


def write_mail_directories(parent: Path, mail: LabeledMail) -> None:
    for index, (x, y) in enumerate(mail):
        directory = parent / ("spam" if y else "ham")
        directory.mkdir(exist_ok=True)
        (directory / f"{index}.eml").write_bytes(x)


def main() -> None:
    stream = [
        (unwrap_message(x), y) for x, y in load_mail_stream("spamassassin") if isinstance(x, bytes)
    ]
    training_mail, test_mail = stream[::2], stream[1::2]
    trained_model = SpamFilter()
    learn_each(trained_model, training_mail)
    with tempfile.TemporaryDirectory() as directory:
        write_mail_directories(Path(directory), test_mail)
        model_path = Path(directory, "spam.model")
        trained_model.save(model_path)
        print_table(
            ["Messages a CPU-second", "One client", f"{CLIENT_COUNT} clients"],
            measure_throughput(model_path, training_mail, test_mail),
        )
        models = trained_model, build_full_model(training_mail)
        print_table(
            ["Tokens", "Command", "Meanwhile", "Requests", "Median", "99%", "99.9%", "Longest"],
            (row for model in models for row in measure_latency(model_path, model, test_mail)),
        )


if __name__ == "__main__":
    main()
