"""`sidegate approvals`: the admin API of a running sidecar, from a terminal."""

import http.client
import json
import os
from argparse import Namespace
from urllib.parse import quote, urlsplit

from adapters.json_text import JsonObject
from proxy.cli.main import CommandError
from proxy.cli.source import source_of
from proxy.cli.tables import print_table
from proxy.config import loader
from proxy.config.document import ConfigError

TOKEN_VARIABLE = "SIDEGATE_APPROVER_TOKEN"
_PATIENCE = 30.0
_SHOWN_OF_ARGUMENTS = 60


def list_approvals(arguments: Namespace) -> int:
    found = _ask(arguments, "GET", f"?state={quote(arguments.state)}")
    if arguments.json:
        print(json.dumps(found))
    elif found["approvals"]:
        header = ["ID", "STATE", "EXPIRES", "AGENT", "USER", "TOOL", "ARGUMENTS"]
        print_table([header, *map(_row, found["approvals"])])
    else:
        print("No approvals." if arguments.state == "all" else f"No {arguments.state} approvals.")
    return 0


def show(arguments: Namespace) -> int:
    return _print(arguments, _ask(arguments, "GET", f"/{quote(arguments.id, safe='')}"))


def decide(arguments: Namespace) -> int:
    path = f"/{quote(arguments.id, safe='')}/{arguments.verb}"
    return _print(arguments, _ask(arguments, "POST", path, {"reason": arguments.reason}))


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


def _ask(arguments: Namespace, method: str, below: str, body: JsonObject | None = None) -> JsonObject:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    try:
        admin = loader.admin(source_of(arguments), with_token=not token)
    except ConfigError as error:
        raise CommandError(error) from None
    token = token or (admin.token.get_secret_value() if admin.token else "")
    if not token:
        raise CommandError(f"set `admin.token` in the configuration, or put your own JWT in {TOKEN_VARIABLE}")
    url = arguments.url or admin.listen.local_url
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        connection = kind(parts.netloc, timeout=_PATIENCE)
        target = f"{parts.path.rstrip('/')}/api/approvals{below}"
        connection.request(
            method, target, json.dumps(body) if body else None, {"Authorization": f"Bearer {token}"}
        )
        response = connection.getresponse()
        answer: JsonObject = json.loads(response.read())
    except (OSError, ValueError, http.client.HTTPException):
        raise CommandError(f"no sidecar's admin port answers at {url}; start it, or pass --url") from None
    if response.status >= 400:
        raise CommandError(answer.get("error", {}).get("message", f"the server answered {response.status}"))
    return answer
