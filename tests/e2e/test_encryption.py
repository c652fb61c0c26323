"""No stored byte shows an argument or a result, and an operator can rotate the key or lose it and recover."""

import json

import pytest
import redis

from tests.support import runs
from tests.support.ciphertexts import KEY, OTHER_KEY, revealed, revealed_file
from tests.support.endpoints import admin, decide
from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sidecar import CHAT, command, merged, prompt

IDA = {"X-Sidegate-Key": "sg-desk", "X-Sidegate-User": "ida", "X-Sidegate-Tenant": "acme"}
KEYED = IDA | {"Idempotency-Key": "k-1"}
ARGUMENTS = ["held", "approved", "failed", "paged", "proposed", "stepped"]
RESULTS = ["keyed", "refunded", "rows", "cached", "got"]
TOOLS = {
    "rows": {"permission": "read_only", "page_size": 1},
    "rate": {"permission": "read_only", "cache": "1h", "data_labels": ["fx"]},
    "cancel": {"requires_confirmation": True},
    "flaky": {"idempotent": True, "retry": {"attempts": 1}},
}


def canary(name):
    return f"zq{name}金丝雀"


def configuration(url, state):
    tools = {
        f"crm.{name}": {"upstream": "crm", "request": f"POST /{name}"} | each for name, each in TOOLS.items()
    }
    config = merged(runs.runner_configuration(url, runs.agent("desk")), {"state": state, "tools": tools})
    for tool in config["tools"].values():
        tool["audit"] = "minimal"  # The audit log has its own rules, and is searched too.
    config["agents"]["desk"]["tools"].append("local")
    config["tools"]["local"] = {"requires_confirmation": True, "audit": "minimal"}
    return config


def script(upstream, *turns):
    results = {"close": "keyed", "refund": "refunded", "rate": "cached", "get": "got"}
    tools = {name: {"word": canary(word)} for name, word in results.items()}
    tools |= {"rows": ["first", canary("rows")], "flaky": lambda exchange: exchange.send(b"{}", 500)}
    runs.script(upstream, *turns, tools=tools)


def call(sidecar, tool, word, headers=IDA):
    return sidecar.post(f"/tools/crm.{tool}", {"id": canary(word)}, headers)


def plant(sidecar, upstream):
    """Makes Sidegate store each canary, and returns what a caller needs in order to come back."""
    stepped = {"id": canary("stepped")}
    script(
        upstream,
        ("local", {"id": canary("proposed")}),
        ("crm_get", stepped),
        ("crm_refund", stepped),
        "Done.",
    )
    offered = [{"type": "function", "function": {"name": "local"}}]
    assert b"apr_" in sidecar.post(CHAT, prompt(model="gpt", tools=offered), IDA).body
    approved = call(sidecar, "refund", "approved").json["data"]["approval_id"]
    decide(sidecar, approved)
    eventually(lambda: sidecar.get(f"/approvals/{approved}", IDA).status == 200)
    assert call(sidecar, "close", "once", KEYED).status == call(sidecar, "rate", "now").status == 200
    return {
        "approved": approved,
        "held": call(sidecar, "refund", "held").json["data"]["approval_id"],
        "failure": call(sidecar, "flaky", "failed").error["resume_id"],
        "page": call(sidecar, "rows", "paged").json["page"]["next"],
        "run": runs.Product(sidecar, user="ida", session_id="s").run(),
    }


def found(contents):
    everything = b"\n".join(contents)
    return [name for name in (*ARGUMENTS, *RESULTS) if f"zq{name}".encode() in everything]


@pytest.fixture(params=["embedded", "redis"])
def server(request):
    if request.param == "embedded":
        yield None
    else:
        with Redis("rdbcompression no") as running, redis.Redis.from_url(running.url) as client:
            running.raw = client
            yield running


