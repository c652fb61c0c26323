"""Issues, lists and revokes keys through the admin API of a running sidecar."""

import json
import sys
from argparse import Namespace
from urllib.parse import quote, urlencode

from adapters.json_text import JsonObject
from proxy.audit.query.wording import printable
from proxy.cli_support.admin_client import call_admin_api
from proxy.cli_support.errors import CommandError
from proxy.cli_support.tables import print_json_array, print_table
from proxy.config.sections.identity import KEY_PREFIX
from proxy.detection import issued_keys
from proxy.identity import key_text

_AS_GIVEN = ("name", "user", "tenant", "expires_in", "expires_at", "level")
_LISTS = ("models", "tools", "deny_tools")
_COLUMNS = {
    "ID": "id",
    "STATE": "state",
    "AGENT": "agent",
    "USER": "user",
    "TENANT": "tenant",
    "EXPIRES": "expires_at",
    "LAST USED": "last_used_at",
    "NAME": "name",
}


def create(arguments: Namespace) -> int:
    """Prints the key alone to standard output, so that a script can capture it."""
    given = vars(arguments)
    body = {"agent": arguments.named_agent or arguments.of_agent} | {name: given[name] for name in _AS_GIVEN}
    for name in [name for name in _LISTS if given[name] is not None]:
        body[name] = [each.strip() for flag in given[name] for each in flag.split(",") if each.strip()]
    budget = {"total": arguments.budget, "daily": arguments.daily_budget, "monthly": arguments.monthly_budget}
    body["budget"] = _without_unset(budget) or None
    made = call_admin_api(arguments, "POST", "keys", _without_unset(body))
    if arguments.json:
        print(json.dumps(made))
    else:
        until = f"until {made['expires_at']}" if made["expires_at"] else "without an expiry"
        print(f"Issued {made['id']} for {made['agent']}, {until}. It is not shown again:", file=sys.stderr)
        print(made["key"])
    return 0


def list_keys(arguments: Namespace) -> int:
    given = vars(arguments)
    query = {"agent": arguments.of_agent} | {name: given[name] for name in ("user", "tenant", "state")}
    keys: list[JsonObject] = []
    while True:
        page = call_admin_api(arguments, "GET", f"keys?{urlencode(_without_unset(query), errors='replace')}")
        keys += page["keys"]
        if not page["next"]:
            break
        query["after"] = page["next"]
    keys.sort(key=lambda key: key["created_at"])
    if arguments.json:
        print_json_array(keys)
    elif keys:
        print_table([list(_COLUMNS), *([_cell(key, name) for name in _COLUMNS.values()] for key in keys)])
    else:
        print("No issued key was found.")
    return 0


def _cell(key: JsonObject, name: str) -> str:
    return " > ".join(key["chain"]) if name == "agent" else key[name] or "-"


def revoke(arguments: Namespace) -> int:
    given = arguments.id.strip()
    if issued_keys.IN_TEXT.fullmatch(given):
        given = key_text.id_of(given)
    elif given.startswith(KEY_PREFIX):
        raise CommandError("this is not an issued key; to revoke a configured one, take it out of `key`")
    done = call_admin_api(arguments, "DELETE", f"keys/{quote(given, safe='', errors='replace')}")
    print(json.dumps(done) if arguments.json else printable(f"Revoked {done['id']} of {done['agent']}."))
    return 0


def _without_unset(members: JsonObject) -> JsonObject:
    return {name: value for name, value in members.items() if value is not None}
