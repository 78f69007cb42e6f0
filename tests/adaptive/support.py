"""Training helpers and a generated stream that the AdaptiveGDA tests share."""

import numpy as np

from streamgen import AdaptiveGDA


def fit_stream(stream):
    """Return a new model that has learned the (x, y) pairs of `stream` with `learn_one`."""
    model = AdaptiveGDA()
    for x, y in stream:
        model.learn_one(x, y)
    return model


def fit_batch(X, y):
    """Return a new model that has learned `X` and `y` with `learn_many`."""
    model = AdaptiveGDA()
    model.learn_many(X, y)
    return model


def compute_accuracy(model, X, y):
    return np.mean(model.predict_many(X) == np.asarray(y))


def generate_irregular_stream(row_count=400):
    """Return rows with missing values, duplicates, outliers, late classes and a late feature."""
    rng, stream = np.random.default_rng(0), []
    for i in range(row_count):
        y = int(rng.integers(2 + i // 70))
        names = "cab" if i < 120 else "cabe"
        x = {name: rng.normal(y * (name < "c")) for name in names if rng.random() > 0.1}
        stream.append((dict.fromkeys(x, 1e12) if i % 97 == 50 else x, -y))
        if i % 41 == 0:
            stream.append(stream[-1])
    return stream
