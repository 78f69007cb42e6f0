"""Plot GDA's decision regions as it learns a generated stream. Requires matplotlib."""

import matplotlib.pyplot as plt
import numpy as np

import streamgen

# The mean and covariance of (temperature, CO₂) in each class.
CLASS_DISTRIBUTIONS = {
    "empty": ([20.3, 470], [[0.5, 10], [10, 2500]]),
    "occupied": ([22.2, 820], [[0.6, 70], [70, 22000]]),
    "window open": ([17.6, 560], [[1.3, -30], [-30, 7000]]),
}
SAMPLE_COUNTS = (12, 60, 600)
LIMITS = (14, 25, 250, 1350)

rng = np.random.default_rng(3)
labels = list(CLASS_DISTRIBUTIONS)
model = streamgen.GDA("per_class")
samples = []
figure, panels = plt.subplots(
    1, 3, figsize=(11, 3.4), sharex=True, sharey=True, layout="constrained"
)
for axes, sample_count in zip(panels, SAMPLE_COUNTS, strict=True):
    while len(samples) < sample_count:
        label = labels[len(samples) % len(labels)]
        temperature, co2 = rng.multivariate_normal(*CLASS_DISTRIBUTIONS[label])
        x = {"temperature": temperature, "CO₂": co2}
        model.learn_one(x, label)
        samples.append((x, label))
    streamgen.plot.decision_regions(model, "temperature", "CO₂", samples, ax=axes, limits=LIMITS)
    axes.set_title(f"after {sample_count} readings")
    axes.get_legend().set_visible(sample_count == SAMPLE_COUNTS[0])
    axes.label_outer()
figure.savefig("decision_regions.png")
