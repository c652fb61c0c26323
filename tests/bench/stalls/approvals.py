"""Measures what callers who wait for approval add to the CPU time of another caller's keyed write."""

import http.client
import json
import statistics
import sys
import time
import uuid
from contextlib import ExitStack, closing, contextmanager
from urllib.request import Request, urlopen

from tests.bench.pressure import gauges
from tests.bench.rig import KEY, meets
from tests.support.programs import eventually

WAITING = 300
WRITES = 60
ROUNDS = 3
_PAUSE = 0.02
"""Seconds between writes. What the waiting costs meanwhile is charged to the writes too."""
_ADMIN_TOKEN = "made-up-admin-token"


def _connection(server):
    return closing(http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60))


def _cpu_per_write(server):
    """Returns the sidecar's CPU time for one keyed write, in milliseconds."""
    with _connection(server) as connection:
        before = server.cpu_seconds()
        for _ in range(WRITES):
            headers = KEY | {"X-Sidegate-User": "u1", "Idempotency-Key": uuid.uuid4().hex}
            connection.request("POST", "/tools/crm.note", b'{"text": "Delivered."}', headers)
            response = connection.getresponse()
            if (body := response.read()) and response.status != 200:
                sys.exit(f"a keyed write failed: {body}")
            time.sleep(_PAUSE)
        return (server.cpu_seconds() - before) / WRITES * 1000


def _pending(server):
    request = Request(
        f"{server.admin_url}/api/approvals", headers={"Authorization": f"Bearer {_ADMIN_TOKEN}"}
    )
    return len(json.load(urlopen(request))["approvals"])


@contextmanager
def _callers_waiting(server):
    """Keeps the callers waiting, each for an approval of its own."""
    with ExitStack() as stack:
        for number in range(WAITING):
            headers = KEY | {"X-Sidegate-User": f"u{number + 2}"}
            stack.enter_context(_connection(server)).request("POST", "/tools/crm.refund", b"{}", headers)
        eventually(lambda: gauges(server)["Slots"] == _pending(server) == WAITING, 120)
        time.sleep(1)
        yield
        if gauges(server)["Slots"] != WAITING:
            sys.exit("not every caller was still waiting")
    eventually(lambda: not gauges(server)["Slots"])


def approvals(rig, options):
    upstream, ratios = rig.mock_model(), {}
    print(
        f"\n| CPU of a keyed write | Alone | Beside {WAITING} waiting callers | Ratio |\n" + "|---" * 4 + "|"
    )
    for name, state in (
        ("Embedded", {"dir": "approvals"}),
        ("Redis", {"redis": rig.redis().url, "timeout": "20s"}),
    ):
        server = rig.sidegate(
            upstream,
            state=state,
            admin={"token": _ADMIN_TOKEN},
            approvals={"wait": "10m"},
            agents={"bench": {"bulkhead": {"concurrent": 2 * WAITING}}},
            tools={
                "crm.note": {"upstream": "crm", "request": "POST /notes"},
                "crm.refund": {"upstream": "crm", "request": "POST /refunds", "requires_confirmation": True},
            },
        )
        _cpu_per_write(server)  # The first writes open the store and import what they need.
        alone = statistics.median(_cpu_per_write(server) for _ in range(ROUNDS))
        with _callers_waiting(server):
            beside = statistics.median(_cpu_per_write(server) for _ in range(ROUNDS))
        ratios[f"CPU ratio beside waiting callers, {name}"] = (beside / alone, 2.0)
        print(f"| {name} | {alone:.1f} ms | {beside:.1f} ms | {beside / alone:.2f} |", flush=True)
    return [], meets(ratios)
