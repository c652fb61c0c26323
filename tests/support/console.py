"""A sidecar with something for the console to show, and Chromium to show it in."""

import json
from contextlib import contextmanager

from tests.support import endpoints
from tests.support.programs import program
from tests.support.sidecar import merged

TOKEN = endpoints.ADMIN["Authorization"].removeprefix("Bearer ")
TOOLS = {
    "refund": {"requires_confirmation": True, "sensitive": ["pin"]},
    "for_managers": {"requires_confirmation": True, "approvers": {"roles": ["manager"]}},
    "look": {"permission": "read_only"},
    "export": {},
}


def configuration(url, **sections):
    levels = {"default": "execution", "manager": "execution", "auditor": "read_only", "root": "admin"}
    config = endpoints.tools_configuration(
        url,
        TOOLS,
        roles={name: {"level": level} for name, level in levels.items()},
        users={"rivals-boss": {"tenant": "rival", "roles": ["root"]}},
        audit={"text": True},
        models={"small": {"upstream": "openai", "price": {"input": 1000, "output": 2000}}},
        agents={
            "support": {"budget": {"daily": 5000, "monthly": 90000}},
            "trial": {"key": "sg-trial-key", "mode": "observe"},
        },
    )
    return merged(config, sections)


def stated(user, tenant="acme"):
    return {"X-Sidegate-User": user, "X-Sidegate-Tenant": tenant}


def hold(sidecar, arguments, tool="refund", user=None, tenant="acme"):
    """Returns the approval's id. Bytes are sent as they are."""
    response = sidecar.post(f"/tools/crm.{tool}", arguments, stated(user or endpoints.someone(), tenant))
    return response.json["data"]["approval_id"]


def call_line(time, seq=1, chain="0000000a", **members):
    """Returns a call's record as another sidecar's chain would have it, apart from its hashes."""
    frame = {"version": 1, "chain": chain, "seq": seq, "time": time, "event": "call"}
    usual = {"request_id": f"req_{chain}{seq}", "agent": "billing", "outcome": "ok", "duration_ms": 100}
    return json.dumps(frame | usual | members | {"prev": "", "hash": ""}, separators=(",", ":")) + "\n"


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright  # Only these tests need it.

    executable = program("chromium")
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable, args=[only_loopback, "--disable-quic"]
        )
        yield browser
        browser.close()
