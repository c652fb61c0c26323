"""The sidecar's MCP client: against the official server, then against one that misbehaves on cue."""

import asyncio
import json
from contextlib import ExitStack

import aiohttp
import pytest

from adapters.connectors import mcp_client
from adapters.connectors.contract import Broken, Rejected, Result
from adapters.connectors.mcp_client import McpClient
from tests.support.mcp_server import MODERN, PHONE, mcp_server

KINDS = {"2026": {}, "2025": {"legacy_only": True}, "2025-json": {"legacy_only": True, "json_response": True}}


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as stack:
        yield {kind: stack.enter_context(mcp_server(**options)) for kind, options in KINDS.items()}


class Wire:
    """Carries a client's requests, and records them."""

    def __init__(self, server):
        self.server = server
        self.client = McpClient()
        self.diary = []
        self.headers = []

    async def post(self, method, headers, body):
        message = json.loads(body) if body else {}
        self.diary.append(message.get("method", method))
        self.headers.append(headers)
        return await self.carry(method, headers, body, message)

    async def carry(self, method, headers, body, message):
        async with aiohttp.request(method, self.server.url, headers=headers, data=body) as response:
            return Result(response.status, list(response.headers.items()), await response.read())

    async def call(self, name, scope="ann", agent="", **arguments):
        return await self.client.call(
            scope, name, arguments, self.post, lambda: self.diary.append("sending"), agent
        )

    async def basket(self, scope="ann"):
        return (await self.call("list_items", scope))["structuredContent"]["items"]


@pytest.fixture(params=KINDS)
def wire(request, servers):
    servers[request.param].calls.clear()
    return Wire(servers[request.param])


@pytest.fixture
def legacy(servers):
    servers["2025"].calls.clear()
    return Wire(servers["2025"])


def test_tools_are_listed_and_results_come_as_they_are(wire):
    async def talk():
        tools = {tool["name"]: tool for tool in await wire.client.list_tools("ann", wire.post)}
        assert tools["read"]["outputSchema"]["required"] == ["path", "text"]
        assert PHONE in (await wire.call("read", path="contact"))["structuredContent"]["text"]
        assert (await wire.call("fail"))["isError"] is True
        assert (await wire.call("slow", seconds=0))["content"][0]["text"] == "done"

    asyncio.run(talk())


def test_sending_is_announced_just_before_the_call_and_for_nothing_else(wire, request):
    asyncio.run(wire.call("locate", region=" 华东\r\nX: 1"))
    is_modern = request.node.callspec.params["wire"] == "2026"
    start = ["tools/list"] if is_modern else ["initialize", "notifications/initialized"]
    assert wire.diary == ["server/discover", *start, "sending", "tools/call"]
    assert ("Mcp-Param-Region" in wire.headers[-1]) == is_modern
    assert wire.server.calls == [("locate", {"region": " 华东\r\nX: 1"})]


@pytest.mark.parametrize("wire", ["2026", "2025"], indirect=True)
def test_a_tool_that_asks_a_question_is_sent_to_the_proxied_server(wire):
    with pytest.raises(Rejected, match="proxied server"):
        asyncio.run(wire.call("ask"))


def test_each_scope_has_one_session_of_its_own_until_the_client_closes(legacy):
    async def talk():
        await asyncio.gather(*(legacy.call("add_item", item="fig") for _ in range(10)))
        assert legacy.diary.count("initialize") == 1
        assert (await legacy.basket("ann"), await legacy.basket("bob")) == (["fig"] * 10, [])
        await legacy.client.close()
        assert legacy.diary[-2:] == ["DELETE", "DELETE"]

    asyncio.run(talk())


def test_an_expired_session_is_replaced_once_and_each_call_runs_once(legacy):
    async def talk():
        await legacy.basket()
        await legacy.post("DELETE", legacy.headers[-1], b"")
        await asyncio.gather(*(legacy.call("add_item", item=item) for item in "abc"))
        assert sorted(await legacy.basket()) == ["a", "b", "c"]
        assert legacy.diary.count("initialize") == 2

    asyncio.run(talk())


