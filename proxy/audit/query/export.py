"""Exports records as JSON Lines, or as CSV in which a spreadsheet cannot mistake text for a formula."""

import csv
import json
import re
from collections.abc import Iterable
from typing import Any, TextIO

from adapters.json_text import JsonObject
from proxy.audit.log import terms
from proxy.audit.query import wording

MAX_CELL = 32_000
"""The most characters in a cell, which is just under Excel's limit."""
COLUMNS = (
    *("time", "request_id", "agent", "user", "tenant", "session", "kind", "name", "upstream", "method"),
    *("path", "outcome", "status", "code", "reasons", "message", "duration_ms", "input_tokens"),
    *("output_tokens", "cost", "arguments", "proposals", "would", "approval_id", "decided_by"),
    *("proposed_by", "origin", "prompt", "answer", "config_revision", "policy_revision", "chain", "seq"),
)
EVENT_COLUMNS = ("time", "event", "details", "chain", "seq")

# Where the list separator is a semicolon, a spreadsheet starts a cell after each.
_BEFORE_A_FORMULA = re.compile(r'(?:^|(?<=;))(?=[\s"]*[-=+@－＝＋＠])')
_NUMBER_THAT_WOULD_CHANGE = re.compile(r"0[0-9]+|[0-9]{16,}|[0-9.]+[eE][-+]?[0-9]+|[0-9]*\.[0-9]*0")


def as_json_lines(records: Iterable[JsonObject], file: TextIO) -> int:
    """Writes one record to a line, and returns the number of records."""
    count, encode = 0, json.JSONEncoder(separators=(",", ":")).encode
    for record in records:
        file.write(f"{encode(record)}\n")
        count += 1
    return count


def as_csv(records: Iterable[JsonObject], file: TextIO, *, of_events: bool = False) -> int:
    """Writes a header and one row for each record, and returns the number of records."""
    columns, flattened = (EVENT_COLUMNS, _event_row) if of_events else (COLUMNS, _call_row)
    count, writer = 0, csv.writer(file)
    writer.writerow(columns)
    for row in map(flattened, records):
        writer.writerow([_cell(row.get(name)) for name in columns])
        count += 1
    return count


def _call_row(record: JsonObject) -> JsonObject:
    policy, usage = record.get("policy", {}), record.get("usage") or {}
    return record | {
        "outcome": record.get("outcome", "unknown"),
        "reasons": " ".join(terms.codes_of(policy)),
        "input_tokens": usage.get("input"),
        "output_tokens": usage.get("output"),
        "arguments": wording.arguments(policy.get("input", {}).get("action", {})),
        "proposals": ", ".join(
            f"{each['action']['name']} ({wording.proposal_status(record, each)})"
            for each in record.get("proposals", [])
        ),
        "would": " ".join(sorted({each["would"] for each in record.get("observed", [])})),
    }


def _event_row(record: JsonObject) -> JsonObject:
    return record | {"details": json.dumps(wording.own_members(record), ensure_ascii=False)}


def _cell(value: Any) -> object:
    if not value or isinstance(value, int | float):
        return value
    text = "\u3000".join(map(wording.printable, str(value).split("\u3000")))
    text = f"'{text}" if _NUMBER_THAT_WOULD_CHANGE.fullmatch(text) else without_formulas(text)
    return text if len(text) <= MAX_CELL else f"{text[:MAX_CELL]}…"


def without_formulas(text: str) -> str:
    """Returns the text with an apostrophe wherever a spreadsheet would see a formula start."""
    return _BEFORE_A_FORMULA.sub("'", text)
