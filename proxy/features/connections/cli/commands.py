"""Lists and revokes users' connections through the admin API of a running sidecar."""

import json
from argparse import Namespace
from urllib.parse import quote, urlencode

from adapters.json_text import JsonObject
from proxy.cli_support.admin_client import call_admin_api
from proxy.cli_support.tables import print_table

_COLUMNS = ("id", "upstream", "agent", "tenant", "user")


def list_connections(arguments: Namespace) -> int:
    found = _call(arguments, "GET", "connections")
    if arguments.json:
        print(json.dumps(found))
    elif rows := found["connections"]:
        _print(rows, {"STATE": "state", "CONNECTED": "created_at", "SCOPE": "scope"})
        if found["total"] > len(rows):
            print(f"These are the first {len(rows)} of {found['total']}. Narrow the list with --user.")
    else:
        print("There are no such connections.")
    return 0


def revoke(arguments: Namespace) -> int:
    path = (
        "connections"
        if arguments.id is None
        else f"connections/{quote(arguments.id, safe='', errors='replace')}"
    )
    done = _call(arguments, "DELETE", path)
    if arguments.json:
        print(json.dumps(done))
    elif done["revoked"]:
        rows = [each | {"where": _where(each)} for each in done["revoked"]]
        _print(rows, {"REVOKED": "where"})
    else:
        print("There are no such connections, so none was revoked.")
    return 0 if done["revoked"] else 1


def _where(revoked: JsonObject) -> str:
    return "here and at the server" if revoked["revoked_at_server"] else "here only"


def _print(rows: list[JsonObject], further: dict[str, str]) -> None:
    columns = {key.upper(): key for key in _COLUMNS} | further
    print_table([list(columns), *([each[key] or "-" for key in columns.values()] for each in rows)])


def _call(arguments: Namespace, method: str, path: str) -> JsonObject:
    given = {key: getattr(arguments, key) for key in ("user", "tenant", "upstream")} | {
        "agent": arguments.of_agent
    }
    query = urlencode({key: each for key, each in given.items() if each is not None}, errors="replace")
    return call_admin_api(arguments, method, f"{path}?{query}" if query else path)
