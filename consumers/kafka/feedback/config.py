"""Validates the worker's feedback options."""

import re
from dataclasses import astuple, dataclass

from streamgen.core.validation import check_positive, format_value

from ...pipeline.model_pipeline import ModelPipeline
from ..topics import Topics, check_topic_name

#: Seconds, or a string of a number and the unit s, m, h or d.
type Duration = float | str

DEFAULT_FEEDBACK_WAIT = "30s"
_DEFAULT_CONFIRM_AFTER = "1d"
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


@dataclass(frozen=True, kw_only=True)
class FeedbackConfig:
    topic: str
    wait_seconds: float
    #: None disables pseudo-labels.
    confirm_after_seconds: float | None
    #: Whether the user enabled pseudo-labels explicitly, rather than by default.
    is_explicit: bool

    def check_pipeline(self, pipeline: ModelPipeline) -> None:
        """Raise `ValueError` if pseudo-labels were requested for a model that takes none."""
        if self.is_explicit and not pipeline.confirmable_verdicts:
            raise ValueError(
                "confirm_after (--confirm-after) requires a spam filter; "
                f"got a model of kind {pipeline.model.kind}"
            )


def build_feedback_config(
    topics: Topics, topic: str | None, wait: Duration, confirm_after: Duration | None
) -> FeedbackConfig | None:
    """Return None if there is no feedback `topic`. Raise `ValueError` for an invalid option."""
    if topic is None:
        if confirm_after is not None:
            raise ValueError(
                f"confirm_after={confirm_after!r} (--confirm-after) requires a feedback topic "
                "(--feedback); got feedback=None"
            )
        return None
    check_topic_name(topic)
    if topic in astuple(topics):
        raise ValueError(
            "feedback (--feedback) must differ from the input, labels, output and dead-letter "
            f"topics; got {topic!r}"
        )
    min_age = _DEFAULT_CONFIRM_AFTER if confirm_after is None else confirm_after
    is_enabled = str(min_age).lower() != "off"
    return FeedbackConfig(
        topic=topic,
        confirm_after_seconds=_parse_duration("--confirm-after", min_age) if is_enabled else None,
        wait_seconds=_parse_duration("--feedback-wait", wait),
        is_explicit=is_enabled and confirm_after is not None,
    )


def _parse_duration(option: str, duration: Duration) -> float:
    """Return `duration` in seconds."""
    if not isinstance(duration, str):
        return check_positive(option, duration, or_zero=True)
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd]?)", duration.strip().lower())
    if not match:
        raise ValueError(
            f"{option} must be a duration such as 90s, 15m, 2h or 1d; got {format_value(duration)}"
        )
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
