"""Lists and erases a user's memory through the admin API of a running sidecar."""

import json
from argparse import Namespace
from urllib.parse import urlencode

from adapters.json_text import JsonObject
from proxy.audit.query.wording import printable
from proxy.cli_support.admin_client import call_admin_api
from proxy.cli_support.tables import print_table

_COLUMNS = ("updated_at", "agent", "kind", "session", "key", "value")


def list_memories(arguments: Namespace) -> int:
    found = _call(arguments, "GET")
    if arguments.json:
        print(json.dumps(found))
    elif found["memories"]:
        rows = ([each[key] or "-" for key in _COLUMNS] for each in found["memories"])
        print_table([["UPDATED", "AGENT", "KIND", "SESSION", "KEY", "VALUE"], *rows])
    else:
        print(f"Nothing is remembered of {_whom(found)}.")
    return 0


def erase(arguments: Namespace) -> int:
    done = _call(arguments, "DELETE")
    runs = f" Records of runs: {done['runs']}." if done.get("runs") else ""
    print(json.dumps(done) if arguments.json else f"Values erased: {done['erased']}, of {_whom(done)}.{runs}")
    return 0


def _call(arguments: Namespace, method: str) -> JsonObject:
    given = {"user": arguments.user, "tenant": arguments.tenant, "agent": arguments.of_agent}
    given["no_tenant"] = arguments.no_tenant
    query = urlencode({key: each for key, each in given.items() if each is not None}, errors="replace")
    return call_admin_api(arguments, method, f"memory?{query}")


def _whom(response: JsonObject) -> str:
    """Returns a phrase that names the user with their tenant.

    The same id under another tenant is another person, which is easily overlooked.
    """
    tenant = f"of the tenant {response['tenant']}" if response["tenant"] else "without a tenant"
    agent = f", by the agent {response['agent']}" if response["agent"] else ""
    return printable(f"the user {response['user']} {tenant}{agent}")
