"""Plots of decision regions."""

import matplotlib
import numpy as np
import pytest

from streamgen import GDA
from tests.samples import fit_model, generate_samples

matplotlib.use("Agg")
from streamgen.plot import decision_regions

ROWS = [(x, y) for x, y, _ in generate_samples(GDA(), 200, classes=2)]


@pytest.mark.parametrize("covariance", ["pooled", "per_class", "diagonal"])
def test_decision_boundary_has_equal_class_probabilities(covariance):
    model = fit_model(GDA(covariance), [(x, f"${y}^$") for x, y in ROWS])
    axes = decision_regions(model, "c", "a", ROWS)
    axes.figure.canvas.draw()
    points = axes.collections[0].get_paths()[0].vertices
    probabilities = model.predict_proba_many([{"c": c, "a": a} for c, a in points])
    np.testing.assert_allclose(probabilities, 0.5, atol=0.01)


def test_unknown_feature_error_names_feature():
    with pytest.raises(ValueError, match="'z'"):
        decision_regions(fit_model(GDA(), ROWS), "a", "z")
