"""`sidegate memory`."""

import json
from argparse import Namespace
from urllib.parse import urlencode

from adapters.json_text import JsonObject
from proxy.cli.admin_api import ask
from proxy.cli.tables import print_table, printable

_COLUMNS = ("updated_at", "agent", "kind", "session", "key", "value")


def list_memories(arguments: Namespace) -> int:
    found = _ask(arguments, "GET")
    if arguments.json:
        print(json.dumps(found))
    elif found["memories"]:
        rows = ([each[key] or "-" for key in _COLUMNS] for each in found["memories"])
        print_table([["UPDATED", "AGENT", "KIND", "SESSION", "KEY", "VALUE"], *rows])
    else:
        print(f"Nothing is remembered of {_whom(found)}.")
    return 0


def erase(arguments: Namespace) -> int:
    done = _ask(arguments, "DELETE")
    runs = f" Records of runs: {done['runs']}." if done.get("runs") else ""
    print(json.dumps(done) if arguments.json else f"Values erased: {done['erased']}, of {_whom(done)}.{runs}")
    return 0


def _ask(arguments: Namespace, method: str) -> JsonObject:
    given = {"user": arguments.user, "tenant": arguments.tenant, "agent": arguments.of_agent}
    given["no_tenant"] = arguments.no_tenant
    query = urlencode({key: each for key, each in given.items() if each is not None}, errors="replace")
    return ask(arguments, method, f"memory?{query}")


def _whom(answer: JsonObject) -> str:
    """The same id under another tenant is another person, which is easily overlooked."""
    tenant = f"of the tenant {answer['tenant']}" if answer["tenant"] else "without a tenant"
    agent = f", by the agent {answer['agent']}" if answer["agent"] else ""
    return printable(f"the user {answer['user']} {tenant}{agent}")