def test_arguments_and_results_are_encrypted_through_a_rotation_and_a_lost_key(start, upstream, server):
    state, first = ({"redis": server.url, "timeout": "20s"}, [KEY]) if server else ({}, [])
    sidecar = start(configuration(upstream.url, state | {"key": first}))

    def use(*keys, **changes):
        sidecar.reload(merged(configuration(upstream.url, state | {"key": list(keys)}), changes))

    def files():
        return [each for each in (sidecar.folder / ".sidegate").rglob("*") if each.is_file()]

    def dumps():
        return [server.raw.dump(key) or b"" for key in server.raw.scan_iter()] if server else []

    def encryption(verb, *flags):
        return command("encryption", verb, "--url", sidecar.admin_address, *flags, cwd=sidecar.folder)

    kept = plant(sidecar, upstream)
    assert found([*(each.read_bytes() for each in files()), *dumps()]) == []
    assert (
        found([*map(revealed_file, files()), *(revealed(each, KEY) for each in dumps())])
        == ARGUMENTS + RESULTS
    )
    sent = runs.calls(upstream)

    if server:  # A generated key cannot be left out while its file is there.
        # The held call would now go on by itself, and its approval would send it again.
        use(OTHER_KEY, tools={"crm.refund": {"requires_confirmation": False}})
        repeat = call(sidecar, "close", "once", KEYED)
        assert (repeat.status, repeat.reasons, "resume_id" in repeat.error) == (
            503,
            ["state_key_missing"],
            False,
        )
        assert "is not sent again" in repeat.error["message"]
        assert call(sidecar, "refund", "held").status == decide(sidecar, kept["held"]).status == 503
        assert sidecar.post(f"/resume/{kept['failure']}", {}, IDA).status == 503
        later = call(sidecar, "cancel", "later").json["data"]["approval_id"]
        listed = admin(sidecar, "GET", "/api/approvals").json["approvals"]
        assert [each["id"] for each in listed if not each.get("unreadable")] == [later]
        erasure = admin(sidecar, "DELETE", "/api/memory?user=bo&tenant=acme")
        assert (erasure.status, "erasure is incomplete" in erasure.error["message"]) == (503, True)
        unfinished = encryption("reencrypt")
        assert (unfinished.returncode, "missing here" in unfinished.stdout) == (1, True)

    use(OTHER_KEY, *first)
    done = encryption("reencrypt", "--json")
    assert [(each["encrypts"], each["removable"]) for each in json.loads(done.stdout)["keys"]] == [
        (True, False),
        (False, True),
    ]
    assert (done.returncode, sidecar.records('"event":"encryption"')[-1]["by"]) == (0, "admin.token")
    (sidecar.folder / ".sidegate/encryption.key").unlink(missing_ok=True)
    sidecar.finish()
    assert not any(
        key in sidecar.log or key.encode() in each.read_bytes()
        for each in files()
        for key in (KEY, OTHER_KEY)
    )

    sidecar = start(configuration(upstream.url, state | {"key": OTHER_KEY}))
    assert call(sidecar, "close", "once", KEYED).json["data"] == {"word": canary("keyed")}
    assert call(sidecar, "rate", "now").json["data"] == {"word": canary("cached")}
    assert sidecar.get(f"/approvals/{kept['approved']}", IDA).json["data"] == {"word": canary("refunded")}
    assert sidecar.post("/tools/crm.rows", {"_page": kept["page"]}, IDA).json["data"] == [canary("rows")]
    assert sidecar.get(f"/resume/{kept['failure']}", IDA).json["data"]["arguments"] == {
        "id": canary("failed")
    }
    assert admin(sidecar, "GET", f"/api/approvals/{kept['held']}").json["arguments"] == {"id": canary("held")}
    assert runs.calls(upstream) == sent
    decide(sidecar, kept["run"]["steps"][-1]["approval_id"])
    assert runs.Product(sidecar, user="ida", session_id="s").resume(kept["run"])["answer"] == "Done."
    assert found([*(each.read_bytes() for each in files()), *dumps()]) == []
