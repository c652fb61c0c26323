"""The `memory.*` tools at both of Sidegate's tool endpoints, and erasure."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

from proxy.config import loader
from proxy.config.document import ConfigError
from tests.support import endpoints
from tests.support.endpoints import Endpoint, admin, bearer, decide, pending, someone
from tests.support.programs import ROOT, eventually
from tests.support.redis_servers import Redis
from tests.support.sidecar import CHAT, command, merged, prompt

API, MCP = Endpoint("/tools", "memory"), Endpoint("/mcp", "memory")
at_each_endpoint = pytest.mark.parametrize("endpoint", [API, MCP], ids=["tool API", "MCP"])
ORDER = {"kind": "long_term", "key": "order"}
SECRET = "tiger-lily 订单"


def configuration(url, **sections):
    agents = {
        name: {"key": f"sg-{name}-key", "tools": ["memory.*"], "trust_user": name != "doubtful"}
        for name in ("support", "knowledge", "reports", "trial", "doubtful")
    }
    agents["trial"]["mode"] = "observe"
    memory = {"enabled": True, "shared": {"support": ["reports"]}}
    roles = {"default": {"level": "execution"}, "root": {"level": "admin"}}
    config = endpoints.tools_configuration(url, {}, memory=memory, agents=agents, roles=roles)
    return merged(config, sections)


def caller(agent="support", user=None, **more):
    named = {"Key": f"sg-{agent}-key", "User": user or someone(), "Tenant": "acme"} | more
    return {f"X-Sidegate-{name}": value for name, value in named.items() if value}


def value_for(sidecar, headers, asked=ORDER, endpoint=API):
    ending = endpoint.call(sidecar, "get", asked, headers)
    return ending.reasons if ending.code else ending.data["value"]


@at_each_endpoint
def test_what_a_user_says_to_one_product_no_other_product_user_or_tenant_gets(sidecar, endpoint):
    user = someone()
    assert endpoint.call(sidecar, "put", ORDER | {"value": SECRET}, caller(user=user)).data == {
        "stored": True
    }
    assert value_for(sidecar, caller(user=user, Session="later"), endpoint=endpoint) == SECRET
    for other in (
        caller("knowledge", user),
        caller("reports", user),
        caller(),
        caller(user=user, Tenant="rival"),
    ):
        assert value_for(sidecar, other, endpoint=endpoint) is None
        assert API.call(sidecar, "list", {"kind": "long_term"}, other).data == []
    assert endpoint.call(sidecar, "delete", ORDER, caller(user=user)).data == {"deleted": True}
    assert value_for(sidecar, caller(user=user), endpoint=endpoint) is None
    assert "tiger-lily" not in sidecar.everything_written()


@at_each_endpoint
@pytest.mark.parametrize("agent", ["knowledge", "trial"])
def test_sharing_needs_a_grant_also_in_observe_mode_and_an_attempt_is_an_alert(sidecar, endpoint, agent):
    user, theirs = someone(), ORDER | {"agent": "support"}
    API.call(sidecar, "put", ORDER | {"value": SECRET}, caller(user=user))
    assert value_for(sidecar, caller("reports", user), theirs, endpoint) == SECRET
    before = sidecar.metric("sidegate_refusal_reasons_total", agent=agent, reason="MEMORY_NOT_SHARED")
    refused = endpoint.call(sidecar, "get", theirs, caller(agent, user))
    assert (refused.reasons, sidecar.record(refused.response)["alerts"]) == (
        ["MEMORY_NOT_SHARED"],
        ["memory_not_shared"],
    )
    assert (
        sidecar.metric("sidegate_refusal_reasons_total", agent=agent, reason="MEMORY_NOT_SHARED")
        == before + 1
    )
    in_session = caller("reports", user, Session="s")
    assert value_for(sidecar, in_session, theirs | {"kind": "session"}, endpoint) == ["MEMORY_NOT_SHARED"]
    assert endpoint.call(sidecar, "put", theirs | {"value": "x"}, in_session).code == "INVALID_ARGUMENTS"


def test_the_record_and_the_explanation_of_an_observed_attempt_say_what_was_refused(sidecar):
    theirs = {"kind": "long_term", "key": "tiger-lily", "agent": "support"}
    record = sidecar.record(API.call(sidecar, "get", theirs, caller("trial")).response)
    assert record["message"] == "The long_term memory of 'support' is not shared with agent 'trial'."
    assert "tiger-lily" not in str(record)
    assert admin(sidecar, "GET", f"/api/explain/{record['request_id']}").json["enforced"] is True
    for asked, is_enforced in (({"tool": "memory.get", "arguments": theirs}, True), ({"model": "x"}, False)):
        explained = admin(sidecar, "POST", "/api/explain", {"agent": "trial", "user": "ida"} | asked).json
        assert (explained["decisions"][0]["verdict"], explained["enforced"]) == ("refused", is_enforced)


def test_only_a_user_who_is_vouched_for_has_long_term_memory_and_sessions_are_apart(sidecar):
    for headers in (caller(User=None), caller("doubtful"), caller("trial", User=None)):
        assert value_for(sidecar, headers) == ["IDENTITY_REQUIRED"]
    note, session = {"kind": "session", "key": "note"}, someone()
    assert value_for(sidecar, caller(), note) == ["SESSION_REQUIRED"]
    own = caller(User=None, Session=session)
    API.call(sidecar, "put", note | {"value": SECRET}, own)
    keyed = {"Idempotency-Key": session}
    assert value_for(sidecar, own | keyed, note) == SECRET
    assert value_for(sidecar, caller(User=None, Session="another"), note) is None
    assert (
        API.call(sidecar, "get", note, caller(User=None, Session="another") | keyed).code
        == "IDEMPOTENCY_CONFLICT"
    )


@pytest.mark.parametrize("agent", ["support", "trial"])
@pytest.mark.parametrize(
    "changes",
    [
        {"kind": "shared"},
        {"key": ""},
        {"key": "k" * 257},
        {"value": 7},
        {"value": "订" * 2731},
        {"key": "\ud83d"},
        {"user": "bo"},
    ],
    ids=["kind", "no key", "long key", "number", "long value", "half a character", "a user"],
)
def test_bad_arguments_are_refused_in_either_mode(sidecar, agent, changes):
    ending = API.call(sidecar, "put", ORDER | {"value": "x"} | changes, caller(agent))
    assert ending.code in ("INVALID_ARGUMENTS", "BAD_REQUEST")


def test_a_model_is_offered_them_and_a_list_is_whole(sidecar, upstream):
    headers = caller()
    tools = sidecar.get("/tools?format=openai", headers).json["data"]
    upstream.replies(calls=[("memory_put", ORDER | {"value": SECRET})])
    response = sidecar.post(CHAT, prompt(tools=tools), headers)
    assert "memory.put" in sidecar.record(response)["tools_offered"]
    assert response.json["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "memory_put"
    assert "tiger-lily" not in sidecar.everything_written()
    for number in range(21):
        API.call(sidecar, "put", ORDER | {"key": f"k{number}", "value": ""}, headers)
    first = API.call(sidecar, "list", {"kind": "long_term"}, headers)
    assert (len(first.data), first.page) == (21, None)


def test_a_held_write_lands_with_its_own_user_and_a_withdrawn_grant_stops_a_held_read(start, upstream):
    held = {"requires_confirmation": True}
    config = configuration(upstream.url, tools={"memory.put": held, "memory.list": held})
    sidecar, user = start(config), someone()
    assert API.call(sidecar, "put", ORDER | {"value": SECRET}, caller(user=user)).code == "APPROVAL_PENDING"
    approval = pending(sidecar, user)
    assert approval["arguments"]["value"] == SECRET
    decide(sidecar, approval["id"])
    assert eventually(lambda: value_for(sidecar, caller(user=user))) == SECRET
    assert value_for(sidecar, caller(user=user, Tenant=None)) is None

    API.call(sidecar, "list", {"kind": "long_term", "agent": "support"}, caller("reports", user))
    sidecar.reload(config | {"memory": {"enabled": True}})
    decide(sidecar, approval := pending(sidecar, user)["id"])
    eventually(lambda: admin(sidecar, "GET", f"/api/approvals/{approval}").json["state"] == "refused")

    API.call(sidecar, "put", ORDER | {"value": "before the move"}, caller(user=user))
    sidecar.reload(config | {"users": {user: {"tenant": "rival"}}})
    decide(sidecar, approval := pending(sidecar, user)["id"])
    eventually(lambda: admin(sidecar, "GET", f"/api/approvals/{approval}").json["state"] == "refused")
    assert value_for(sidecar, caller(user=user)) is None


def test_a_user_is_listed_and_erased_by_an_admin_and_nothing_stays_on_disk(start, upstream, tmp_path):
    first, user = start(configuration(upstream.url)), "张伟 &x=1"
    for headers in (caller(user=user), caller("knowledge", user), caller(user=user, Tenant="rival")):
        API.call(first, "put", ORDER | {"value": f"{headers['X-Sidegate-Tenant']}-tiger-lily"}, headers)
    API.call(
        first, "put", {"kind": "session", "key": "k", "value": "\x1b[2J"}, caller(user=user, Session="s")
    )
    first.process.kill()
    first.process.wait()
    sidecar = start(configuration(upstream.url, memory={"enabled": False}))

    def memory(*arguments):
        return command("memory", *arguments, "--user", user, "--url", sidecar.admin_address, cwd=tmp_path)

    assert "without a tenant" in memory("list").stdout
    listed = memory("list", "--tenant", "acme").stdout
    assert (listed.count("acme-tiger-lily"), "rival" in listed, "\x1b" in listed) == (2, False, False)
    for headers, status in ((bearer("bo", roles=["root"], tenant="rival"), 403), (bearer("bo"), 403)):
        assert admin(sidecar, "DELETE", "/api/memory?user=u&tenant=acme", headers=headers).status == status
    assert memory("erase", "--tenant", "acme", "--agent", "").returncode == 1
    assert "by the agent knowlegde." in memory("erase", "--tenant", "acme", "--agent", "knowlegde").stdout
    assert (
        json.loads(memory("erase", "--tenant", "acme", "--agent", "knowledge", "--json").stdout)["erased"]
        == 1
    )
    assert "erased: 2" in memory("erase", "--tenant", "acme").stdout
    on_disk = b"".join(each.read_bytes() for each in tmp_path.glob(".sidegate/memory.db*"))
    assert (b"acme-tiger" in on_disk, b"rival-tiger" in on_disk) == (False, True)
    steps = [(each["step"], each["user"], each["by"]) for each in sidecar.records('"event":"memory"')]
    assert steps[-1] == ("erase", user, "admin.token")


def test_a_fleet_shares_it_and_says_when_its_store_is_down(start, upstream):
    with Redis() as redis:
        config, headers = configuration(upstream.url, state={"redis": redis.url, "timeout": "20s"}), caller()
        one, other = start(config), start(config)
        API.call(one, "put", ORDER | {"value": SECRET}, headers)
        assert value_for(other, headers) == SECRET
    assert API.call(other, "get", ORDER, headers).code == "STATE_UNAVAILABLE"


def test_the_documented_example_works(start):
    page = (ROOT / "docs/guides/memory.md").read_text()
    config, script = (re.search(rf"```{each}\n(.*?)```", page, re.DOTALL)[1] for each in ("yaml", "sh"))
    sidecar = start(config, env={"SIDEGATE_ADMIN_TOKEN": "made-up", "OPENAI_API_KEY": "made-up"})
    calls = re.findall(r"7070(\S+) -H '(\S+): (\S+)' -d '(.*)'", script)
    *_, last = (sidecar.post(path, body.encode(), {name: value}) for path, name, value, body in calls)
    assert last.json["data"]["value"] == "中文"


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"memory": {"shared": {"support": ["reprots"]}}}, "there is no agent 'reprots'"),
        ({"upstreams": {"memory": {"kind": "http", "url": "http://m"}}}, "the built-in memory has this name"),
        ({"upstreams": {"mine": {"kind": "memory"}}}, "set `memory.enabled: true`"),
        ({"tools": {"memory.get": {"cache": "1m"}}}, "changed or erased since"),
        ({"tools": {"memory.list": {"page_size": 5}}}, "changed or erased since"),
        ({"tools": {"memory.put": {"resumes": 1}}}, "changed or erased since"),
        ({"tools": {"memory.get": {"parameters": {"type": "object"}}}}, "cannot be changed"),
        ({"tools": {"memory.get": {"upstream": "crm", "request": "GET /m"}}}, "a built-in tool has"),
        ({"tools": {"memory.dump": {"upstream": "memory"}}}, "has only memory.put"),
    ],
)
def test_a_configuration_that_could_not_hold_is_refused(tmp_path, sections, message):
    (file := tmp_path / "sidegate.yaml").write_text(
        json.dumps(configuration("http://up.invalid", **sections))
    )
    with pytest.raises(ConfigError, match=re.escape(message)):
        loader.load(loader.Source(file, {}))


def test_a_sidecar_does_not_import_it_unasked():
    """Discovery loads each app's configuration and hooks. The code that does the work must wait."""
    optional = {
        "numpy",
        "proxy.apps.evaluation.trials",
        *(f"proxy.apps.knowledge.{each}" for each in ("document_store", "search", "tool")),
        *(f"proxy.apps.memory.{each}" for each in ("erasure", "operations", "tool")),
        *(f"proxy.apps.runner.{each}" for each in ("api", "driver")),
        *(f"proxy.features.recording.{each}" for each in ("cassette", "recorder")),
    }
    assert [name for name in optional if find_spec(name) is None] == []
    script = "import sys, proxy.cli.serve, proxy.generation as g; g.feature_classes(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert optional.intersection(loaded) == set()


