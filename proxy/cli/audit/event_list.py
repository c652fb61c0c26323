"""Prints the audit records that are not calls: revisions, approvals, shadow results and reads of the log."""

import json
from collections.abc import Iterable, Iterator

from adapters.json_text import JsonObject
from proxy.audit import times
from proxy.audit.query import wording
from proxy.cli_support.tables import as_text, print_table


def print_events(records: Iterable[JsonObject]) -> None:
    rows = [["TIME", "CHAIN", "EVENT", "WHAT"]]
    for record in records:
        first, *more = _LINES.get(record["event"], _members)(record)
        rows.append([times.to_the_second(record["time"]), record["chain"], record["event"], first])
        rows += (["", "", "", f"  {line}"] for line in more)
    print_table(rows)


def _revision(record: JsonObject) -> Iterator[str]:
    mode = ", observing" if record.get("mode") == "observe" else ""
    yield f"{record['cause']}: {wording.revisions(record)}{mode}"
    for each in record.get("changes", []):
        if "file" in each:
            yield f"{each['file']}:"
            yield from (f"  {line}".expandtabs(4) for line in each["diff"].rstrip("\n").split("\n"))
        else:
            yield f"{each['setting']}: {_setting(each['before'])} -> {_setting(each['after'])}"
    if more := record.get("more_changes"):
        yield f"and {more} more changes"


def _shadow(record: JsonObject) -> Iterator[str]:
    yield f"{record['request_id']} of {record['agent']}"
    yield from map(wording.shadow_change, record["changes"])


def _approval(record: JsonObject) -> Iterator[str]:
    yield " ".join(filter(None, (record["approval_id"], wording.approval(record), record.get("reason"))))


def _tool_definition(record: JsonObject) -> Iterator[str]:
    muted = f"; more are muted until {record['muted_until']}" if "muted_until" in record else ""
    yield f"{record['name']} {record['step']}{muted}"
    for each in record["differences"]:
        yield f"{each['path']}: {each.get('before', '(not set)')} -> {each.get('after', '(not set)')}"
    if more := record.get("more_differences"):
        yield f"and {more} more differences"


def _members(record: JsonObject) -> Iterator[str]:
    members = wording.own_members(record).items()
    yield ", ".join(f"{key}: {as_text(each)}" for key, each in members if each is not None)


def _setting(value: object) -> str:
    return "(not set)" if value is None else json.dumps(value, ensure_ascii=False)


_LINES = {
    "revision": _revision,
    "shadow": _shadow,
    "approval": _approval,
    "tool_definition": _tool_definition,
}
