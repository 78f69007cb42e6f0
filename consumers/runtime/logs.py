"""The logger that every service writes to, and the set-up of its output."""

import logging

#: The name is documented, so it is the same for every service.
log = logging.getLogger("streamgen.worker")

_LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


def add_stderr_handler() -> logging.Handler:
    """Write `log` to standard error from the level INFO, and return the new handler."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(_LOG_FORMAT))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    return handler
