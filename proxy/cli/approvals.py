"""`sidegate approvals`."""

import json
from argparse import Namespace
from urllib.parse import quote

from adapters.json_text import JsonObject
from proxy.cli.admin_api import ask
from proxy.cli.tables import print_table

_SHOWN_OF_ARGUMENTS = 60


def list_approvals(arguments: Namespace) -> int:
    found = ask(arguments, "GET", f"approvals?state={quote(arguments.state)}")
    if arguments.json:
        print(json.dumps(found))
    elif found["approvals"]:
        header = ["ID", "STATE", "EXPIRES", "AGENT", "USER", "TOOL", "ARGUMENTS"]
        print_table([header, *map(_row, found["approvals"])])
    else:
        print("No approvals." if arguments.state == "all" else f"No {arguments.state} approvals.")
    return 0


def show(arguments: Namespace) -> int:
    return _print(arguments, ask(arguments, "GET", f"approvals/{quote(arguments.id, safe='')}"))


def decide(arguments: Namespace) -> int:
    path = f"approvals/{quote(arguments.id, safe='')}/{arguments.verb}"
    return _print(arguments, ask(arguments, "POST", path, {"reason": arguments.reason}))


def _print(arguments: Namespace, approval: JsonObject) -> int:
    if arguments.json:
        print(json.dumps(approval))
    else:
        facts = approval | approval.get("progress", {})
        failures = facts.pop("last_failures", [])
        rows = [
            [key, _text(value)]
            for key, value in facts.items()
            if value not in (None, []) and key != "progress"
        ]
        if "progress" in approval:
            rows = [row for row in rows if row[1] != "{}"]
        print_table(rows + [["failed", " ".join(map(str, each.values()))] for each in failures])
    return 0


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _row(approval: JsonObject) -> list[str]:
    given = _text(approval.get("arguments", "") or "")
    if len(given) > _SHOWN_OF_ARGUMENTS or approval.get("arguments", "") is None:
        given = f"{given[:_SHOWN_OF_ARGUMENTS]}... (see `approvals show`)"
    flags = ", ".join(approval.get("flags", []))
    note = {"change": " (registry)"}.get(
        approval["kind"], f" ({flags})" * bool(flags and approval["kind"] != "session")
    )
    cells = [approval.get(key) or "-" for key in ("id", "state", "expires_at", "agent", "user", "tool")]
    if approval["state"] == "done":
        cells[1] = f"done, {approval['outcome']}"
    if progress := approval.get("progress"):
        counts = (
            f"{name} {progress[name]}"
            for name in ("steps", "tokens", "repeats", "failures")
            if progress[name]
        )
        return [*cells[:-1], f"(runaway: {', '.join(progress['reached'])})", ", ".join(counts)]
    return [*cells[:-1], cells[-1] + note, given]
