"""The recipes that judge one call, adopted as the manual says, in one sidecar on the embedded engine."""

import asyncio
import json
import shutil
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from proxy.config.sections.policy import Policy
from proxy.policy import compiler, engines
from tests.support import endpoints
from tests.support.cookbook import STATEFUL_RECIPES, STATELESS_RECIPES, adopt
from tests.support.opa import opa_server
from tests.support.programs import ROOT, eventually
from tests.support.sidecar import (
    CHAT,
    Sidecar,
    command,
    merged,
    prompt,
    routed_configuration,
)

COOKBOOK = ROOT / "policies/cookbook"
RECIPES = sorted(path.stem for path in COOKBOOK.glob("*.rego") if not path.stem.endswith("_test"))
TOOLS = ["crm.refund", "records.find", "deploy.release", "storage.delete_bucket", "payments.transfer"]
ODD_AMOUNTS = [{}, *({"amount": each} for each in (-1, "5", None, False, [5]))]


def configuration(url):
    config = merged(routed_configuration(url), endpoints.tools_configuration(url, {}))
    config["tools"] = {name: {"upstream": "crm", "request": f"POST /{name}"} for name in TOOLS}
    changes = {
        "policy": {"dir": "my-policies", "timeout": "20s"},
        "idempotency": {"duplicate_window": "0s"},
        "upstreams": {"crm": {"passthrough": ["/raw"]}},
        "models": {"gpt": {"fallback": ["qwen"]}, "qwen": {"fallback": ["gpt"]}},
        "agents": {"support": {"tools": ["*"], "models": ["*"]}},
        "roles": {
            name: {"level": "execution"}
            for name in ("default", "manager", "operator", "on-call", "treasurer")
        },
        "tools": {"payments.transfer": {"approvers": {"roles": ["treasurer"]}}},
    }
    return merged(config, changes)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return adopt(tmp_path_factory.mktemp("cookbook"), STATELESS_RECIPES)


@pytest.fixture(scope="module")
def sidecar(project, shared_upstream):
    running = Sidecar(project, configuration(shared_upstream.url))
    yield running
    running.finish()


@pytest.fixture(autouse=True)
def responding(upstream):
    upstream.sends()


def caller(user="mei", tenant="acme", role="default"):
    token = endpoints.bearer(user, "sidegate", tenant=tenant, roles=[role])["Authorization"]
    return {"X-Sidegate-User-Token": token.removeprefix("Bearer ")}


def verdict(sidecar, tool, arguments, headers=None):
    response = sidecar.post(f"/tools/{tool}", arguments, caller() if headers is None else headers)
    return response.reasons if response.status == 403 else response.status


def test_the_recipes_pass_their_tests_when_all_are_adopted(tmp_path):
    done = command("policy", "test", "my-policies", "--json", cwd=adopt(tmp_path, RECIPES))
    assert done.returncode == 0, done.stdout + done.stderr
    assert {each["file"] for each in json.loads(done.stdout)["tests"]} == {
        f"my-policies/{each}_test.rego" for each in RECIPES
    }
    assert sorted(STATELESS_RECIPES + STATEFUL_RECIPES) == RECIPES


def test_a_recipe_that_was_only_copied_is_not_taken_for_one_in_force(project, tmp_path):
    shutil.copy(COOKBOOK / "four_eyes.rego", tmp_path)
    done = command("policy", "build", ".", cwd=tmp_path)
    assert done.returncode == 1
    assert "has no effect; change its package to `package sidegate`" in done.stderr


def test_a_server_with_all_of_policies_enforces_only_what_was_adopted(project, start, upstream, tmp_path):
    (tmp_path / "mine").mkdir()
    edited = (project / "my-policies/amount_threshold.rego").read_text().replace("500", "900")
    (tmp_path / "mine/amount_threshold.rego").write_text(edited)
    with opa_server(ROOT / "policies", tmp_path / "mine") as url:
        sidecar = start(configuration(upstream.url) | {"policy": {"opa": url, "timeout": "20s"}})
        assert [verdict(sidecar, each, {"amount": 900}, {}) for each in TOOLS] == [200] * len(TOOLS)
        assert verdict(sidecar, "crm.refund", {"amount": 901}, {}) == ["AMOUNT_NOT_ALLOWED"]


def test_amount_threshold(sidecar, upstream):
    for arguments in [{"amount": 500.01}, {"amount": 10**30}, *ODD_AMOUNTS]:
        assert verdict(sidecar, "crm.refund", arguments) == ["AMOUNT_NOT_ALLOWED"]
    assert verdict(sidecar, "crm.refund", {"amount": "9000"}, caller(role="manager")) == [
        "AMOUNT_NOT_ALLOWED"
    ]
    assert verdict(sidecar, "crm.refund", {"amount": 500}) == 200
    assert verdict(sidecar, "crm.refund", {"amount": 9000}, caller(role="manager")) == 200
    assert endpoints.executions(upstream) == [{"amount": 500}, {"amount": 9000}]


