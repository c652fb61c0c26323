"""`sidegate audit show` prints a call within its trace, and why the call ended as it did."""

import json
from argparse import Namespace
from collections.abc import Iterator

from adapters.json_text import JsonObject
from proxy.audit import times
from proxy.audit.log import terms
from proxy.audit.query import search, trace, wording
from proxy.audit.query.wording import printable
from proxy.cli.audit.log_folder import log_folder
from proxy.cli_support.errors import CommandError
from proxy.cli_support.tables import print_json_array, print_table

_OWN_IDS = ("request_id", "approval_id", "runaway_approval_id")
_WITH_AN_ID = ("model", "execution", "delegation")
_UNREMARKABLE = ("", "ok", "allowed", "hidden", "would hide")


def show(arguments: Namespace) -> int:
    wanted, own, found = arguments.request_id, [], None
    with log_folder(arguments) as folder:
        if arguments.json and not arguments.trace:
            own = search.of_id(folder, wanted, _OWN_IDS)
        else:
            found = trace.of(folder, wanted)
    if own:
        print_json_array(own)
    elif found is None:
        raise CommandError(f"no record has the request or approval id {printable(wanted)}")
    elif arguments.json:
        print(json.dumps(found))
    else:
        _print(found, wanted)
    return 0


def _print(found: JsonObject, wanted: str) -> None:
    rows = [row for step in found["steps"] for row in _rows(step)]
    if found["truncated"]:
        rows.append(["", "...", f"The trace has more than these {trace.MAX_RECORDS:,} records."])
    print_table(rows)
    calls = (each for each in reversed(found["records"]) if each["event"] in terms.CALL_EVENTS)
    if call := next((each for each in calls if each.get("request_id") == wanted), None):
        print()
        print_table([[label, text] for label, text in _summary(call) if text])


def _rows(step: JsonObject) -> Iterator[list[str]]:
    title, text, details = step["title"], step["text"], step["facts"]
    if step["step"] == "approval":  # An approval's title already has its verdict.
        title, text = f"{title} {text}", ""
    elif step["verdict"] not in _UNREMARKABLE:
        title += f" [{step['verdict']}]"
    if step["step"] in _WITH_AN_ID:
        title += f" ({step['request_id']})"
    indent = "    " * step.get("depth", 0)
    whose = f"{step['agent']}: " if indent else ""
    yield [times.to_the_second(step["time"]), step["step"], f"{indent}{whose}{title}"]
    # The bar keeps a line of recorded text from passing for a line of this table.
    yield from (["", "", f"{indent}| {line}"] for line in (text.split("\n") if text else ()))
    yield from (["", "", f"{indent}{label}: {each}"] for label, each in details.items())


def _summary(record: JsonObject) -> Iterator[tuple[str, str | None]]:
    policy = record.get("policy", {})
    given = policy.get("input", {})
    yield "request", f"{record['request_id']} at {record['time']}"
    yield "agent", record.get("agent")
    yield "chain", " > ".join(record.get("agent_chain", []))
    yield "delegated by", record.get("delegated_by")
    yield "user", (record.get("user") or "anonymous") + (" (verified)" if record.get("verified") else "")
    yield from ((key, record.get(key)) for key in ("tenant", "session", "trace_id"))
    yield "roles", ", ".join(given.get("user", {}).get("roles", []))
    yield "labels", ", ".join(given.get("context", {}).get("labels", []))
    yield "flags", ", ".join(given.get("context", {}).get("flags", []))
    yield from (("flagged by", wording.flag_source(each)) for each in record.get("flag_sources", []))
    yield from (("data label", wording.label_source(each)) for each in record.get("label_sources", []))
    yield "holds", ", ".join(given.get("context", {}).get("findings", []))
    yield "call", wording.call_name(record)
    yield "proposed by", record.get("proposed_by")
    yield "upstream", record.get("upstream")
    yield from _route(record.get("route", {}))
    yield "arguments", wording.arguments(given.get("action", {}))
    yield "outcome", wording.timed_outcome(record)
    yield "why", record.get("message")
    yield from (("would", wording.observed_action(each)) for each in record.get("observed", []))
    decided = f", decided by {record['decided_by']}" if record.get("decided_by") else ""
    yield "approval", (record.get("approval_id") or record.get("runaway_approval_id", "")) + decided
    yield from (("asked because", each["message"]) for each in policy.get("confirm_reasons", []))
    yield "alerts", ", ".join(record.get("alerts", []))
    yield "served from", record.get("served_from")
    yield from _redaction(record)
    yield "tokens", wording.tokens(record)
    yield "cost", record.get("cost")
    yield "revisions", wording.revisions(record)


def _redaction(record: JsonObject) -> Iterator[tuple[str, str]]:
    by_direction: dict[str, list[str]] = {}
    for each in record.get("values", []):
        action = f"{each['action']} {each['count']} {each['kind']}"
        by_direction.setdefault(each["direction"], []).append(action)
    yield from (
        ("values", f"{direction}: {', '.join(actions)}") for direction, actions in by_direction.items()
    )
    yield "masked", ", ".join(f"{count} {kind}" for kind, count in record.get("masked", {}).items())
    yield "fields", ", ".join(f"{each['action']} {each['path']}" for each in record.get("fields", []))
    yield "result flags", ", ".join(record.get("result_flags", []))
    yield "result labels", ", ".join(record.get("result_labels", []))


def _route(route: JsonObject) -> Iterator[tuple[str, str | None]]:
    yield from ((key, route.get(key)) for key in ("requested", "rule", "downgraded_to", "translated_to"))
    yield from ((key, ", ".join(route.get(key) or [])) for key in ("findings", "dropped"))
    for each in route.get("attempts", []):
        ending = " ".join(str(each[key]) for key in ("outcome", "status", "why") if each.get(key))
        yield "attempt", f"{each['model']} at {each['upstream']}: {ending}"
