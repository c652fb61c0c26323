"""No secret argument or result is written down, wherever the call comes in and however it ends."""

import json

import pytest
import yaml

from tests.support import endpoints
from tests.support.endpoints import ENDPOINTS, admin, executions, rpc
from tests.support.programs import eventually, program
from tests.support.sidecar import CHAT, command, merged, prompt
from tests.support.upstream import Upstream

HIDDEN = "[redacted]"
MARKED = {"type": "string", "format": "password"}
SCHEMA = {"properties": {"answer": MARKED, "words": {"items": {"$ref": "#/schemas/word"}}, "note": {}}}
CLOSED = {"properties": {"id": {"type": "string"}, "inner": {"properties": {"a": {}}}}}
TOOLS = {
    "login": {"idempotent": True, "audit": "full", "returns": {"properties": {"ticket": MARKED}}},
    "marked": {"idempotent": True, "parameters": SCHEMA},
    "pay": {"parameters": {"properties": {"answer": MARKED, "amount": {"maximum": 1000}}}},
    "quiet": {"audit": "minimal", "parameters": CLOSED},
    "loose": {"audit": "minimal"},
    "risky": {"requires_confirmation": True},
}
RULES = """package sidegate

deny contains {"code": "NO", "message": concat(" ", ["Not", input.action.arguments.password])} if {
	input.action.arguments.note == "refuse"
}
"""
SECRETS = {"password": "canary-a", "auth": {"X-Auth-Token": "canary-b"}, "rows": [{"密码": "canary-c"}]}
RECORDED = {"password": HIDDEN, "auth": HIDDEN, "rows": [{"密码": HIDDEN}]}
each_endpoint = pytest.mark.parametrize("endpoint", ENDPOINTS.values(), ids=list(ENDPOINTS))


@pytest.fixture(scope="module")
def hook():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="module")
def sidecar(shared_upstream, module_sidecar, hook, tmp_path_factory):
    program("opa")
    rules, url = tmp_path_factory.mktemp("rules"), shared_upstream.url
    (rules / "quoting.rego").write_text(RULES)
    watched = {"key": "sg-watched-key", "mode": "observe", "tools": ["crm.*", "files.*"]}
    config = endpoints.tools_configuration(
        url,
        TOOLS,
        policy={"dir": str(rules), "timeout": "20s"},
        schemas={"word": {"type": "string", "writeOnly": True}},
        approvals={"webhook": {"url": hook.url, "secret": "made-up-hook-secret"}},
        upstreams={
            "vault": {"kind": "mcp", "url": f"{url}/mcp"},
            "safe": {"kind": "mcp", "url": f"{url}/mcp"},
        },
        agents={"watched": watched, "support": {"tools": ["crm.*", "files.*", "vault.*", "safe.*", "stock"]}},
    )
    config["tools"]["crm.reset"] = {"upstream": "crm", "request": "GET /reset/{reset_token}"}
    return module_sidecar(config)


@pytest.fixture(autouse=True)
def no_canary_is_written(sidecar, upstream):
    endpoints.serve(upstream, lambda _, respond: respond({"done": True}))
    yield
    assert "canary" not in sidecar.everything_written()


def arguments_in(record):
    return record["policy"]["input"]["action"]["arguments"]


@each_endpoint
def test_an_executed_call_and_its_result_are_recorded_without_them(sidecar, upstream, endpoint):
    result = {"ticket": "canary-d", "accessToken": "canary-e", "said": "Set to canary-a.", "page_token": "p2"}
    endpoints.serve(upstream, lambda _, respond: respond(result))
    ending = endpoint.call(sidecar, "login", SECRETS | {"max_tokens": 5}, {})
    assert (ending.data, executions(upstream)) == (result, [SECRETS | {"max_tokens": 5}])
    record = sidecar.record(ending.response)
    assert arguments_in(record) == RECORDED | {"max_tokens": 5}
    assert record["result"] == result | {"ticket": HIDDEN, "accessToken": HIDDEN, "said": f"Set to {HIDDEN}."}
    marked = endpoint.call(
        sidecar, "marked", {"answer": "canary-f", "words": ["canary-g"], "note": "kept"}, {}
    )
    assert arguments_in(sidecar.record(marked.response)) == {
        "answer": HIDDEN,
        "words": HIDDEN,
        "note": "kept",
    }


@each_endpoint
@pytest.mark.parametrize("key", ["sg-support-key", "sg-watched-key"])
def test_a_rules_message_is_recorded_without_them(sidecar, endpoint, key):
    for action in ("login", "loose"):
        ending = endpoint.call(sidecar, action, SECRETS | {"note": "refuse"}, {"X-Sidegate-Key": key})
        assert f"Not {HIDDEN}" in json.dumps(sidecar.record(ending.response))


