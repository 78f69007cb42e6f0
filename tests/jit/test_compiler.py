"""Compiled kernels match their Python source, and manage memory correctly."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_predictions_match_with_jit_disabled():
    script = (
        "from streamgen import GDA, AdaptiveGDA, BernoulliNB, CategoricalNB, MultinomialNB\n"
        "for model in GDA(), AdaptiveGDA(), BernoulliNB(), CategoricalNB(), MultinomialNB():\n"
        "    for t in range(8):\n"
        "        model.learn_one({'a': t % 2 + t / 9, 'b': t % 3}, t % 2)\n"
        "    print(*model.predict_proba_one({'a': 0.8}).values())"
    )
    compiled, interpreted = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"NUMBA_DISABLE_JIT": disable_jit}
        ).split()
        for disable_jit in "01"
    )
    assert list(map(float, interpreted)) == pytest.approx(list(map(float, compiled)), abs=1e-4)


@pytest.mark.slow
def test_kernels_free_every_allocation():
    script = (
        "from numba.core.runtime import rtsys\n"
        "from streamgen import GDA, AdaptiveGDA, BernoulliNB, SpamFilter\n"
        "from tests.samples import generate_samples\n"
        "for model in GDA(), GDA('per_class'), AdaptiveGDA(), BernoulliNB(), SpamFilter():\n"
        "    for n, (x, y, _) in enumerate(generate_samples(model, 60)):\n"
        "        x = dict(list(x.items())[n > 30 :]) if isinstance(x, dict) else x\n"
        "        model.learn_one(x, y), model.explain_one(x)\n"
        "del model\n"
        "import gc; gc.collect()\n"
        "print(*rtsys.get_allocation_stats()[:2])"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script],
        env=os.environ | {"NUMBA_NRT_STATS": "1", "NUMBA_DISABLE_JIT": "0"},
        cwd=Path(__file__).parents[2],
    )
    allocation_count, free_count = map(int, output.split())
    assert allocation_count == free_count > 1000
