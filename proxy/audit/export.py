"""Records for other programs: JSON Lines, and CSV in which a spreadsheet takes all text for text."""

import csv
import json
import re
from collections.abc import Iterable
from typing import Any, TextIO

from adapters.json_text import JsonObject
from proxy.audit import terms, wording

MAX_CELL = 32_000
"""Characters. Excel holds few more."""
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
    count, encode = 0, json.JSONEncoder(separators=(",", ":")).encode
    for record in records:
        file.write(f"{encode(record)}\n")
        count += 1
    return count


def as_csv(records: Iterable[JsonObject], file: TextIO, *, of_events: bool = False) -> int:
    columns, flattened = (EVENT_COLUMNS, _of_event) if of_events else (COLUMNS, _of_call)
    count, writer = 0, csv.writer(file)
    writer.writerow(columns)
    for row in map(flattened, records):
        writer.writerow([_cell(row.get(name)) for name in columns])
        count += 1
    return count


def _of_call(record: JsonObject) -> JsonObject:
    policy, usage = record.get("policy", {}), record.get("usage") or {}
    return record | {
        "outcome": record.get("outcome", "unknown"),
        "reasons": " ".join(terms.codes_of(policy)),
        "input_tokens": usage.get("input"),
        "output_tokens": usage.get("output"),
        "arguments": wording.arguments(policy.get("input", {}).get("action", {})),
        "proposals": ", ".join(
            f"{each['action']['name']} ({wording.fate(record, each)})" for each in record.get("proposals", [])
        ),
        "would": " ".join(sorted({each["would"] for each in record.get("observed", [])})),
    }


def _of_event(record: JsonObject) -> JsonObject:
    return record | {"details": json.dumps(wording.own_members(record), ensure_ascii=False)}


def _cell(value: Any) -> object:
    if not value or isinstance(value, int | float):
        return value
    text = "\u3000".join(map(wording.printable, str(value).split("\u3000")))
    text = f"'{text}" if _NUMBER_THAT_WOULD_CHANGE.fullmatch(text) else without_formulas(text)
    return text if len(text) <= MAX_CELL else f"{text[:MAX_CELL]}…"


def without_formulas(text: str) -> str:
    return _BEFORE_A_FORMULA.sub("'", text)
