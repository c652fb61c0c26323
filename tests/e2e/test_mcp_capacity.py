"""More clients than a stdio server has processes."""

import asyncio

import mcp
import pytest

from tests.support import endpoints, runs
from tests.support.mcp_clients import connected, each_revision
from tests.support.mcp_server import COMMAND

SMALL_SERVER = r"""
import json, sys
basket = []
for line in sys.stdin:
    message, result = json.loads(line), {}
    if message["method"] == "initialize":
        about = {"name": "small", "version": "1"}
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
    elif message["method"] == "tools/list":
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("add", "look")]}
    elif message["method"] == "tools/call":
        basket += (message["params"].get("arguments") or {}).values()
        result = {"content": [{"type": "text", "text": json.dumps(basket)}]}
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""
"""The SDK's server takes a second to start, which is too long for 17 of them."""
SMALL = [COMMAND[0], "-S", "-c", SMALL_SERVER]


def configuration(command, **settings):
    return {
        "default_agent": "support",
        "upstreams": {"local": {"kind": "mcp", "command": command, "breaker": {"failures": 1}} | settings},
        "agents": {"support": {"trust_user": True, "tools": ["local.*"]}},
        "tools": {"local.look": {"upstream": "local", "permission": "read_only"}},
    }


def test_the_17th_client_is_refused_until_one_leaves_and_the_first_keeps_its_session(start):
    sidecar = start(configuration(SMALL))

    async def stay(number):
        async with connected(sidecar, "local", "legacy") as client:
            await client.call_tool("add", {"item": number})
            await arrived.put(number)
            await may_leave.wait()
            return (await client.call_tool("look")).content[0].text

    async def main():
        clients = [asyncio.create_task(stay(number)) for number in range(16)]
        for _ in clients:
            await arrived.get()
        with pytest.raises(ExceptionGroup) as refused:
            await stay(16)
        assert refused.group_contains(
            mcp.MCPError, match="All 16 processes .* raise the upstream's `processes`"
        )
        may_leave.set()
        assert await asyncio.gather(*clients) == [f"[{number}]" for number in range(16)]
        assert await stay(16) == "[16]"

    arrived, may_leave = asyncio.Queue(), asyncio.Event()
    asyncio.run(main())


def test_a_2026_client_between_calls_keeps_its_state_and_every_endpoint_refuses_the_newcomer(start):
    sidecar = start(configuration(COMMAND, processes=1))

    async def main():
        async with connected(sidecar, "local", "auto") as client:
            await client.call_tool("add_item", {"item": "fig"})
            for endpoint in (endpoints.Endpoint(path, "local") for path in ("/local", "/mcp", "/tools")):
                ending = endpoint.call(
                    sidecar, "wipe_notes", {}, {"X-Sidegate-User": "bo", "Idempotency-Key": "k"}
                )
                assert (ending.code, ending.error["retryable"]) == ("BUSY", True)
                assert ending.response.headers["Retry-After"] == "5"
            assert (await client.call_tool("list_items")).structured_content == {"items": ["fig"]}

    asyncio.run(main())


@each_revision
def test_at_mcp_lists_and_reads_hold_no_process_and_a_newcomer_still_sees_the_tools(start, mode):
    sidecar = start(configuration(SMALL, processes=1))

    async def main():
        async with connected(sidecar, "mcp", mode, "bo") as bo:
            await bo.list_tools()
            assert not (await bo.call_tool("local_look")).is_error
            async with connected(sidecar, "mcp", "legacy") as ann:
                await ann.call_tool("local_add", {"item": "fig"})
                assert {tool.name for tool in (await bo.list_tools()).tools} == {"local_add", "local_look"}
                assert (await bo.call_tool("local_add")).structured_content["error"]["code"] == "BUSY"
                assert (await ann.call_tool("local_look")).structured_content["data"] == ["fig"]
            assert (await bo.call_tool("local_add", {"item": "yam"})).structured_content["data"] == ["yam"]

    asyncio.run(main())


def test_a_run_that_has_ended_gives_its_process_up(start, upstream):
    agents = runs.agent("desk")
    agents["desk"]["tools"].append("shop.*")
    shop = {"shop": {"kind": "mcp", "command": SMALL, "processes": 1}}
    product = runs.Product(start(runs.runner_configuration(upstream.url, agents, upstreams=shop)))
    for _ in range(2):
        runs.script(upstream, ("shop_add", {"item": "fig"}), "Done.")
        assert runs.steps(product.run())[0] == ("shop.add", "ok")


@pytest.mark.parametrize(("other_grant", "served"), [("local.*", 3), ("crm.*", 4)])
def test_one_agent_leaves_a_process_for_another_that_is_granted_the_server(start, other_grant, served):
    config = configuration(SMALL, processes=4)
    config["agents"] = {
        "客服": {"key": "sg-noisy", "trust_user": True, "tools": ["local.*"]},
        "support": {"tools": [other_grant]},
    }
    sidecar = start(config)
    noisy = [{"X-Sidegate-Key": "sg-noisy", "X-Sidegate-User": f"u{number}"} for number in range(5)]
    codes = [sidecar.post("/tools/local.add", {"item": 1}, headers).code for headers in noisy]
    assert codes == [None] * served + ["BUSY"] * (5 - served)
    assert sidecar.post("/tools/local.add", {"item": 1}).code == (None if served == 3 else "DENIED")
