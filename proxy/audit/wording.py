"""A record's facts in words, the same for the terminal and the console."""

import json

from adapters.json_text import JsonObject
from proxy.audit import terms


def outcome(record: JsonObject) -> str:
    if record["event"] == "sending":
        return "sent, no outcome recorded"
    if record.get("code") == terms.PENDING:
        return "held for approval"
    return " ".join(str(part) for key in ("outcome", "status", "code") if (part := record.get(key)))


def call_name(record: JsonObject) -> str:
    if record.get("kind") in ("model", "tool"):
        return f"{record['kind']} {record.get('name')}"
    return " ".join(filter(None, (record.get("method"), record.get("upstream"), record.get("path"))))


def why(verdict: JsonObject) -> str:
    return " ".join(reason["message"] for reason in verdict.get("reasons", []))


def arguments(action: JsonObject) -> str:
    if action.get("arguments_omitted"):
        return "(not recorded)"
    return json.dumps(action["arguments"], ensure_ascii=False) if "arguments" in action else ""


def tokens(record: JsonObject) -> str:
    usage = record.get("usage")
    return (
        f"{usage['input']} in, {usage['output']} out" + " (estimated)" * usage["estimated"] if usage else ""
    )


def is_waived(record: JsonObject, would: str, name: str) -> bool:
    """Whether observe mode let a tool be shown (`hide`) or called (`remove`) that policy forbids."""
    if record.get("mode") != "observe":
        return False
    spared = record.get("observed", [])
    return would == "hide" or any((each["would"], each.get("name")) == (would, name) for each in spared)


def spared(entry: JsonObject) -> str:
    """What follows "would" for an entry of `observed`."""
    if "direction" in entry:
        return f"{entry['would']} {entry['count']} {entry['kind']} ({entry['direction']})"
    deed = " ".join(filter(None, (entry["would"], entry.get("name") or entry.get("field"))))
    return f"{deed}: {reasons}" if (reasons := why(entry)) else deed


def shadow_change(change: JsonObject) -> str:
    reasons = f" ({', '.join(change['why'])})" if change.get("why") else ""
    return f"{change['name']} would be {change['change']}{reasons}"
