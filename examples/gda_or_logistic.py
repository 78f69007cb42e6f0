"""Compare GDA with logistic regression on generated data. Requires scikit-learn and matplotlib.

In both data sets the true posterior is logistic in x, so logistic regression is asymptotically
optimal. On Gaussian data GDA's stronger assumption holds, and it converges with fewer samples. On
Poisson counts the variance differs by class, so a pooled GDA converges to a higher error rate.
"""

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

import streamgen

TRAINING_SIZES = [30, 60, 120, 250, 500, 1000, 4000]
TEST_SIZE = 10_000
RUN_COUNT = 20
rng = np.random.default_rng(0)


def generate_gaussian(size):
    y = np.arange(size) % 2
    return rng.normal(size=(size, 10)) + 0.9 * y[:, None], y


def generate_poisson(size):
    y = np.arange(size) % 2
    return rng.poisson(np.array([[0.1, 8, 2], [3, 12, 2]])[y]), y


def measure_error_rates(generate_data, training_size):
    """Return the test error rates of GDA and of logistic regression, for one random data set."""
    X, y = generate_data(training_size)
    X_test, y_test = generate_data(TEST_SIZE)
    gda = streamgen.GDA()
    gda.learn_many(X, y)
    logistic = LogisticRegression(alpha=0, max_iter=1000).fit(X, y)  # unregularized, like GDA
    return np.mean(gda.predict_many(X_test) != y_test), np.mean(logistic.predict(X_test) != y_test)


generators = {"Gaussian": generate_gaussian, "Poisson": generate_poisson}
figure = Figure((9, 3.6), layout="constrained")
for axes, (name, generate_data) in zip(figure.subplots(1, 2), generators.items(), strict=True):
    error_rates = [
        [measure_error_rates(generate_data, size) for _ in range(RUN_COUNT)]
        for size in TRAINING_SIZES
    ]
    error_percents = 100 * np.mean(error_rates, axis=1)
    print(f"{name}: samples, % error of GDA, % error of logistic regression")
    for size, (gda_error, logistic_error) in zip(TRAINING_SIZES, error_percents, strict=True):
        print(f"{size:6} {gda_error:6.2f} {logistic_error:6.2f}")
    axes.semilogx(TRAINING_SIZES, error_percents, "o-", label=["GDA", "logistic regression"])
    axes.set(title=f"{name} data", xlabel="samples learned", ylabel="error, %")
    axes.legend()
figure.savefig("gda_or_logistic.png")
