"""The server's log: one JSON object a line, or text for a person. What a request causes carries its id."""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Literal

LogFormat = Literal["auto", "json", "text"]

request_id: ContextVar[bytes] = ContextVar("request_id", default=b"")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if name := request_id.get():
            entry["request_id"] = name.decode()
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        request = f" [{name.decode()}]" if (name := request_id.get()) else ""
        return f"{self.formatTime(record)} {record.levelname}{request} {record.message}"


def start_logging(form: LogFormat) -> None:
    """Log to standard error. `auto` is text in a terminal, and JSON anywhere else."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Text() if form == "text" or (form == "auto" and sys.stderr.isatty()) else _Json())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
