"""Compare streamgen with river by prequential evaluation (river's progressive validation)."""

from river import datasets, evaluate, metrics, naive_bayes

import streamgen

for model in (naive_bayes.GaussianNB(), streamgen.GDA(), streamgen.AdaptiveGDA()):
    accuracy = evaluate.progressive_val_score(datasets.ImageSegments(), model, metrics.Accuracy())
    print(f"{model!s:12} {accuracy}")
