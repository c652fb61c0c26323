"""Writes Sidegate's own messages to standard error, as text for a person or as JSON for a log shipper."""

import json
import logging
import os
import sys

from proxy.audit import times

log = logging.getLogger(__name__)

FORMAT_VARIABLE = "SIDEGATE_LOG_FORMAT"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": times.of_epoch(record.created),
            "level": record.levelname.lower(),
            "logger": "sidegate" if record.name.startswith("proxy.") else record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, ensure_ascii=False)


def configure(*, is_service: bool) -> None:
    """Sets up logging. Raises ValueError for an unknown format.

    Only a service logs JSON. A command that prints and ends is read by a person, wherever its output goes.
    """
    wanted = os.environ.get(FORMAT_VARIABLE) or ("text" if sys.stderr.isatty() else "json")
    if wanted not in ("text", "json"):
        raise ValueError(f"set {FORMAT_VARIABLE} to text or json")
    handler = logging.StreamHandler()
    as_text = logging.Formatter("%(asctime)s sidegate %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S")
    handler.setFormatter(_Json() if is_service and wanted == "json" else as_text)
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(is_service)
    logging.getLogger("proxy").setLevel(logging.INFO)
    logging.getLogger("opapywasm").setLevel(logging.ERROR)


def announce(text: str) -> None:
    """Prints the text as it is for a person, or as one record if the log is JSON."""
    if any(isinstance(each.formatter, _Json) for each in logging.getLogger().handlers):
        log.info("%s", text)
    else:
        print(text, file=sys.stderr, flush=True)
