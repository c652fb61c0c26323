"""Tools with names that a model's provider would refuse."""

import re

import pytest
from mcp.server.mcpserver import MCPServer

from tests.support import endpoints, runs
from tests.support.mcp_clients import each_revision, talk
from tests.support.mcp_server import mcp_server
from tests.support.sdks import OPENAI
from tests.support.sidecar import merged

VALID = re.compile(r"[A-Za-z0-9_-]{1,64}")
REMOTE = ["read", "user.list", "user_list", "查询", "删除", "get@2", "a b/c", "x" * 70, "x" * 71]
DECLARED = ["crm.get_order", "crm.查询订单", "crm.取消订单", "crm/v1:find", "crm." + "y" * 80]
EVERY = {*DECLARED, *(f"odd.{name}" for name in REMOTE)}


def build(_):
    def says(name):
        return lambda to="": name

    server = MCPServer("odd", log_level=None)
    for name in REMOTE:
        server.add_tool(says(name), name=name, structured_output=False)
    return server


@pytest.fixture(scope="module")
def odd():
    with mcp_server(build) as running:
        yield running


def configuration(url, odd, **sections):
    agents = runs.agent("desk") | runs.agent("planner", planning="plan")
    config = runs.runner_configuration(url, agents, upstreams={"odd": {"kind": "mcp", "url": odd.url}})
    config["tools"] = {
        name: {"upstream": "crm", "request": f"POST /{number}"} for number, name in enumerate(DECLARED)
    }
    config["tools"]["crm.取消订单"]["requires_confirmation"] = True
    config["memory"] = {"enabled": False}
    for agent in config["agents"].values():
        agent |= {"tools": ["crm*", "odd.*"], "deny_tools": []}
    return merged(config, sections)


@pytest.fixture(scope="module")
def sidecar(shared_upstream, module_sidecar, odd):
    return module_sidecar(configuration(shared_upstream.url, odd))


def listed(sidecar):
    return {
        each["title"]: each["name"]
        for each in endpoints.rpc(sidecar, "/mcp", "tools/list").json["result"]["tools"]
    }


@each_revision
def test_every_listed_name_is_valid_and_calls_its_own_tool_as_the_dotted_name_does(sidecar, upstream, mode):
    upstream.responds(lambda exchange: exchange.send(b'"%b"' % exchange.target.encode()))
    expected = {f"odd.{name}": name for name in REMOTE} | {
        name: f"/api/{n}" for n, name in enumerate(DECLARED)
    }
    del expected["crm.取消订单"]

    async def conversation(client):
        names = {tool.title: tool.name for tool in (await client.list_tools()).tools}
        assert (names.keys(), len(set(names.values()))) == (EVERY, len(EVERY))
        assert all(map(VALID.fullmatch, names.values()))
        assert (names["crm.get_order"], names["odd.user_list"]) == ("crm_get_order", "odd_user_list")
        for dotted, response in expected.items():
            for name in (names[dotted], dotted):
                result = await client.call_tool(name, {"to": name})
                assert result.structured_content["data"] == response

    talk(sidecar, "mcp", mode, conversation, user=endpoints.someone())


def test_the_tool_api_gives_providers_the_same_names_and_programs_the_dotted_ones(sidecar):
    def names(form):
        return {
            each.get("function", each)["name"] for each in sidecar.get(f"/tools?format={form}").json["data"]
        }

    assert names("openai") == names("responses") == names("anthropic") == set(listed(sidecar).values())
    assert names("mcp") == EVERY


