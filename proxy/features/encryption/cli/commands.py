"""Shows and finishes a rotation of keys through the admin API of a running sidecar."""

import json
from argparse import Namespace

from adapters.json_text import JsonObject
from proxy.cli_support.admin_client import call_admin_api
from proxy.cli_support.tables import counted, print_table

_TIMEOUT = 3600.0
"""The seconds that a command waits, since the sidecar goes through every stored value."""


def status(arguments: Namespace) -> int:
    _print(arguments, call_admin_api(arguments, "GET", "encryption", timeout=_TIMEOUT))
    return 0


def reencrypt(arguments: Namespace) -> int:
    """Returns 1 if anything still needs another key than the first, so that a script removes no key."""
    found = call_admin_api(arguments, "POST", "encryption/reencrypt", timeout=_TIMEOUT)
    if not arguments.json:
        print(f"Encrypted {counted(found['reencrypted'], 'value')} under the first key.")
    _print(arguments, found)
    is_done = all(each["encrypts"] or each["removable"] for each in found["keys"])
    return 0 if is_done and not found["unencrypted"] else 1


def _print(arguments: Namespace, found: JsonObject) -> None:
    if arguments.json:
        print(json.dumps(found))
        return
    rows = [[key["id"], key["source"] or "-", f"{key['values']:,}", _state_of(key)] for key in found["keys"]]
    if rows:
        print_table([["KEY", "SOURCE", "VALUES", "STATE"], *rows])
    else:
        print("There is no key, and nothing is encrypted.")
    if found["unencrypted"]:
        print(f"Not encrypted: {counted(found['unencrypted'], 'value')}.")


def _state_of(key: JsonObject) -> str:
    if key["source"] is None:
        states = ["missing here"]
    elif key["encrypts"]:
        states = ["encrypts"]
    else:
        states = ["can be removed" if key["removable"] else "still needed"]
    if key["others_encrypting"]:
        states.append(f"first at {counted(key['others_encrypting'], 'other sidecar')}")
    if key["others_lacking"]:
        states.append(f"missing at {counted(key['others_lacking'], 'other sidecar')}")
    return ", ".join(states)
