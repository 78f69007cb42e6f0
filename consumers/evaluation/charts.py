"""The report's charts, as SVG.

The SVG contains no user-supplied text: `markup` renders the legends as escaped HTML.
"""

import io
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from .curves import AccuracySeries, CalibrationCurve
from .score_histogram import ScoreHistogram

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter
except ImportError as error:
    raise ValueError(
        "--report requires matplotlib; in streamgen's source directory, run pip install '.[plot]'"
    ) from error

#: Line styles whose names are the same in CSS and in matplotlib.
type DashPattern = Literal["solid", "dashed", "dotted"]

COLORS = (
    *("#1f77b4", "#e8710a", "#2ca02c", "#d62728", "#9467bd"),
    *("#8c564b", "#e377c2", "#a3a41c", "#17becf", "#1c2430"),
)
REFERENCE_COLOR = "#7b8594"
_HALF_WIDTH_SIZE_INCHES = 4.8, 3.7
_FULL_WIDTH_SIZE_INCHES = 9.8, 3.1
_RATE_AXIS_LIMITS = -0.02, 1.02
# Above this AUC, ROC curves differ only near a false positive rate of 0, so that axis is made
# logarithmic.
_LOG_SCALE_ROC_AUC = 0.99


class LineStyle(NamedTuple):
    """A line's legend entry and appearance."""

    name: str
    color: str
    dash_pattern: DashPattern = "solid"


class Chart(NamedTuple):
    svg: bytes
    legend: list[LineStyle]


class ClassCurve(NamedTuple):
    """The one-vs-rest scores of one class under one model."""

    style: LineStyle
    histogram: ScoreHistogram
    #: The operating point: the recall and precision of the model's actual predictions.
    recall: float | None
    precision: float | None


_RANDOM_CLASSIFIER_STYLE = LineStyle("chance", REFERENCE_COLOR, "dotted")
_PERFECT_CALIBRATION_STYLE = LineStyle("perfect", REFERENCE_COLOR, "dotted")


def plot_accuracy(lines: Sequence[tuple[LineStyle, AccuracySeries]], *, full_width: bool) -> Chart:
    """Plot accuracy against the number of records scored, with the first of `lines` on top."""
    size = _FULL_WIDTH_SIZE_INCHES if full_width else _HALF_WIDTH_SIZE_INCHES
    axes = _create_axes("records scored", "accuracy", size)
    for style, (record_counts, accuracies) in reversed(lines):
        marker = "o" if len(record_counts) == 1 else ""
        _draw_line(axes, style, record_counts, accuracies, marker=marker)
    bottom, top = axes.get_ylim()
    axes.set_xlim(0, None)
    axes.set_ylim(max(bottom, _RATE_AXIS_LIMITS[0]), min(top, 1 + (1 - bottom) / 50))
    tick_count = 10 if full_width else 5
    axes.xaxis.set_major_locator(MaxNLocator(tick_count, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return _render_chart(axes, [style for style, _ in lines])


def plot_precision_recall(curves: Sequence[ClassCurve], prevalence: float | None) -> Chart:
    """Plot precision-recall curves and their operating points.

    `prevalence`, the positive class's fraction of the records, is the precision of a random
    classifier. It is None if `curves` are for different classes.
    """
    axes = _create_rate_axes("recall", "precision")
    legend = [curve.style for curve in curves]
    for style, histogram, recall, precision in curves:
        if points := histogram.compute_precision_recall_curve():
            recalls = np.append(0, points.recalls)
            precisions = np.append(points.precisions[0], points.precisions)
            _draw_line(axes, style, recalls, precisions, drawstyle="steps-pre")
        if recall is not None and precision is not None:
            axes.plot(recall, precision, "o", color=style.color, mec="white", ms=8, zorder=3)
    if prevalence is not None:
        _draw_line(axes, _RANDOM_CLASSIFIER_STYLE, [0, 1], [prevalence, prevalence])
        legend.append(_RANDOM_CLASSIFIER_STYLE)
    return _render_chart(axes, legend)


def plot_roc(curves: Sequence[ClassCurve]) -> Chart:
    """Plot ROC curves, on a logarithmic x axis if all are nearly perfect."""
    axes = _create_rate_axes("false positive rate", "true positive rate (recall)")
    # A straight segment is curved on a logarithmic axis, so each line is interpolated on this grid.
    grid = np.append(np.linspace(0, 1e-3, 10), np.geomspace(1e-3, 1, 100))
    _draw_line(axes, _RANDOM_CLASSIFIER_STYLE, grid, grid)
    for curve in curves:
        if points := curve.histogram.compute_roc_curve():
            x, y = points
            extra_x = np.setdiff1d(grid, x)
            extra_y = np.interp(extra_x, x, y)
            indices = np.searchsorted(x, extra_x)
            x, y = np.insert(x, indices, extra_x), np.insert(y, indices, extra_y)
            _draw_line(axes, curve.style, x, y)
    min_auc = min((curve.histogram.compute_roc_auc() or 0 for curve in curves), default=0)
    if min_auc > _LOG_SCALE_ROC_AUC:
        axes.set_xscale("symlog", linthresh=1e-3, linscale=0.5)
        axes.set(xlim=(-4e-5, 1), xlabel="false positive rate (logarithmic)")
        axes.xaxis.set_major_formatter(lambda rate, _: f"{100 * rate:g}%")
    return _render_chart(axes, [*(curve.style for curve in curves), _RANDOM_CLASSIFIER_STYLE])


def plot_calibration(lines: Sequence[tuple[LineStyle, CalibrationCurve]]) -> Chart:
    """Plot a reliability diagram, in which a marker's size grows with its bin's record count."""
    axes = _create_rate_axes("probability of the most probable class", "accuracy")
    _draw_line(axes, _PERFECT_CALIBRATION_STYLE, [0, 1], [0, 1])
    for style, curve in lines:
        if bins := curve.compute_bins():
            confidences, accuracies, record_counts = zip(*bins, strict=True)
            _draw_line(axes, style, confidences, accuracies)
            sizes = [8 + 150 * (count / sum(record_counts)) ** 0.5 for count in record_counts]
            axes.scatter(confidences, accuracies, sizes, color=style.color, clip_on=False, zorder=3)
    return _render_chart(axes, [*(style for style, _ in lines), _PERFECT_CALIBRATION_STYLE])


def _create_axes(x_label: str, y_label: str, size_inches: tuple[float, float]) -> Axes:
    axes = Figure(size_inches, layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _create_rate_axes(x_label: str, y_label: str) -> Axes:
    """Return axes that both range from 0 to 100%."""
    axes = _create_axes(x_label, y_label, _HALF_WIDTH_SIZE_INCHES)
    axes.set(xlim=_RATE_AXIS_LIMITS, ylim=_RATE_AXIS_LIMITS)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _draw_line(axes: Axes, style: LineStyle, x: ArrayLike, y: ArrayLike, **options: Any) -> None:
    width = 1.6 if style.dash_pattern == "solid" else 1.1
    axes.plot(x, y, color=style.color, linestyle=style.dash_pattern, linewidth=width, **options)


def _render_chart(axes: Axes, legend: list[LineStyle]) -> Chart:
    buffer = io.BytesIO()
    cast(Figure, axes.figure).savefig(buffer, format="svg", metadata={"Date": None})
    return Chart(buffer.getvalue(), legend)