def test_tenant_isolation(sidecar, upstream):
    for arguments in ({"tenant_id": "globex"}, {"tenant_id": ["acme"]}, {}):
        assert verdict(sidecar, "records.find", arguments) == ["WRONG_TENANT"]
    assert "WRONG_TENANT" in verdict(sidecar, "records.find", {"tenant_id": None}, {})
    assert verdict(sidecar, "records.find", {"tenant_id": "acme"}) == 200
    assert endpoints.executions(upstream) == [{"tenant_id": "acme"}]


def test_working_hours(sidecar, project):
    assert verdict(sidecar, "deploy.release", {}, caller(role="on-call")) == 200
    response = sidecar.post("/tools/deploy.release", {}, caller())
    given = sidecar.record(response)["policy"]["input"]
    then = datetime.fromisoformat(given["context"]["time"]).astimezone(ZoneInfo("Europe/Berlin"))
    assert response.status == (200 if then.weekday() < 5 and 9 <= then.hour < 18 else 403)

    async def reasons_at(*moments):
        policy = Policy(dir=project / "my-policies", timeout="20s")
        engine = engines.create(policy, compiler.user_files(policy))
        documents = (json.dumps(merged(given, {"context": {"time": each}})).encode() for each in moments)
        decisions = await engine.decide_all(documents)
        await engine.close()
        return [[reason["code"] for reason in each.reasons] for each in decisions]

    winter, summer, saturday = "2027-01-04T07:30:00Z", "2027-07-05T07:30:00Z", "2027-01-09T10:00:00Z"
    closed = ["OUTSIDE_WORKING_HOURS"]
    assert asyncio.run(reasons_at(winter, summer, saturday)) == [closed, [], closed]


def test_drill_only_deletion(sidecar, upstream):
    drill, operator = {"X-Sidegate-Context": "drill"}, caller(role="operator")
    for headers in (operator, caller() | drill):
        assert verdict(sidecar, "storage.delete_bucket", {}, headers) == ["DRILL_ONLY"]
        assert sidecar.call("DELETE", "/crm/raw", None, headers).reasons == ["DRILL_ONLY"]
        assert b"delete_bucket" not in sidecar.get("/tools", headers).body
    assert upstream.received == []
    assert b"delete_bucket" in sidecar.get("/tools", operator | drill).body
    assert verdict(sidecar, "storage.delete_bucket", {}, operator | drill) == 200


def test_data_residency(sidecar, upstream):
    upstream.replies("Hello")
    for tenant in ("acme", "initech", None):
        assert sidecar.post(CHAT, prompt(), caller(tenant=tenant)).reasons == ["WRONG_REGION"]
    assert upstream.received == []
    assert sidecar.post(CHAT, prompt(), caller(tenant="globex")).status == 200

    local, abroad = "/local/v1/chat/completions", "/v1/chat/completions"
    for tenant, reached in [("acme", {local}), ("globex", {local, abroad})]:
        upstream.reset()
        upstream.sends(status=500)
        sidecar.post(CHAT, prompt(model="qwen"), caller(tenant=tenant))
        assert {each.target for each in upstream.received} == reached


def test_four_eyes(sidecar, upstream):
    assert verdict(sidecar, "payments.transfer", {"amount": 1000}) == 200
    assert {verdict(sidecar, "payments.transfer", each) for each in ODD_AMOUNTS} == {428}
    nameless = {"X-Sidegate-Tenant": "acme"}
    assert verdict(sidecar, "payments.transfer", {"amount": 5000}, nameless) == ["REQUESTER_UNKNOWN"]

    asking = caller("olga", role="treasurer")
    held = sidecar.post("/tools/payments.transfer", {"amount": 5000}, asking).json["data"]["approval_id"]

    def approval_by(user, role):
        return endpoints.decide(
            sidecar, held, headers=endpoints.bearer(user, tenant="acme", roles=[role])
        ).status

    assert approval_by("olga", "treasurer") == approval_by("ida", "manager") == 403
    assert endpoints.decide(sidecar, held).status == 403
    assert endpoints.executions(upstream) == [{"amount": 1000}]
    assert approval_by("ida", "treasurer") == 200
    eventually(lambda: sidecar.get(f"/approvals/{held}", asking).status == 200)
    assert endpoints.executions(upstream) == [{"amount": 1000}, {"amount": 5000}]
