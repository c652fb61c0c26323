"""Sets, lists and lifts suspensions through the admin API of a running sidecar."""

import json
import sys
from argparse import Namespace
from urllib.parse import quote, urlencode

from adapters.json_text import JsonObject
from proxy.audit import times
from proxy.audit.query.wording import printable
from proxy.cli_support.admin_client import call_admin_api
from proxy.cli_support.errors import CommandError
from proxy.cli_support.tables import print_table
from proxy.features.suspensions.suspension import Target


def suspend(arguments: Namespace) -> int:
    """Sets a suspension. The exit status is 1 if other sidecars may not have it."""
    if not (named := _named_in(arguments)):
        flags = "--agent, --user, --session, --tool, --model or --tenant"
        raise CommandError(f"say what to suspend with {flags}; `sidegate suspend list` shows what is")
    if not arguments.reason:
        raise CommandError("say why with --reason; nothing is suspended yet")
    terms = {name: getattr(arguments, name) for name in ("reason", "expires_in", "expires_at", "force")}
    made = call_admin_api(arguments, "POST", "suspensions", named | terms)
    until = f" until {_time_in(made, 'expires_at')}" if made["expires_at"] else ""
    lines = [f"Suspended {_target_of(made)}{until}.", f"To lift it: sidegate suspend lift {made['id']}"]
    _print(arguments, made, lines)
    return 0 if made["shared"] else 1


def list_suspensions(arguments: Namespace) -> int:
    found = call_admin_api(arguments, "GET", f"suspensions?{urlencode(_named_in(arguments))}")
    if arguments.json:
        print(json.dumps(found))
    elif found["suspensions"]:
        print_table([["ID", "WHAT", "SINCE", "UNTIL", "BY", "REASON"], *map(_row, found["suspensions"])])
    else:
        print("Nothing is suspended.")
    if not found["shared"]:
        _warn("The store cannot be read, so this is only what this sidecar knows.")
    return 0


def lift(arguments: Namespace) -> int:
    lifted = call_admin_api(arguments, "DELETE", f"suspensions/{quote(arguments.id, safe='')}")
    _print(arguments, lifted, [f"Lifted the suspension of {_target_of(lifted)}."])
    return 0


def _named_in(arguments: Namespace) -> JsonObject:
    given = {kind: getattr(arguments, f"of_{kind}") for kind in Target._fields}
    return {kind: name for kind, name in given.items() if name is not None}


def _print(arguments: Namespace, response: JsonObject, lines: list[str]) -> None:
    print(json.dumps(response) if arguments.json else "\n".join(map(printable, lines)))
    for warning in response["warnings"]:
        _warn(warning)


def _warn(text: str) -> None:
    print(f"warning: {printable(text)}", file=sys.stderr)


def _target_of(shown: JsonObject) -> str:
    return Target(*map(shown.get, Target._fields)).described()


def _time_in(shown: JsonObject, member: str) -> str:
    return times.to_the_second(shown[member]) if shown[member] else "-"


def _row(shown: JsonObject) -> list[str]:
    times_shown = [_time_in(shown, each) for each in ("created_at", "expires_at")]
    return [shown["id"], _target_of(shown).removeprefix("the "), *times_shown, shown["by"], shown["reason"]]
