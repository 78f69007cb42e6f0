"""Computes the response to each spamd request, with a `ModelBackend`."""

import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ..runtime.backend import BackendUnavailableError, InvalidLabelError, ModelBackend
from ..runtime.status import Status
from . import response
from .protocol import EX_DATAERR, EX_TEMPFAIL, EX_UNAVAILABLE, Request, SpamdError, build_response
from .tell import parse_tell_request

# A larger message is classified on another thread, so that it does not delay smaller ones, and is
# not offered as a pseudo-label.
_MAX_INLINE_MESSAGE_BYTES = 2**18
# How long a prediction waits for a model file that `train` has just written to be loaded.
_RELOAD_TIMEOUT_SECONDS = 5


class RequestHandler:
    def __init__(self, backend: ModelBackend, status: Status, allow_tell: bool) -> None:
        self._backend = backend
        self._status = status
        self._allow_tell = allow_tell
        self._executor = ThreadPoolExecutor(1, "streamgen-classify")

    def handle_request(self, request: Request) -> bytes | Future[bytes]:
        """Return the response or its future. Either may raise `SpamdError`."""
        match request.command:
            case "PING":
                return b"SPAMD/1.5 0 PONG\r\n"
            case "SKIP":
                return b""
            case "TELL":
                return self._handle_tell(request)
        reload = self._backend.get_pending_reload()
        if reload or len(request.message) > _MAX_INLINE_MESSAGE_BYTES:
            deadline = time.monotonic() + _RELOAD_TIMEOUT_SECONDS
            return self._executor.submit(self._classify_after_reload, request, reload, deadline)
        return self._classify_message(request)

    def _classify_after_reload(
        self, request: Request, reload: Future[None] | None, deadline: float
    ) -> bytes:
        if reload:
            wait([reload], deadline - time.monotonic())
        return self._classify_message(request)

    def _classify_message(self, request: Request) -> bytes:
        model, message, command = self._backend.model, request.message, request.command
        try:
            score = response.score_message(model, message, request.user)
        except ValueError:
            raise SpamdError(EX_DATAERR, "the message cannot be classified") from None
        body = None if command == "CHECK" else b""
        if command in ("PROCESS", "HEADERS"):
            body = response.add_spam_headers(message, score, command == "PROCESS")
        elif command == "SYMBOLS":
            body = score.symbol.encode() + (b"\r\n" if request.version < 1.3 else b"")
        elif command == "REPORT" or (command == "REPORT_IFSPAM" and score.verdict == "spam"):
            body = response.build_report(model, message, request.user, score)
        self._status.record_response(score.verdict, score.probability)
        if len(message) <= _MAX_INLINE_MESSAGE_BYTES:
            self._backend.submit_prediction(
                response.strip_exim_envelope(message), score.verdict, request.user
            )
        return build_response(request, score.response_header, body)

    def _handle_tell(self, request: Request) -> bytes | Future[bytes]:
        if not self._allow_tell:
            raise SpamdError(EX_UNAVAILABLE, "TELL is disabled; start the daemon with --allow-tell")
        label_request = parse_tell_request(request)
        if label_request is None:
            return build_response(request, "")
        header = "DidRemove: local" if label_request.is_spam is None else "DidSet: local"
        result = Future[bytes]()

        def complete_result(is_changed: Future[bool]) -> None:
            try:
                result.set_result(build_response(request, header if is_changed.result() else ""))
            except InvalidLabelError as error:
                result.set_exception(SpamdError(EX_DATAERR, str(error)))
            except BackendUnavailableError as error:
                result.set_exception(SpamdError(EX_TEMPFAIL, str(error)))
            except Exception as error:
                result.set_exception(error)

        self._backend.submit_label(label_request).add_done_callback(complete_result)
        return result
