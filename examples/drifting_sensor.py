"""Compare models on a generated sensor with gradual drift, one outlier, and then abrupt drift."""

import random
from collections import Counter

import streamgen

PHASES = ("steady", "drifting", "after outlier", "recalibrated")
STEPS_PER_PHASE = 1000
OUTLIER_STEP = 2 * STEPS_PER_PHASE

models = {
    "GDA": streamgen.GDA(),
    "GDA, half-life 50": streamgen.GDA(half_life=50),
    "GDA, window of 100": streamgen.Window(streamgen.GDA(), 100),
    "AdaptiveGDA": streamgen.AdaptiveGDA(),
}
rng = random.Random(0)
correct_counts = Counter()
for step in range(len(PHASES) * STEPS_PER_PHASE):
    phase = PHASES[step // STEPS_PER_PHASE]
    is_faulty = rng.random() < 0.5
    drifted_steps = min(max(step - STEPS_PER_PHASE, 0), STEPS_PER_PHASE)
    drift = -5 if phase == "recalibrated" else drifted_steps / 100
    x = {"heat": rng.gauss(60 + 3 * is_faulty + drift, 1), "vibration": rng.gauss(2 + is_faulty, 1)}
    if step == OUTLIER_STEP:
        x = dict.fromkeys(x, 1e12)
    for name, model in models.items():
        correct_counts[name, phase] += model.predict_one(x) == is_faulty
        model.learn_one(x, is_faulty)

print(f"{'accuracy':20}", *(f"{phase:>13}" for phase in PHASES))
for name in models:
    accuracies = (correct_counts[name, phase] / STEPS_PER_PHASE for phase in PHASES)
    print(f"{name:20}", *(f"{accuracy:13.1%}" for accuracy in accuracies))
