"""Metrics formatted as rows of text, for both the terminal and the HTML report."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .prequential import Metrics, PrequentialEvaluator


class _Column(NamedTuple):
    #: The key in `Metrics`.
    key: str
    heading: str
    format_spec: str

    def format_cell(self, metrics: Metrics) -> str:
        value = metrics.get(self.key)
        return "" if value is None else format(value, self.format_spec)


_PR_AUC_COLUMN = _Column("pr_auc", "PR area", ".4f")
_MODEL_COLUMNS = (
    _Column("accuracy", "accuracy", ".2%"),
    _Column("macro_f1", "macro F1", ".4f"),
    _Column("log_loss", "log loss", ".4f"),
    _Column("roc_auc", "ROC area", ".5f"),
    _PR_AUC_COLUMN,
    _Column("ham_called_spam", "ham called spam", ".2%"),
    _Column("spam_caught", "spam caught", ".2%"),
)
_CLASS_COLUMNS = (
    _Column("scored", "records", ","),
    _Column("threshold", "threshold", "g"),
    _Column("precision", "precision", ".2%"),
    _Column("recall", "recall", ".2%"),
    _PR_AUC_COLUMN,
)


def build_model_table(results: Sequence[Metrics]) -> list[list[str]]:
    """Return a header row, then one row per model or baseline."""
    return _build_table("model", {metrics["kind"]: metrics for metrics in results}, _MODEL_COLUMNS)


def build_class_table(metrics: Metrics) -> list[list[str]]:
    """Return a header row, then one row per class of one model."""
    return _build_table("class", metrics["classes"], _CLASS_COLUMNS)


def format_class_heading(evaluator: PrequentialEvaluator) -> str:
    """Return the class table's title. Unlike a spam filter's rates, it ignores the cutoffs."""
    suffix = ", without the cutoffs" if evaluator.pipeline.verdict_rates else ""
    return f"Per-class metrics: {evaluator.name}{suffix}"


def _build_table(
    name_heading: str, rows: Mapping[str, Metrics], columns: Sequence[_Column]
) -> list[list[str]]:
    """Return a header row, then `rows` by name. A column with no value in any row is omitted."""
    columns = [
        column
        for column in columns
        if any(metrics.get(column.key) is not None for metrics in rows.values())
    ]
    header = [name_heading, *(column.heading for column in columns)]
    return [header] + [
        [name, *(column.format_cell(metrics) for column in columns)]
        for name, metrics in rows.items()
    ]
