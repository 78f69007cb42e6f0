"""A batch implementation of Gaussian discriminant analysis in numpy, used as the test oracle."""

import numpy as np


class ReferenceGDA:
    """The maximum-likelihood fit to the rows `X`, with labels `y` from 0 to K − 1."""

    def __init__(self, covariance, X, y):
        class_rows = [X[y == k] for k in range(y.max() + 1)]
        self.priors = np.array([len(rows) / len(X) for rows in class_rows])
        self.means = np.array([rows.mean(axis=0) for rows in class_rows])
        deviations = [rows - mean for rows, mean in zip(class_rows, self.means, strict=True)]
        per_class = np.array([rows.T @ rows / len(rows) for rows in deviations])
        pooled = np.average(per_class, axis=0, weights=self.priors)
        self.covariances = {
            "per_class": per_class,
            "diagonal": per_class * np.eye(X.shape[1]),
            "pooled": np.broadcast_to(pooled, per_class.shape),
        }[covariance]

    def compute_log_joint(self, x):
        """Return log p(x, k) for each class k. `x` maps the observed column indices to values."""
        observed, values, log_joint = list(x), np.array(list(x.values())), []
        for prior, mean, matrix in zip(self.priors, self.means, self.covariances, strict=True):
            deviation, marginal = values - mean[observed], matrix[np.ix_(observed, observed)]
            squared_distance = deviation @ np.linalg.solve(marginal, deviation)
            log_det = np.linalg.slogdet(2 * np.pi * marginal).logabsdet
            log_joint.append(np.log(prior) - (squared_distance + log_det) / 2)
        return np.array(log_joint)

    def compute_log_density(self, x):
        """Return log p(x)."""
        return np.logaddexp.reduce(self.compute_log_joint(x))

    def compute_posterior(self, x):
        """Return p(k | x) for each class k, by Bayes' rule."""
        return np.exp(self.compute_log_joint(x) - self.compute_log_density(x))
