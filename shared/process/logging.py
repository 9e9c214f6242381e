"""Log lines, readable or as JSON. None may hold a prompt, an answer, a key or a password."""

import json
import logging
import traceback
from datetime import UTC, datetime

from shared.settings import LogSettings


class _Formatter(logging.Formatter):
    """Takes a line's fields from `extra={"fields": {...}}`."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = getattr(record, "fields", {})
        trace = _trace(record.exc_info[1]) if record.exc_info and record.exc_info[1] else ""
        if self._as_json:
            line = {"time": time, "level": record.levelname.lower(), "message": record.getMessage(), **fields}
            return json.dumps({**line, "traceback": trace} if trace else line)
        pairs = "".join(f" {name}={json.dumps(value)}" for name, value in fields.items())
        return f"{time} {record.levelname:<7} {record.getMessage()}{pairs}\n{trace}".rstrip()


def _trace(error: BaseException) -> str:
    """Where and what kind, but not the message, which may quote a request."""
    own = "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__
    causes = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return "\n".join([own, *map(_trace, causes)])


def configure_logging(settings: LogSettings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings.log_format == "json"))
    # Libraries stay at warnings: below that, some of them print what they send.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("api", "cli", "shared", "worker"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
    logging.getLogger("arq").setLevel(logging.ERROR)