def test_the_least_recently_used_session_is_ended(legacy, monkeypatch):
    monkeypatch.setattr(mcp_client, "MAX_SESSIONS", 2)

    async def talk():
        for scope in ("ann", "bob", "ann", "cyd"):
            await legacy.call("add_item", scope, item=scope)
        assert await legacy.basket("ann") == ["ann", "ann"]
        assert legacy.diary.count("DELETE") == 1
        assert await legacy.basket("bob") == []
        await legacy.client.close()

    asyncio.run(talk())


def test_an_agent_with_many_sessions_ends_only_its_own(legacy, monkeypatch):
    monkeypatch.setattr(mcp_client, "MAX_SESSIONS", 3)

    async def talk():
        await legacy.call("add_item", "ann", "quiet", item="fig")
        for scope in "wxyz":
            await legacy.call("add_item", scope, "noisy", item=scope)
        assert await legacy.basket("ann") == ["fig"]
        await legacy.client.close()

    asyncio.run(talk())


def respond(message, status=200, headers=(), **outcome):
    body = json.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome}).encode()
    return Result(status, [("content-type", "application/json"), *headers], body)


def error(code, status=200):
    return lambda message: respond(message, status, error={"code": code, "message": "No."})


def result(**members):
    return lambda message: respond(message, result=members)


def bare(status, body=b"<html>", kind="text/html"):
    return lambda _: Result(status, [("Content-Type", kind)], body)


class Scripted(Wire):
    """A 2025 server, but for the methods that the script replaces."""

    def __init__(self, script):
        super().__init__(None)
        started = {"protocolVersion": "2025-06-18"}
        self.script = {
            "server/discover": error(-32601),
            "initialize": lambda message: respond(message, 200, [("MCP-Session-ID", "s1")], result=started),
            "notifications/initialized": bare(202, b""),
            "tools/call": result(content=[]),
            "DELETE": bare(405),
            **script,
        }

    async def carry(self, method, headers, body, message):
        reply = self.script[message.get("method", method)](message)
        return await reply if asyncio.iscoroutine(reply) else reply


@pytest.mark.parametrize(
    ("reply", "says", "is_callers", "is_transient"),
    [
        (error(-32602), "No.", True, False),
        (error(-32602, 400), "No.", True, False),
        (error(-32603), "No.", False, False),
        (error(-32603, 503), "No.", False, True),
        (bare(429), "HTTP 429", False, True),
        (bare(401), "HTTP 401", False, False),
        (bare(307), "HTTP 307", False, False),
        (result(resultType="input_required", requestState="x"), "proxied server", False, False),
        (result(resultType="task", taskId="t"), "proxied server", False, False),
        (result(task={"taskId": "t"}), "proxied server", False, False),
    ],
)
def test_a_refusal_says_whose_it_is_and_is_not_repeated(reply, says, is_callers, is_transient):
    wire = Scripted({"tools/call": reply})
    with pytest.raises(Rejected, match=says) as caught:
        asyncio.run(wire.call("send"))
    assert (caught.value.is_callers, caught.value.is_transient) == (is_callers, is_transient)
    assert wire.diary.count("tools/call") == 1


@pytest.mark.parametrize(
    "reply",
    [
        bare(500),
        bare(503),
        error(-32603, 500),
        bare(200),
        bare(202, b""),
        bare(200, b'data: {"jsonrpc":"2.0","method":"notifications/progress"}\n\n', "text/event-stream"),
        bare(200, b'data: {"jsonrpc":"2.0","id":3,"res', "text/event-stream"),
        lambda _: respond({"id": "another"}, result={"content": []}),
        lambda message: respond(message, result=[]),
        result(resultType="unheard_of"),
    ],
)
def test_a_call_without_a_clear_response_is_broken_and_is_not_repeated(reply):
    wire = Scripted({"tools/call": reply})
    with pytest.raises(Broken):
        asyncio.run(wire.call("send"))
    assert wire.diary.count("tools/call") == 1


def test_a_request_of_the_servers_with_our_id_is_not_taken_for_the_response():
    def stream(message):
        ping = json.dumps({"jsonrpc": "2.0", "id": message["id"], "method": "ping"}).encode()
        body = b"id: 1\ndata:\n\ndata: %b\n\ndata: %b" % (ping, result(content=["ok"])(message).body)
        return bare(200, body, "text/event-stream; charset=utf-8")(message)

    assert asyncio.run(Scripted({"tools/call": stream}).call("send")) == {"content": ["ok"]}


