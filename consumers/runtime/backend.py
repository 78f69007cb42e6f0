"""The interface between a server's protocol and the component that owns its model."""

from concurrent.futures import Future
from typing import NamedTuple, Protocol

from streamgen import SpamFilter


class LabelRequest(NamedTuple):
    """A client's request to learn a message, or to unlearn it."""

    message: bytes
    #: None unlearns the message's label.
    is_spam: bool | None
    user: str | None


class InvalidLabelError(Exception):
    """A label can never be learned. The message quotes no mail, so it may be logged."""


class BackendUnavailableError(Exception):
    """A label cannot be stored now, and the client should retry. The message quotes no mail."""


class ModelBackend(Protocol):
    """Owns the model that a server predicts with, and makes its labels durable."""

    @property
    def model(self) -> SpamFilter:
        """The current model. Any thread may predict with it; only the backend updates it."""

    def run(self) -> None:
        """Learn and write checkpoints until `stop` is called, then write a last checkpoint."""

    def stop(self) -> None:
        """Make `run` return. Any thread may call this."""

    def get_pending_reload(self) -> Future[None] | None:
        """Return a future that completes once a newer model is loaded; None if there is none."""

    def submit_label(self, request: LabelRequest) -> Future[bool]:
        """Store a label durably and learn it. The result is whether it changed the model.

        The future may fail with `InvalidLabelError` or `BackendUnavailableError`.
        """

    def submit_prediction(self, message: bytes, verdict: str, user: str | None) -> None:
        """Offer a verdict that was returned to a client as a possible pseudo-label."""