def test_a_tenant_that_nobody_vouches_for_gets_no_long_term_memory(sidecar):
    token = bearer(someone(), "sidegate")["Authorization"].removeprefix("Bearer ")
    headers = caller("doubtful", User=None) | {"X-Sidegate-User-Token": token}
    assert value_for(sidecar, headers) == ["IDENTITY_REQUIRED"]
    del headers["X-Sidegate-Tenant"]
    assert value_for(sidecar, headers) is None


def test_each_held_call_runs_and_its_result_stays_with_its_owner(start, upstream):
    held = {"requires_confirmation": True}
    config = configuration(upstream.url, tools={"memory.put": held, "memory.list": held})
    sidecar, user = start(config), someone()

    def approved(action, arguments, headers):
        approval = API.call(sidecar, action, arguments, headers).data["approval_id"]
        decide(sidecar, approval)
        eventually(lambda: sidecar.get(f"/approvals/{approval}", headers).status == 200)
        return f"/approvals/{approval}"

    for language in ("en", "zh", "en"):
        approved("put", ORDER | {"value": language}, caller(user=user, Tenant=None))
        assert value_for(sidecar, caller(user=user, Tenant=None)) == language

    result = approved("list", {"kind": "session"}, caller(User=None, Session="one"))
    assert sidecar.get(result, caller(User=None, Session="two")).reasons == ["SESSION_REQUIRED"]
    result = approved("list", {"kind": "long_term", "agent": "support"}, reader := caller("reports"))
    sidecar.reload(config | {"memory": {"enabled": True}, "users": {user: {"tenant": "acme"}}})
    assert sidecar.get(result, reader).reasons == ["MEMORY_NOT_SHARED"]

    erasures = (
        admin(sidecar, "DELETE", f"/api/memory?user={user}{each}") for each in ("", "&no_tenant=true")
    )
    assert [each.json["erased"] for each in erasures] == [0, 1]
