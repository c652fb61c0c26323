"""Lists, shows and decides approvals through the admin API of a running sidecar."""

import json
from argparse import Namespace
from urllib.parse import quote

from adapters.json_text import JsonObject
from proxy.cli_support.admin_client import call_admin_api
from proxy.cli_support.tables import as_text, print_table

_SHOWN_OF_ARGUMENTS = _SHOWN_OF_REASONS = 60
_RUNAWAY_COUNTS = ("steps", "tokens", "repeats", "failures")


def list_approvals(arguments: Namespace) -> int:
    found = call_admin_api(arguments, "GET", f"approvals?state={quote(arguments.state)}")
    if arguments.json:
        print(json.dumps(found))
    elif found["approvals"]:
        header = ["ID", "STATE", "EXPIRES", "AGENT", "USER", "TOOL", "ARGUMENTS", "WHY"]
        print_table([header, *map(_row, found["approvals"])])
    else:
        print("No approvals." if arguments.state == "all" else f"No {arguments.state} approvals.")
    return 0


def show(arguments: Namespace) -> int:
    return _print(arguments, call_admin_api(arguments, "GET", f"approvals/{quote(arguments.id, safe='')}"))


def decide(arguments: Namespace) -> int:
    path = f"approvals/{quote(arguments.id, safe='')}/{arguments.verb}"
    return _print(arguments, call_admin_api(arguments, "POST", path, {"reason": arguments.reason}))


def _print(arguments: Namespace, approval: JsonObject) -> int:
    if arguments.json:
        print(json.dumps(approval))
        return 0
    fields = approval | approval.get("progress", {})
    failures = fields.pop("last_failures", [])
    why = [["why", f"{each['message']} ({each['code']})"] for each in fields.pop("confirm_reasons", [])]
    needs = [["needs", _group_of(each)] for each in fields.pop("approvers", [])]
    is_a_runaway = fields.pop("progress", None) is not None
    blank: list[object] = [None, [], {}] if is_a_runaway else [None, []]  # A call's `{}` is worth seeing.
    rows = [[key, as_text(value)] for key, value in fields.items() if value not in blank]
    print_table(rows + why + needs + [["failed", " ".join(map(str, each.values()))] for each in failures])
    return 0


def _row(approval: JsonObject) -> list[str]:
    state = f"done, {approval['outcome']}" if approval["state"] == "done" else approval["state"]
    whose = [approval.get(key) or "-" for key in ("expires_at", "agent", "user")]
    progress = approval.get("progress")
    what = _of_runaway(progress) if progress else [_tool_of(approval), _arguments_of(approval)]
    return [approval["id"], state, *whose, *what, _why_of(approval)]


def _why_of(approval: JsonObject) -> str:
    text = " ".join(each["message"] for each in approval.get("confirm_reasons", []))
    return f"{text[:_SHOWN_OF_REASONS]}..." if len(text) > _SHOWN_OF_REASONS else text or "-"


def _group_of(group: JsonObject) -> str:
    people = ["an admin"] * group["admin"] + ["the call's own user"] * group["user"]
    who = " or ".join([*people, *(f"the role {each}" for each in group["roles"])])
    return f"{who}: approved by {group['approved_by']}" if group["approved_by"] else who


def _of_runaway(progress: JsonObject) -> list[str]:
    counts = [f"{name} {progress[name]}" for name in _RUNAWAY_COUNTS if progress[name]]
    return [f"(runaway: {', '.join(progress['reached'])})", ", ".join(counts)]


def _tool_of(approval: JsonObject) -> str:
    tool, flags = approval.get("tool") or "-", ", ".join(approval.get("flags", []))
    if approval["kind"] == "change":
        return f"{tool} (registry)"
    return f"{tool} ({flags})" if flags and approval["kind"] != "session" else tool


def _arguments_of(approval: JsonObject) -> str:
    if approval.get("unreadable"):
        return "(cannot be decrypted; see `encryption status`)"
    given = approval.get("arguments", "")
    text = as_text(given or "")
    if given is None or len(text) > _SHOWN_OF_ARGUMENTS:  # The API's list omits long arguments.
        return f"{text[:_SHOWN_OF_ARGUMENTS]}... (see `approvals show`)"
    return text
