"""AdaptiveGDA: an online stacked ensemble of generative classifiers, for concept drift.

| Layer | Modules |
|---|---|
| Public API | `classifier`, `categories`, `explanation`, `serialization` |
| Work per row | `kernel`, `scoring`, `meta_learning`, `workspace` |
| Periodic work | `refit` |
| Learned state | `ensemble` |
| Base estimators | `gaussians`, `recent_means`, `histograms`, `neighbors`, `label_sequence` |
| Stacking and novelty | `combiner`, `novelty` |
| Data structures | `reservoir`, `forest`, `splitter`, `scales`, `rng` |

Throughout the package, `k` is a class index and `j` is a feature index. NaN in a row is a missing
value. A comment such as `[class, feature]` gives an array's axes. `[1]` marks a scalar that is
held in an array so that kernels can update it.
"""
