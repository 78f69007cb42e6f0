"""The self-contained HTML report of `evaluate --report`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from streamgen.core.validation import Label, sort_keys

from ..pipeline import summary
from . import charts, markup, tables
from .baselines import Baseline
from .charts import COLORS, REFERENCE_COLOR, ClassCurve, DashPattern, LineStyle
from .prequential import PrequentialEvaluator

# A larger confusion matrix shows only its most frequent classes.
_MAX_MATRIX_CLASSES = 40
# With more classes, the confusion matrix is rendered in small type, in a section of its own.
_MAX_FULL_SIZE_MATRIX_CLASSES = 12
_MAX_LISTED_FIELDS = 200  # about one paragraph of names
_BASELINE_DASH_PATTERNS: tuple[DashPattern, ...] = "dashed", "dotted"
_CORRECT_CELL_RGB = "31,119,180"
_INCORRECT_CELL_RGB = "214,39,40"


def check_report_path(path: Path) -> None:
    """Raise `ValueError` unless `path` is an HTML file name in an existing directory."""
    if not path.parent.is_dir():
        raise ValueError(f"cannot write --report {path}: directory {path.parent} does not exist")
    # The suffix check prevents overwriting an input file that was passed to --report by mistake.
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--report must be the path of an .html file; got {path}")


def render_report(
    title: str, evaluators: Sequence[PrequentialEvaluator], baselines: Sequence[Baseline]
) -> str:
    """Return the HTML page for `evaluators` and `baselines`, which evaluated the same records."""
    sections = [_render_summary(evaluators, baselines)]
    if evaluators[0].confusion_matrix:
        sections += map(_render_class_metrics, evaluators)
        sections += _render_threshold_curves(evaluators)
        sections += _render_accuracy_curves(evaluators, baselines)
        sections += map(_render_confusion_matrix, filter(_has_large_matrix, evaluators))
    sections += map(_render_settings, evaluators)
    return markup.render_page(title, sections)


def _render_summary(
    evaluators: Sequence[PrequentialEvaluator], baselines: Sequence[Baseline]
) -> str:
    results = [evaluator.get_metrics() for evaluator in evaluators]
    results += [baseline.get_metrics() for baseline in baselines]
    if (delay := evaluators[0].delay) is None:
        method = "Each was scored by the saved model, which learned nothing."
    else:
        delay_text = f" {delay:,} records later" if delay else ""
        method = (
            f"Each was scored, and its label learned{delay_text}, starting from an empty model."
        )
    baseline_text = ", and ".join(
        f"{baseline.name} always predicts {baseline.description}" for baseline in baselines
    )
    positive = results[0]["positive"]
    pr_auc_scope = "averaged over the classes" if positive is None else f"for the class {positive}"
    header, *rows = tables.build_model_table(results)
    return (
        markup.render_paragraph(f"{results[0]['n']:,} records. {method}")
        + markup.render_text_table(header, rows)
        + markup.render_paragraph(
            f"As a baseline, {baseline_text}. Lower is better for log loss. "
            f"PR area is the area under the precision-recall curve, {pr_auc_scope}; for a random "
            "classifier it equals the class's fraction of the records."
        )
    )


def _render_class_metrics(evaluator: PrequentialEvaluator) -> str:
    """Render the class table beside a small confusion matrix, or a long table in two columns."""
    header, *rows = tables.build_class_table(evaluator.get_metrics())
    heading = tables.format_class_heading(evaluator)
    caption = (
        "Precision is the fraction of a class's predictions that were correct. Recall is the "
        "fraction of its records that were predicted correctly."
    )
    if not _has_large_matrix(evaluator):
        return markup.render_side_by_side(
            markup.render_section(heading, caption, markup.render_text_table(header, rows)),
            _render_confusion_matrix(evaluator),
        )
    midpoint = (len(rows) + 1) // 2
    columns_html = markup.render_side_by_side(
        markup.render_text_table(header, rows[:midpoint]),
        markup.render_text_table(header, rows[midpoint:]),
    )
    return markup.render_section(heading, caption, columns_html)


def _render_threshold_curves(evaluators: Sequence[PrequentialEvaluator]) -> Iterator[str]:
    """Yield PR and ROC charts: one pair for all models with two classes, else one per model."""
    first = evaluators[0]
    if (positive_label := first.positive_label) is not None:
        curves = [
            _build_class_curve(evaluator, positive_label, style)
            for style, evaluator in _assign_line_styles(evaluators)
        ]
        caption = f"For the class {first.pipeline.format_label_key(positive_label)}."
        prevalence = first.get_support()[positive_label] / first.confusion_matrix.total()
        yield _render_pr_and_roc(curves, caption, prevalence=prevalence)
    elif len(first.label_counts) > 2:
        for evaluator in evaluators:
            labels = _select_classes(evaluator, max_count=len(COLORS))
            format_key = evaluator.pipeline.format_label_key
            curves = [
                _build_class_curve(evaluator, label, LineStyle(format_key(label), color))
                for label, color in zip(labels, COLORS, strict=False)
            ]
            caption = f"Each class against the rest.{_format_truncation_note(evaluator, labels)}"
            yield _render_pr_and_roc(curves, caption, heading_suffix=f": {evaluator.name}")


def _build_class_curve(
    evaluator: PrequentialEvaluator, label: Label, style: LineStyle
) -> ClassCurve:
    metrics = evaluator.get_class_metrics()[label]
    histogram = evaluator.score_histograms[label]
    return ClassCurve(style, histogram, recall=metrics["recall"], precision=metrics["precision"])


def _render_pr_and_roc(
    curves: Sequence[ClassCurve],
    caption: str,
    *,
    heading_suffix: str = "",
    prevalence: float | None = None,
) -> str:
    precision_recall_chart = charts.plot_precision_recall(curves, prevalence)
    return markup.render_chart_row(
        markup.render_section(
            f"Precision and recall{heading_suffix}",
            f"{caption} A line covers all thresholds, and its dot marks the actual predictions.",
            markup.render_figure(precision_recall_chart, "precision-recall curve"),
        ),
        markup.render_section(
            f"ROC{heading_suffix}",
            f"{caption} The further above the chance line, the better.",
            markup.render_figure(charts.plot_roc(curves), "ROC curve"),
        ),
    )


def _render_accuracy_curves(
    evaluators: Sequence[PrequentialEvaluator], baselines: Sequence[Baseline]
) -> Iterator[str]:
    """Yield the rolling accuracy, then the learning curve beside the calibration curve."""
    styled_evaluators = _assign_line_styles(evaluators)
    curves = [(style, evaluator.learning_curve) for style, evaluator in styled_evaluators]
    curves += [
        (LineStyle(baseline.name, REFERENCE_COLOR, dash_pattern), baseline.learning_curve)
        for baseline, dash_pattern in zip(baselines, _BASELINE_DASH_PATTERNS, strict=False)
    ]
    rolling_chart = charts.plot_accuracy(
        [(style, curve.compute_rolling_accuracy()) for style, curve in curves], full_width=True
    )
    cumulative_chart = charts.plot_accuracy(
        [(style, curve.compute_cumulative_accuracy()) for style, curve in curves], full_width=False
    )
    calibration_chart = charts.plot_calibration(
        [(style, evaluator.calibration_curve) for style, evaluator in styled_evaluators]
    )
    yield markup.render_section(
        "Rolling accuracy",
        f"Over the last {evaluators[0].learning_curve.window_size:,} records at each point.",
        markup.render_figure(rolling_chart, "rolling accuracy"),
    )
    yield markup.render_chart_row(
        markup.render_section(
            "Learning curve",
            "Cumulative accuracy.",
            markup.render_figure(cumulative_chart, "learning curve"),
        ),
        markup.render_section(
            "Calibration",
            "Below the diagonal, a model is overconfident. Larger dots represent more records.",
            markup.render_figure(calibration_chart, "calibration"),
        ),
    )


def _render_confusion_matrix(evaluator: PrequentialEvaluator) -> str:
    labels = _select_classes(evaluator, max_count=_MAX_MATRIX_CLASSES)
    support = evaluator.get_support()
    is_dense = _has_large_matrix(evaluator)

    def render_count(true_label: Label, predicted_label: Label) -> str:
        count = evaluator.confusion_matrix[true_label, predicted_label]
        rgb = _CORRECT_CELL_RGB if true_label == predicted_label else _INCORRECT_CELL_RGB
        opacity = 0.6 * (count / (support[true_label] or 1)) ** 0.5
        text = f"{count:,}" if count or not is_dense else ""
        return markup.render_cell(text, background=f"rgba({rgb},{opacity:.2f})")

    names = list(map(evaluator.pipeline.format_label_key, labels))
    rows = [
        (name, [render_count(true_label, predicted_label) for predicted_label in labels])
        for name, true_label in zip(names, labels, strict=True)
    ]
    truncation_note = _format_truncation_note(evaluator, labels)
    return markup.render_section(
        f"Confusion matrix: {evaluator.name}",
        f"Rows are true classes, and columns are predicted classes.{truncation_note}",
        markup.render_table(["", *names], rows, css_class="dense" if is_dense else ""),
    )


def _render_settings(evaluator: PrequentialEvaluator) -> str:
    rows = summary.describe_settings(evaluator.pipeline, _MAX_LISTED_FIELDS)
    return markup.render_section(
        f"Fields and settings: {evaluator.name}",
        "The model's parameters, the fields that it used, and the fields that were excluded.",
        markup.render_text_table([], rows, css_class="text"),
    )


def _has_large_matrix(evaluator: PrequentialEvaluator) -> bool:
    return len(evaluator.classes) > _MAX_FULL_SIZE_MATRIX_CLASSES


def _assign_line_styles(
    evaluators: Sequence[PrequentialEvaluator],
) -> list[tuple[LineStyle, PrequentialEvaluator]]:
    return [
        (LineStyle(evaluator.name, COLORS[index]), evaluator)
        for index, evaluator in enumerate(evaluators)
    ]


def _select_classes(evaluator: PrequentialEvaluator, max_count: int) -> list[Label]:
    """Return up to `max_count` classes, sorted: those with a threshold, then the most frequent."""
    support = evaluator.get_support()
    thresholds = evaluator.pipeline.model.thresholds
    labels = sorted(evaluator.classes, key=lambda label: (label not in thresholds, -support[label]))
    return sort_keys(labels[:max_count])


def _format_truncation_note(evaluator: PrequentialEvaluator, labels: Sequence[Label]) -> str:
    """Return a sentence to append to a caption if `labels` omits some classes, else ""."""
    class_count = len(evaluator.classes)
    if len(labels) == class_count:
        return ""
    return f" The {len(labels)} most frequent of {class_count:,} classes are shown."
