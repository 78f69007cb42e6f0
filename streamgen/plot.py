"""Plots of fitted models. This module needs the `plot` extra."""

from collections.abc import Iterable

import numpy as np

from .core.types import NumericSample
from .core.validation import FeatureName, Label, format_value
from .core.window import Window
from .gaussian.gda import GDA
from .jit import FloatArray, IntArray

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.colors import ListedColormap
except ImportError as error:
    raise ImportError(
        "streamgen.plot needs matplotlib: "
        "in streamgen's source directory, run pip install '.[plot]'"
    ) from error

_GRID_POINTS_PER_AXIS = 300
_CONTOUR_POINTS = 200
_LEGEND_ROWS = 14
# The default view extends this far beyond each class's mean.
_MARGIN_STANDARD_DEVIATIONS = 3.5


def decision_regions(
    model: GDA | Window,
    x: FeatureName,
    y: FeatureName,
    samples: Iterable[tuple[NumericSample, Label]] = (),
    ax: Axes | None = None,
    limits: tuple[float, float, float, float] | None = None,
) -> Axes:
    """Plot the decision regions of a GDA over two features, with the others marginalized.

    Each class has contours at one and two standard deviations, and a background color where it is
    the most probable class. Black lines are the decision boundary.

    Parameters
    ----------
    model
        A `GDA`, or a `Window` of one.
    x, y
        The features on the horizontal and the vertical axis.
    samples
        (sample, label) pairs to draw as points.
    ax
        The axes to draw on. None creates a figure.
    limits
        The left, right, bottom and top of the view. The default view includes every class.

    Returns
    -------
    The matplotlib axes.

    Raises
    ------
    TypeError
        If `model` is not a GDA.
    ValueError
        If `x` and `y` are equal, or if either has not been learned or has been constant.
    """
    gda = model.model if isinstance(model, Window) else model
    if not isinstance(gda, GDA):
        raise TypeError(f"model must be a GDA or a Window of one, not {type(gda).__name__}")
    gda = gda.clone(include_attributes=True)  # another thread may be learning
    feature_indices = _get_feature_indices(gda, x, y)

    means = np.array([mean[feature_indices] for mean in gda.means.values()])
    roots = np.array([_compute_covariance_root(gda, k, feature_indices) for k in range(len(means))])
    margins = _MARGIN_STANDARD_DEVIATIONS * np.linalg.norm(roots, axis=1)
    (left, bottom), (right, top) = (means - margins).min(axis=0), (means + margins).max(axis=0)
    limits = limits or (left, right, bottom, top)
    grid_x, grid_y = np.meshgrid(
        np.linspace(*limits[:2], _GRID_POINTS_PER_AXIS),
        np.linspace(*limits[2:], _GRID_POINTS_PER_AXIS),
    )
    grid_points = zip(grid_x.ravel().tolist(), grid_y.ravel().tolist(), strict=True)
    grid_samples = [{x: x_value, y: y_value} for x_value, y_value in grid_points]
    probabilities = gda.predict_proba_many(grid_samples).reshape(*grid_x.shape, -1)

    ax = ax or plt.subplots(layout="constrained")[1]
    palette = plt.get_cmap("tab10" if len(means) <= 10 else "tab20")
    colors = [palette(k % palette.N) for k in range(len(means))]
    regions = ListedColormap(colors)(probabilities.argmax(axis=2))
    ax.imshow(regions, extent=limits, origin="lower", aspect="auto", alpha=0.13)
    angles = np.linspace(0, 2 * np.pi, _CONTOUR_POINTS)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    samples, markers = list(samples), []
    for k, (class_label, color) in enumerate(zip(gda.classes, colors, strict=True)):
        max_other_probability = np.delete(probabilities, k, axis=2).max(axis=2, initial=0)
        difference = probabilities[..., k] - max_other_probability
        if difference.min() < 0 < difference.max():
            ax.contour(grid_x, grid_y, difference, [0], colors="black", linewidths=1)
        points = [(row.get(x), row.get(y)) for row, label in samples if label == class_label]
        points_x, points_y = np.array(points, float).reshape(-1, 2).T
        ax.scatter(points_x, points_y, s=9, color=color, alpha=0.5, lw=0)
        for radius in (1, 2):
            ax.plot(*(means[k] + radius * circle @ roots[k]).T, color=color, lw=2 / radius)
        markers += ax.plot(*means[k], "X", color=color, markeredgecolor="white", markersize=9)
    ax.set(xlim=limits[:2], ylim=limits[2:])
    ax.set_xlabel(str(x), parse_math=False)
    ax.set_ylabel(str(y), parse_math=False)
    legend = ax.legend(markers, list(map(str, gda.classes)), ncols=1 + len(means) // _LEGEND_ROWS)
    for text in legend.texts:
        text.set_parse_math(False)
    return ax


def _get_feature_indices(gda: GDA, x: FeatureName, y: FeatureName) -> IntArray:
    """Return the indices of the features `x` and `y`, or raise if they cannot be plotted."""
    for name in (x, y):
        if name not in gda.features:
            raise ValueError(f"the model has not learned the feature {format_value(name)}")
    if x == y:
        raise ValueError(f"x and y must be different features, but both are {format_value(x)}")
    feature_indices = np.array([gda.features.index(x), gda.features.index(y)])
    if not gda._statistic.factors.ridges[feature_indices].all():
        raise ValueError(
            f"the features {format_value(x)} and {format_value(y)} must both have nonzero variance"
        )
    return feature_indices


def _compute_covariance_root(gda: GDA, k: int, feature_indices: IntArray) -> FloatArray:
    """Return R such that Rᵀ R is the covariance with which class `k` predicts."""
    upper, variances = gda._factor_covariance(k, feature_indices)
    root: FloatArray = np.sqrt(variances)[:, None] * (np.eye(2) if upper is None else upper)
    return root
