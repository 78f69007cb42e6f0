"""Run every benchmark, each in its own process: `python -m benchmarks [NAME...]`."""

import compileall
import os
import subprocess
import sys
from pathlib import Path

BENCHMARK_NAMES = (
    "exact",
    "spam",
    "spam_regimes",
    "obfuscation",
    "adaptive",
    "command_line",
    "operations",
    "scaling",
    "worker",
    "kafka_patches",
    "feedback",
    "chaos",
    "spamd",
)

# Start-up is timed, and pip compiles bytecode for every install except an editable one.
for package in ("streamgen", "consumers"):
    compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
# Times are CPU seconds, and idle BLAS threads would add to the peers'.
environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
for name in sys.argv[1:] or BENCHMARK_NAMES:
    print(f"\n## {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], env=environment, check=True)
