"""`sidegate audit list` and `show`."""

import json
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator

from adapters.json_text import JsonObject
from proxy.audit import reader
from proxy.cli.log_folder import log_folder
from proxy.cli.main import CommandError
from proxy.cli.tables import print_table

_DEFAULT_ROWS = 50


def list_calls(arguments: Namespace) -> int:
    limit = _DEFAULT_ROWS if arguments.limit is None and not arguments.json else arguments.limit
    if limit is not None and limit < 1:
        raise CommandError("--limit takes a number above zero")
    with log_folder(arguments) as folder:
        calls: Iterable[JsonObject] = reader.calls(folder)
        if limit:
            calls = deque(calls, maxlen=limit)
        if arguments.json:
            _print_json_array(calls)
        else:
            header = ["TIME", "REQUEST", "AGENT", "USER", "CALL", "OUTCOME", "NOTES"]
            print_table([header, *map(_row, calls)])
    return 0


def show(arguments: Namespace) -> int:
    wanted = arguments.request_id
    with log_folder(arguments) as folder:
        records = [
            each
            for each in reader.records(folder, containing=wanted)
            if wanted in (each.get("request_id"), each.get("approval_id"), each.get("runaway_approval_id"))
        ]
    if not records:
        raise CommandError(f"no record has the request or approval id {wanted}")
    if arguments.json:
        _print_json_array(records)
    elif wanted.startswith("apr_"):
        print_table([_step(each) for each in records if each["event"] != "sending"])
    else:
        print_table([[label, text] for label, text in _story(records[-1]) if text])
    return 0


def _step(record: JsonObject) -> list[str]:
    if record["event"] == "call":
        what = f"{record['request_id']}: {_outcome(record)} {record.get('served_from', '')}"
    else:
        what = " ".join(
            filter(
                None,
                (
                    record["step"],
                    record.get("name"),
                    record.get("by") and f"by {record['by']}",
                    record.get("reason"),
                ),
            )
        )
    return [record["time"][:19] + "Z", what]


def _outcome(record: JsonObject) -> str:
    if record["event"] == "sending":
        return "sent, no outcome recorded"
    if record.get("code") == "APPROVAL_PENDING":
        return "held for approval"
    return " ".join(str(part) for key in ("outcome", "status", "code") if (part := record.get(key)))


def _call_name(record: JsonObject) -> str:
    if record.get("kind") in ("model", "tool"):
        return f"{record['kind']} {record.get('name')}"
    return " ".join(filter(None, (record.get("method"), record.get("upstream"), record.get("path"))))


def _row(record: JsonObject) -> list[str]:
    counts = {
        "hidden": len(record.get("tools_hidden", [])),
        "removed": sum(not each["allow"] for each in record.get("proposals", [])),
        "masked": sum(record.get("masked", {}).values()),
    }
    facts = [f"{count} {what}" for what, count in counts.items() if count] + record.get("alerts", [])
    facts += sorted({f"would {each['would']}" for each in record.get("observed", [])})
    if served := record.get("served_from"):
        facts.append(f"not sent: {served}")
    if approver := record.get("decided_by"):
        facts.append(f"decided by {approver}")
    notes = ", ".join(facts)
    who = [record.get(key) or "-" for key in ("request_id", "agent", "user")]
    return [record["time"][:19] + "Z", *who, _call_name(record), _outcome(record), notes]


def _story(record: JsonObject) -> Iterator[tuple[str, str | None]]:
    def why(verdict: JsonObject) -> str:
        return " ".join(reason["message"] for reason in verdict["reasons"])

    def arguments(action: JsonObject) -> str:
        return json.dumps(action["arguments"], ensure_ascii=False) if "arguments" in action else ""

    policy = record.get("policy", {})
    given = policy.get("input", {})
    yield "request", f"{record['request_id']} at {record['time']}"
    yield "agent", record.get("agent")
    yield "user", (record.get("user") or "anonymous") + (" (verified)" if record.get("verified") else "")
    yield from ((key, record.get(key)) for key in ("tenant", "session", "trace_id"))
    yield "roles", ", ".join(given.get("user", {}).get("roles", []))
    yield "labels", ", ".join(given.get("context", {}).get("labels", []))
    yield "flags", ", ".join(given.get("context", {}).get("flags", []))
    yield "holds", ", ".join(given.get("context", {}).get("findings", []))
    yield "call", _call_name(record)
    yield "proposed by", record.get("proposed_by")
    yield "upstream", record.get("upstream")
    yield from _route(record.get("route", {}))
    yield "arguments", arguments(given.get("action", {}))
    yield (
        "outcome",
        _outcome(record) + (f" after {record['duration_ms']} ms" if "duration_ms" in record else ""),
    )
    yield "why", record.get("message")
    decided = f", decided by {record['decided_by']}" if record.get("decided_by") else ""
    yield "approval", (record.get("approval_id") or record.get("runaway_approval_id", "")) + decided
    yield "alerts", ", ".join(record.get("alerts", []))
    yield "served from", record.get("served_from")
    yield "offered", ", ".join(record.get("tools_offered", []))
    yield from (("hidden", f"{each['name']}: {why(each)}") for each in record.get("tools_hidden", []))
    for each in record.get("proposals", []):
        text = f"{each['action']['name']} {arguments(each['action'])} {why(each)}"
        yield "proposed" if each["allow"] else "removed", text
    yield from _protection(record)
    if usage := record.get("usage"):
        yield "tokens", f"{usage['input']} in, {usage['output']} out" + " (estimated)" * usage["estimated"]
    yield "cost", record.get("cost")
    yield (
        "revisions",
        f"configuration {record.get('config_revision')}, policy {record.get('policy_revision')}",
    )


def _protection(record: JsonObject) -> Iterator[tuple[str, str]]:
    by_direction: dict[str, list[str]] = {}
    for each in record.get("values", []):
        deed = f"{each['action']} {each['count']} {each['kind']}"
        by_direction.setdefault(each["direction"], []).append(deed)
    yield from (("values", f"{direction}: {', '.join(deeds)}") for direction, deeds in by_direction.items())
    yield "masked", ", ".join(f"{count} {kind}" for kind, count in record.get("masked", {}).items())
    yield "fields", ", ".join(f"{each['action']} {each['path']}" for each in record.get("fields", []))
    yield "result flags", ", ".join(record.get("result_flags", []))


def _route(route: JsonObject) -> Iterator[tuple[str, str | None]]:
    yield from ((key, route.get(key)) for key in ("requested", "rule", "downgraded_to", "translated_to"))
    yield from ((key, ", ".join(route.get(key) or [])) for key in ("findings", "dropped"))
    for each in route.get("attempts", []):
        ending = " ".join(str(each[key]) for key in ("outcome", "status", "why") if each.get(key))
        yield "attempt", f"{each['model']} at {each['upstream']}: {ending}"


def _print_json_array(records: Iterable[JsonObject]) -> None:
    sys.stdout.write("[")
    for position, record in enumerate(records):
        sys.stdout.write(("," if position else "") + "\n" + json.dumps(record))
    sys.stdout.write("\n]\n")