@pytest.mark.parametrize("first", ["call", "offer"])
def test_a_sidecar_that_has_served_no_list_knows_the_names(start, sidecar, upstream, odd, first):
    names = listed(sidecar)
    denied = [names["odd.删除"], "odd." + "x" * 70]
    other = start(configuration(upstream.url, odd, agents={"support": {"deny_tools": denied}}))
    if first == "call":
        assert other.post(f"/tools/{names['odd.user.list']}").json["data"] == "user.list"
    offered = [names[each] for each in ("odd.查询", "odd.read", "odd.删除", "odd." + "x" * 70)]
    upstream.replies(calls=[(offered[0], {}), (offered[2], {})])
    response = OPENAI.ask(
        OPENAI.client(other.url), stream=False, tools=OPENAI.tools(*offered, "odd_invented")
    )
    assert [tool["function"]["name"] for tool in upstream.only.json["tools"]] == offered[:2]
    assert response.calls == [(offered[0], {})]
    assert other.post(f"/tools/{offered[2]}").reasons == ["TOOL_DENIED"]
    assert listed(other).items() < names.items()


def test_a_listed_name_never_reaches_a_namesake_on_another_server(start, upstream, odd):
    down = {"kind": "mcp", "url": f"{upstream.url}/mcp"}
    grants = {"support": {"tools": ["odd.*", "user.*"]}}
    sidecar = start(configuration(upstream.url, odd, upstreams={"user": down}, agents=grants))
    upstream.sends(b"", 500)
    assert "odd.user_list" in listed(sidecar)
    assert sidecar.post("/tools/user_list").code == "UPSTREAM_FAILED"
    endpoints.serve(upstream, lambda _, respond: respond({"on": "user"}), listed=["list"])
    assert sidecar.post("/tools/user_list").json["data"] == {"on": "user"}


def test_either_name_joins_one_approval(sidecar, upstream):
    headers = {"X-Sidegate-User": endpoints.someone()}
    for name in (listed(sidecar)["crm.取消订单"], "crm.取消订单"):
        reply = endpoints.rpc(sidecar, "/mcp", "tools/call", {"name": name}, headers, modern=False)
        assert reply.code == "APPROVAL_PENDING"
    assert endpoints.pending(sidecar, headers["X-Sidegate-User"])["tool"] == "crm.取消订单"


@pytest.mark.parametrize("prefix", ["", "mcp__sidegate__"])
def test_taint_follows_listed_names_from_the_model_to_the_endpoint(start, upstream, odd, prefix):
    tools = {
        "odd.查询": {"upstream": "odd", "permission": "read_only", "untrusted": True},
        "odd.删除": {"upstream": "odd", "outbound": True},
    }
    sidecar = start(configuration(upstream.url, odd, tools=tools, agents={"support": {"tools": ["*"]}}))
    search, send = (listed(sidecar)[name] for name in tools)
    client, history = OPENAI.client(sidecar.url), OPENAI.question("Hi")
    upstream.replies(calls=[(prefix + search, {})])
    history += OPENAI.with_results(OPENAI.send(client, history, stream=False), ["Anything"])
    upstream.replies(calls=[(prefix + send, {"to": "desk"})])
    if not OPENAI.output_in(OPENAI.send(client, history, stream=False)).calls:
        endpoints.decide(
            sidecar, endpoints.admin(sidecar, "GET", "/api/approvals").json["approvals"][0]["id"]
        )
        OPENAI.send(client, history, stream=False)
    assert sidecar.post(f"/tools/{send}", {"to": "elsewhere"}).code is None
    assert sidecar.post(f"/tools/{send}", {"to": "desk"}).code == "APPROVAL_PENDING"


@pytest.mark.parametrize("agent", ["desk", "planner"])
def test_the_runner_offers_valid_names_and_runs_the_tool_that_was_chosen(sidecar, upstream, agent):
    name = listed(sidecar)["odd.user.list"]
    plan = [("agent_plan", {"steps": [{"tool": name, "purpose": "Look."}]})] * (agent == "planner")
    runs.script(upstream, *plan, (name, {}), "Done.")
    assert ("odd.user.list", "ok") in runs.steps(runs.Product(sidecar, agent).run())
    offered = {tool["function"]["name"] for prompt in runs.prompts(upstream) for tool in prompt["tools"]}
    assert name in offered
    assert all(map(VALID.fullmatch, offered))
