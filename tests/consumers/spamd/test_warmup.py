"""After warm-up, no request waits for a kernel to be loaded or compiled."""

import subprocess
import sys

import pytest

from tests.support.waiting import TIMEOUT_SECONDS

# This runs in a new process, in which no other test has loaded a kernel. `mock.patch.object` fails
# if the compiler has no such function, so a rename cannot disable the check.
_PROGRAM = """
import sys
from unittest import mock
from streamgen import SpamFilter
from streamgen.consumers.spamd import response, warmup
from streamgen.jit import compiler
from streamgen.persistence import model_file
from tests.support.sample_messages import generate_messages

warmup.warm_up()
mock.patch.object(
    compiler, "_load_entry_point", lambda kernel, _: sys.exit(f"not loaded: {kernel}")
).start()
model = SpamFilter(max_tokens=3000)
korean_message = b"Content-Type: text/plain; charset=euc-kr\\n\\n" + b"\\xb0\\xa1" * 5000
for x, y in generate_messages(300):
    model.learn_one(x, y)
for x, y in [*generate_messages(5, seed=1), (korean_message, True)]:
    for label in (not y, y):
        model.learn_one(x, label, user="ann")
    response.build_report(model, x, "ann", response.score_message(model, x, "ann"))
model_file.serialize_model(model)
"""


@pytest.mark.slow
def test_warm_up_loads_every_kernel_that_requests_use(pytestconfig):
    command = [sys.executable, "-c", _PROGRAM]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True, timeout=TIMEOUT_SECONDS)