def test_a_server_that_forgets_every_session_gets_the_call_twice_at_most():
    wire = Scripted({"tools/call": bare(404)})
    with pytest.raises(Rejected, match="404"):
        asyncio.run(wire.call("send"))
    assert wire.diary.count("tools/call") == 2


def test_after_a_400_for_the_session_the_next_call_starts_afresh():
    wire = Scripted({"tools/call": error(-32000, 400)})
    for _ in range(2):
        with pytest.raises(Rejected):
            asyncio.run(wire.call("send"))
    assert (wire.diary.count("initialize"), wire.diary.count("tools/call")) == (2, 2)


def unplugged(_):
    raise ConnectionResetError


@pytest.mark.parametrize(
    ("method", "reply", "raised"),
    [
        ("server/discover", bare(503), Rejected),
        ("server/discover", unplugged, ConnectionResetError),
        ("initialize", bare(500), Broken),
        ("initialize", result(protocolVersion="1999\r\nX: 1"), Rejected),
        ("notifications/initialized", bare(403), Rejected),
    ],
)
def test_a_failed_handshake_sends_nothing_and_is_not_remembered(method, reply, raised):
    wire = Scripted({method: reply})

    async def talk():
        with pytest.raises(raised):
            await wire.call("send")
        assert "sending" not in wire.diary
        wire.script = Scripted({}).script
        assert await wire.call("send") == {"content": []}
        assert wire.headers[-1]["MCP-Protocol-Version"] == "2025-06-18"

    asyncio.run(talk())


def test_a_session_with_a_call_in_flight_is_not_ended_to_make_room(monkeypatch):
    monkeypatch.setattr(mcp_client, "MAX_SESSIONS", 1)

    async def call(message):
        if message["params"]["name"] == "outer":
            await wire.call("inner", "bob")
        return respond(message, result={"content": []})

    async def talk():
        await wire.call("outer", "ann")
        await wire.call("inner", "ann")
        assert wire.diary.count("initialize") == 2

    wire = Scripted({"tools/call": call})
    asyncio.run(talk())


def test_every_page_is_listed_and_endless_pages_are_refused():
    def page(message):
        if message["params"].get("cursor") == "2":
            return respond(message, result={"tools": [{"name": "b"}, {"name": 7}, None]})
        return respond(message, result={"tools": [{"name": "a"}], "nextCursor": "2"})

    wire = Scripted({"tools/list": page})
    assert asyncio.run(wire.client.list_tools("ann", wire.post)) == [{"name": "a"}, {"name": "b"}]
    wire.script["tools/list"] = result(tools=[], nextCursor="again")
    with pytest.raises(Broken, match="100 pages"):
        asyncio.run(wire.client.list_tools("ann", wire.post))


@pytest.mark.parametrize(
    ("then", "names"),
    [
        (result(tools=[{"name": "b"}]), ["a", "b"]),
        (result(tools=[{"name": "a"}], nextCursor=""), ["a"]),
        (error(-32602), ["a"]),
    ],
)
def test_an_empty_cursor_is_followed_even_if_the_server_meant_it_for_the_end(then, names):
    first = result(tools=[{"name": "a"}], nextCursor="")
    wire = Scripted({"tools/list": lambda message: (then if message["params"] else first)(message)})
    assert [tool["name"] for tool in asyncio.run(wire.client.list_tools("ann", wire.post))] == names


def test_a_tool_that_gained_a_mirrored_argument_is_listed_again():
    marked = {"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    listings = iter([[], [{"name": "locate", "inputSchema": marked}]])

    def call(message):
        return (result(content=[]) if "Mcp-Param-Region" in wire.headers[-1] else error(-32020, 400))(message)

    wire = Scripted(
        {
            "server/discover": result(supportedVersions=[MODERN]),
            "tools/list": lambda message: respond(message, result={"tools": next(listings)}),
            "tools/call": call,
        }
    )
    assert asyncio.run(wire.call("locate", region="eu")) == {"content": []}