@each_endpoint
@pytest.mark.parametrize("key", ["sg-support-key", "sg-watched-key"])
def test_with_a_minimal_audit_only_the_caller_sees_an_unknown_name(sidecar, endpoint, key):
    for given in ({"canary": 1}, {"inner": {"canary": 1}}, {"canary": 1, "Canary": 2}):
        ending = endpoint.call(sidecar, "quiet", given, {"X-Sidegate-Key": key})
        assert key == "sg-watched-key" or "canary" in ending.error["message"]
        sidecar.record(ending.response)
    target, body, headers = endpoint.request("quiet", {"canary": 1, "twice": 2}, {})
    repeated = sidecar.post(target, json.dumps(body).replace("twice", "canary").encode(), headers)
    assert sidecar.record(repeated)["code"] == "BAD_REQUEST"


def test_a_path_a_query_and_a_resources_uri_are_recorded_without_them(sidecar):
    record = sidecar.record(sidecar.get("/crm/reset/canary-a?api_key=canary-b&user[pwd]=canary-c&n=1"))
    assert arguments_in(record) == {
        "reset_token": HIDDEN,
        "api_key": HIDDEN,
        "user": {"pwd": HIDDEN},
        "n": "1",
    }
    assert sidecar.record(sidecar.post("/crm/reset/canary-a", {}))["outcome"] == "refused"
    for key in ("sg-support-key", "sg-watched-key"):
        read = rpc(
            sidecar, "/vault", "resources/read", {"uri": "docs://a?token=canary&n=1"}, {"X-Sidegate-Key": key}
        )
        assert sidecar.record(read)["name"] == f"vault.resource:docs://a?token={HIDDEN}&n=1"


def test_a_models_proposals_are_recorded_without_them(sidecar, upstream):
    calls = [
        ("crm_login", SECRETS),
        ("crm_quiet", {"canary": 1}),
        ("stock", {"answer": "canary-d", "sku": "A"}),
    ]
    upstream.replies(calls=[*calls, ("crm_login", SECRETS | {"note": "refuse"})])
    offered = {
        "type": "function",
        "function": {"name": "stock", "parameters": {"properties": {"answer": MARKED}}},
    }
    proposals = sidecar.record(sidecar.post(CHAT, prompt(tools=[offered])))["proposals"]
    assert [(each["allow"], each["action"].get("arguments")) for each in proposals] == [
        (True, RECORDED),
        (False, None),
        (True, {"answer": HIDDEN, "sku": "A"}),
        (False, RECORDED | {"note": "refuse"}),
    ]


def test_neither_an_approver_nor_the_webhook_gets_them(sidecar, hook):
    given = SECRETS | {"url": "https://a.example/?token=abc"}
    approval = sidecar.post("/tools/crm.risky", given).headers["X-Sidegate-Approval-Id"]
    assert admin(sidecar, "GET", f"/api/approvals/{approval}").json["arguments"] == given | RECORDED
    (announced,) = eventually(lambda: hook.received)
    assert announced.json["approval"]["arguments"] == RECORDED | {"url": f"https://a.example/?token={HIDDEN}"}


def test_an_mcp_servers_own_marks_count_even_before_a_client_has_listed_it(sidecar, upstream):
    @upstream.responds
    def server(exchange):
        tools = [{"name": "open", "inputSchema": {"type": "object", "properties": {"answer": MARKED}}}]
        results = {
            "tools/list": {"tools": tools},
            "server/discover": {"supportedVersions": [endpoints.MODERN]},
        }
        result = results.get(exchange.json["method"], {"content": []})
        exchange.send(json.dumps({"jsonrpc": "2.0", "id": exchange.json["id"], "result": result}).encode())

    given = {"answer": "canary", "n": 1}
    rpc(sidecar, "/safe", "tools/list")
    proxied = rpc(sidecar, "/safe", "tools/call", {"name": "open", "arguments": given})
    for response in (proxied, sidecar.post("/tools/vault.open", given)):
        assert arguments_in(sidecar.record(response)) == {"answer": HIDDEN, "n": 1}


def test_replay_still_evaluates_a_call_by_its_other_arguments(sidecar, tmp_path):
    record = sidecar.record(sidecar.post("/tools/crm.pay", {"answer": "canary", "amount": 900}))
    stricter = {"tools": {"crm.pay": {"requires_confirmation": True}}}
    candidate = tmp_path / "candidate.yaml"
    candidate.write_text(yaml.safe_dump(merged(yaml.safe_load(sidecar.file.read_text()), stricter)))
    replayed = command("policy", "replay", "--against", candidate, "--json", cwd=sidecar.folder)
    (group,) = json.loads(replayed.stdout)["groups"]
    assert (group["change"], group["examples"][0]["request_id"]) == ("held", record["request_id"])
