"""Logs on standard error: text for a person, one JSON object a line for a collector."""

import json
import logging
import sys
from datetime import UTC, datetime

from streamer.text import printable

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class JsonFormatter(logging.Formatter):
    """Whatever was passed as `extra` becomes fields."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        entry |= {name: value for name, value in vars(record).items() if name not in _BUILT_IN}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        return f"{self.formatTime(record, '%H:%M:%S')} {level}{printable(record.message)}"


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar swaps the stream to keep lines above itself.
        logging.StreamHandler(sys.stderr).emit(logging.makeLogRecord({"msg": self.format(record)}))


def configure(level: str, style: str) -> None:
    """Libraries log warnings at most: their debug lines can hold credentials."""
    handler = _StandardError()
    as_text = style == "text" or (style == "auto" and sys.stderr.isatty())
    handler.setFormatter(TextFormatter() if as_text else JsonFormatter())
    logging.basicConfig(level="ERROR" if level == "error" else "WARNING", handlers=[handler], force=True)
    logging.getLogger("streamer").setLevel(level.upper())
    logging.captureWarnings(True)
