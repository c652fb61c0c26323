"""The stdio bridge: between the official client and server, then with a process that misbehaves on cue."""

import asyncio
import json
import logging
import os
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path

import httpx2
import mcp
import pytest
import uvloop
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult
from multidict import CIMultiDict

from adapters.connectors.contract import Result
from adapters.connectors.mcp_client import McpClient
from adapters.framing import sse
from proxy.config import schema
from proxy.config.sections.routing import Timeouts
from proxy.upstream.client import UpstreamError
from proxy.upstream.stdio import endpoint, pool, process, routing
from proxy.upstream.stdio.bridge import StdioBridge
from tests.support.mcp_server import COMMAND, MODERN, PHONE

LIMIT = 100_000
PUPPET = r"""
import json, os, signal, subprocess, sys, time
mode, seen = sys.argv[1], []
def say(**message):
    os.write(1, json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\r\n")
print("Starting...\n[1]\n" + json.dumps({"id": 1, "level": "info"}), flush=True)
for line in sys.stdin:
    seen.append(message := json.loads(line))
    method, params, result = message.get("method"), message.get("params", {}), {"pid": os.getpid()}
    for extra in params.get("say", []):
        say(**extra)
    if method == "flood":
        for _ in range(400):
            say(method="notifications/progress", params={"progressToken": "p", "message": "x" * 50_000})
    if method == "server/discover" and mode == "refuses":
        params["fail"] = -32602
    if method == "die" or (method == "server/discover" and mode == "dies"):
        sys.exit("token " + os.environ.get("TOKEN", ""))
    if "id" not in message or method in (None, "hang") or (method == "server/discover" and mode == "silent"):
        continue
    if method == "initialize":
        result["protocolVersion"] = "2025-11-25"
    if method == "seen":
        result.update(seen=seen, folder=os.getcwd(), arguments=sys.argv[2:], names=list(os.environ))
    if method == "resist":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        result["child"] = subprocess.Popen(["sleep", "100"]).pid
    result["padding"] = "x" * params.get("padding", 0)
    if "fail" in params:
        say(id=message["id"], error={"code": params["fail"], "message": "No."})
    else:
        say(id=message["id"], result=result)
    if method == "last":
        os._exit(0)
    if method == "resist":
        time.sleep(100)
"""


def puppet(mode="plain", *arguments):
    return [sys.executable, "-S", "-c", PUPPET, mode, *arguments]


@pytest.fixture
def run(tmp_path):
    """Runs `talk(bridge)` under uvloop, and fails on any error that reached only the loop."""

    def run_with_bridge(talk, command=None, **settings):
        async def main():
            asyncio.get_running_loop().set_exception_handler(lambda _, context: stray.append(context))
            upstream = schema.Upstream(kind="mcp", command=command or puppet(), **settings)
            bridge = StdioBridge("notes", upstream, tmp_path, LIMIT)
            try:
                async with asyncio.timeout(60):
                    await talk(bridge)
            finally:
                await bridge.close()

        stray = []
        uvloop.run(main())
        assert stray == []

    return run_with_bridge


async def send(bridge, method, headers, body=b"", scope="ann"):
    exchange = await bridge.connect(Timeouts())
    try:
        await exchange.send(method, "/", CIMultiDict({**headers, "X-Sidegate-Scope": scope}), body)
    except BaseException:
        exchange.close()
        raise
    return exchange


async def fetch(bridge, method, headers, body=b"", scope="ann"):
    with closing(await send(bridge, method, headers, body, scope)) as exchange:
        return Result(exchange.status, list(exchange.headers.items()), await exchange.read_all(10**8))


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def is_gone(pid):
    """Returns whether a process is gone. A zombie is not gone."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


# The official client and server.


class Body(httpx2.AsyncByteStream):
    def __init__(self, exchange):
        self.exchange = exchange

    async def __aiter__(self):
        while chunk := await self.exchange.read():
            yield chunk

    async def aclose(self):
        self.exchange.close()


class Through(httpx2.AsyncBaseTransport):
    def __init__(self, bridge):
        self.bridge = bridge

    async def handle_async_request(self, request):
        headers = {k: v for k, v in request.headers.items() if k not in ("host", "content-length")}
        exchange = await send(self.bridge, request.method, headers, await request.aread())
        return httpx2.Response(exchange.status, headers=list(exchange.headers.items()), stream=Body(exchange))


@asynccontextmanager
async def official(bridge, mode, **options):
    async def choose(context, params):
        return ElicitResult(action="accept", content={"colour": "red"})

    async with httpx2.AsyncClient(transport=Through(bridge)) as http:
        transport = streamable_http_client("http://localhost/", http_client=http)
        async with mcp.Client(transport, mode=mode, elicitation_callback=choose, **options) as client:
            yield client


async def text_of(client, tool, **arguments):
    return (await client.call_tool(tool, arguments)).content[0].text


async def progress_of(client, seconds):
    async def note(progress, total, message):
        notes.append(message)

    notes = []
    await client.call_tool("slow", {"seconds": seconds}, progress_callback=note)
    await until(lambda: len(notes) >= 2)
    return notes


@pytest.mark.slow
def test_the_official_client_works_in_2025_with_a_process_for_each_session(run):
    async def talk(bridge):
        heard = asyncio.Queue()
        async with official(bridge, "legacy", message_handler=heard.put) as one:
            assert PHONE in await text_of(one, "read", path="contact")
            assert (await one.get_prompt("greet")).messages[0].content.text == "Greet friend."
            assert await text_of(one, "ask") == "You chose red."
            await one.call_tool("announce")
            assert (await heard.get()).method == "notifications/tools/list_changed"
            assert await progress_of(one, 0) == ["waiting 0 s", "waited 0 s"]
            await one.call_tool("add_item", {"item": "fig"})
            async with official(bridge, "legacy") as two:
                assert "fig" not in await text_of(two, "list_items")
            assert "fig" in await text_of(one, "list_items")

    run(talk, COMMAND)


@pytest.mark.slow
def test_official_clients_share_a_process_in_2026_without_colliding(run, monkeypatch):
    monkeypatch.setattr(endpoint, "DISCOVERY", 60)

    async def talk(bridge):
        async with official(bridge, MODERN) as one, official(bridge, MODERN) as two:
            assert await asyncio.gather(progress_of(one, 0.2), progress_of(two, 0.1)) == [
                ["waiting 0.2 s", "waited 0.2 s"],
                ["waiting 0.1 s", "waited 0.1 s"],
            ]
            assert await text_of(one, "ask") == "You chose red."
            async with one.listen(tools_list_changed=True) as changes:
                await two.call_tool("announce")
                assert type(await anext(aiter(changes))).__name__ == "ToolsListChanged"
            await one.call_tool("add_item", {"item": "fig"})
        async with official(bridge, "auto") as three:
            assert three.protocol_version == MODERN
            assert "fig" in await text_of(three, "list_items")

        assert (await call_as_the_sidecar(bridge, "list_items", "bob"))["structuredContent"] == {"items": []}

    run(talk, COMMAND)


async def call_as_the_sidecar(bridge, tool, scope="ann"):
    return await McpClient().call(scope, tool, {}, lambda *request: fetch(bridge, *request, scope), lambda: 0)


@pytest.mark.parametrize("mode", ["refuses", "dies", "silent"])
def test_an_older_server_is_reached_however_it_takes_the_probe(run, mode, monkeypatch):
    monkeypatch.setattr(endpoint, "DISCOVERY", 0.2 if mode == "silent" else 60)

    async def talk(bridge):
        assert "pid" in await call_as_the_sidecar(bridge, "any")

    run(talk, puppet(mode), processes=1)


# The puppet.


class Peer:
    """A client in the 2026 revision, or in a 2025 one once it has called `initialize`."""

    def __init__(self, bridge, scope="ann"):
        self.bridge, self.scope, self.session = bridge, scope, {}

    async def initialize(self):
        body = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize"}).encode()
        response = await fetch(self.bridge, "POST", {}, body, self.scope)
        self.session = {"Mcp-Session-Id": dict(response.headers)["Mcp-Session-Id"]}
        return self

    def request(self, method, request_id=1, meta=(), **params):
        headers = self.session or {"MCP-Protocol-Version": MODERN, "Mcp-Method": method}
        params["_meta"] = dict(meta)
        if not self.session:
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = {}
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        message |= {} if request_id is None else {"id": request_id}
        return self.bridge, "POST", headers, json.dumps(message, indent=1).encode(), self.scope

    async def status(self, *arguments, **params):
        return (await fetch(*self.request(*arguments, **params))).status

    async def messages(self, *arguments, **params):
        return messages_in((await fetch(*self.request(*arguments, **params))).body)

    async def result(self, method="ping", **params):
        return (await self.messages(method, "asked", **params))[-1]["result"]

    async def pid(self):
        return (await self.result())["pid"]

    async def hang(self, request_id=1):
        """Returns once the process has the request."""
        hanging = asyncio.create_task(fetch(*self.request("hang", request_id)))
        while "hang" not in [message.get("method") for message in (await self.result("seen"))["seen"]]:
            pass
        return hanging

    async def listen(self):
        return await send(self.bridge, "GET", self.session, scope=self.scope)


def messages_in(body):
    if body.startswith(b"{"):
        return [json.loads(body)]
    return [json.loads(event.data) for event in sse.Framer(10**8).feed(body) if event.data]


@pytest.fixture(params=["2025", "2026"])
def join(request):
    async def new_peer(bridge, scope="ann"):
        peer = Peer(bridge, scope)
        return await peer.initialize() if request.param == "2025" else peer

    return new_peer


def test_a_process_gets_its_folder_its_arguments_unexpanded_and_no_secret(run, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")

    async def talk(bridge):
        result = await Peer(bridge).result("seen")
        assert (Path(result["folder"]), result["arguments"]) == (tmp_path.resolve(), ["$HOME; *"])
        assert {"PATH", "TOKEN"} <= set(result["names"])
        assert "OPENAI_API_KEY" not in result["names"]

    run(talk, puppet("plain", "$HOME; *"), environment={"TOKEN": "t"})


def test_a_session_belongs_to_its_scope_and_ends_with_delete(run):
    async def talk(bridge):
        ann, bob = await Peer(bridge).initialize(), Peer(bridge, "bob")
        bob.session, pid = ann.session, await ann.pid()
        assert await bob.status("ping") == 404
        assert (await fetch(bridge, "DELETE", ann.session, scope="bob")).status == 404
        assert await ann.status("notifications/initialized", None) == 202
        with closing(await ann.listen()) as silent:
            assert (silent.status, silent.headers["Content-Type"]) == (200, "text/event-stream")
            assert (await fetch(bridge, "DELETE", ann.session)).status == 200
            assert await ann.status("ping") == 404
            assert await silent.read_all(100) == b""
        assert is_gone(pid)

    run(talk)


def test_what_belongs_to_no_request_waits_for_the_get_stream_within_a_bound(run):
    async def talk(bridge):
        ann = await Peer(bridge).initialize()
        news = [{"method": "notifications/resources/updated", "params": {"n": n}} for n in range(100)]
        response = await ann.messages("ping", say=[*news, {"id": 1, "method": "roots/list"}])
        assert [message.get("method") for message in response] == ["roots/list", None]
        with closing(await ann.listen()) as stream:
            await fetch(bridge, "DELETE", ann.session)
            held = messages_in(await stream.read_all(LIMIT))
        assert [message["params"]["n"] for message in held] == list(range(36, 100))

    run(talk)


def test_in_a_session_an_id_in_flight_is_taken_until_it_is_cancelled(run):
    async def talk(bridge):
        ann = await Peer(bridge).initialize()
        hanging = await ann.hang(7)
        assert (await ann.status("ping", 7), await ann.status("ping", "7")) == (400, 200)
        await ann.status("notifications/cancelled", None, requestId=7)
        assert (await hanging).body == b""

    run(talk)


def test_in_2026_only_leaving_cancels_and_under_the_id_that_the_process_knows(run):
    async def cancelled(peer):
        seen = (await peer.result("seen"))["seen"]
        [hung] = [message["id"] for message in seen if message["method"] == "hang"]
        return hung, [m["params"]["requestId"] for m in seen if m["method"] == "notifications/cancelled"]

    async def talk(bridge):
        ann = Peer(bridge)
        hanging = await ann.hang("mine")
        hung, _ = await cancelled(ann)
        assert await ann.status("notifications/cancelled", None, requestId=hung) == 202
        assert await cancelled(ann) == (hung, [])
        hanging.cancel()
        while await cancelled(ann) != (hung, [hung]):
            pass

    run(talk)


def test_in_2026_logs_reach_only_who_asked_and_requests_of_the_servers_are_refused(run):
    async def talk(bridge):
        ann, say = Peer(bridge), [{"method": "notifications/message"}, {"id": "s", "method": "ping"}]
        assert len(await ann.messages("ping", say=say)) == 1
        asked = await ann.messages("ping", say=say, meta={"io.modelcontextprotocol/logLevel": "info"})
        assert [message.get("method") for message in asked] == ["notifications/message", None]
        assert [m["error"]["code"] for m in (await ann.result("seen"))["seen"] if "error" in m] == [
            -32601
        ] * 2

    run(talk)


def test_in_2026_errors_get_their_statuses_and_the_clients_id(run):
    async def talk(bridge):
        for code, status in {-32601: 404, -32021: 400, -32022: 400, -32602: 200, -32603: 200, 5: 200}.items():
            response = await fetch(*Peer(bridge).request("ping", "mine", fail=code))
            assert (response.status, json.loads(response.body)["id"]) == (status, "mine")

    run(talk)


def test_bad_requests_are_refused_before_any_process_starts(run):
    async def talk(bridge):
        _, _, modern, good, _ = Peer(bridge).request("ping")
        plain = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'
        for headers, body, status, code in [
            (modern, b"{", 400, -32700),
            (modern, b"[%b]" % good, 400, -32600),
            (modern, good.replace(b'"id": 1', b'"id": {}'), 400, -32600),
            (modern, b" " * LIMIT + good, 413, -32600),
            (modern, plain, 400, -32602),
            (modern | {"Mcp-Method": "other"}, good, 400, -32020),
            ({"Mcp-Method": "ping"}, good, 400, -32020),
            ({}, plain, 400, -32600),
            ({"Mcp-Session-Id": "made-up"}, plain, 404, -32600),
        ]:
            response = await fetch(bridge, "POST", headers, body)
            assert (response.status, json.loads(response.body)["error"]["code"]) == (status, code)
        assert (await fetch(bridge, "GET", modern)).status == 405
        assert (await fetch(bridge, "POST", modern, good, scope="")).status == 400

    run(talk, ["no-such-program"])  # Starting it would give 503.


def test_a_command_that_cannot_start_gives_503_and_one_log_line(run, caplog):
    async def talk(bridge):
        assert [await Peer(bridge).status(method) for method in ("ping", "initialize")] == [503, 503]

    run(talk, ["no-such-program", "--key=hunter2"], processes=1)
    [line] = caplog.messages
    assert "'no-such-program'" in line
    assert "No such file" in line
    assert "hunter2" not in line


def test_a_death_breaks_every_request_in_flight(run, join, caplog):
    caplog.set_level(logging.DEBUG, process.log.name)

    async def talk(bridge):
        ann = await join(bridge)
        hanging = await ann.hang()
        for outcome in await asyncio.gather(hanging, ann.status("die", 2), return_exceptions=True):
            assert isinstance(outcome, UpstreamError)
        assert await ann.status("ping") == (404 if ann.session else 200)

    run(talk, environment={"TOKEN": "hunter2"})
    assert "with status 1" in caplog.text
    assert "token ***" in caplog.text


def test_a_response_written_just_before_exit_arrives(run, join):
    async def talk(bridge):
        assert len((await (await join(bridge)).result("last", padding=90_000))["padding"]) == 90_000

    run(talk)


def test_an_overlong_line_breaks_the_request_and_spares_the_process(run, join):
    async def talk(bridge):
        ann = await join(bridge)
        pid = await ann.pid()
        with pytest.raises(UpstreamError):
            await ann.result(padding=5 * LIMIT)
        assert await ann.pid() == pid

    run(talk)


def test_a_reader_that_falls_behind_is_cut_and_holds_up_nobody(run):
    async def talk(bridge):
        ann = await Peer(bridge).initialize()
        other = await send(*ann.request("hang", 1))
        with closing(other), closing(await send(*ann.request("flood", 2, {"progressToken": "p"}))) as unread:
            await ann.status("notifications/x", None, say=[{"id": 1, "result": {}}])
            assert messages_in(await other.read_all(10**8))[-1]["result"] == {}
            with pytest.raises(UpstreamError):
                await unread.read_all(10**8)

    run(talk)


def test_a_process_that_stops_reading_and_a_flood_of_requests_get_503(run, monkeypatch):
    monkeypatch.setattr(process, "GRACE", 0.05)
    monkeypatch.setattr(routing, "MAX_IN_FLIGHT", 1)

    async def talk(bridge):
        ann = await Peer(bridge).initialize()
        await ann.result("resist")
        with closing(await send(*ann.request("hang"))):
            assert await ann.status("ping", 2) == 503
        assert 503 in [await ann.status("note", None, text="x" * 90_000) for _ in range(50)]

    run(talk)


def test_the_longest_idle_process_makes_room_and_a_busy_one_does_not(run, join, monkeypatch):
    monkeypatch.setattr(pool, "QUIET", 0)

    async def talk(bridge):
        ann, bob = await join(bridge, "ann"), await join(bridge, "bob")
        bobs, anns = await bob.pid(), await ann.pid()
        cyd = await join(bridge, "cyd")
        hanging = [await cyd.hang(), await ann.hang()]
        assert (is_gone(bobs), is_gone(anns)) == (True, False)
        assert [await Peer(bridge, "dan").status(method) for method in ("ping", "initialize")] == [503, 503]
        for task in hanging:
            task.cancel()

    run(talk, processes=2)


def test_a_client_between_calls_keeps_its_process_and_the_newcomer_is_asked_to_wait(run, join):
    async def talk(bridge):
        ann = await join(bridge, "ann")
        anns = (await ann.result("work"))["pid"]
        for method in ("ping", "initialize"):
            response = await fetch(*Peer(bridge, "bob").request(method))
            assert (response.status, dict(response.headers)["Retry-After"]) == (503, "5")
        assert await ann.pid() == anns

    run(talk, processes=1)


def test_a_listening_client_keeps_its_process_until_its_stream_breaks(run, monkeypatch):
    async def talk(bridge):
        ann, bob = await Peer(bridge).initialize(), Peer(bridge, "bob")
        monkeypatch.setattr(pool, "QUIET", 0)
        with closing(await ann.listen()):
            assert await bob.status("ping") == 503
            monkeypatch.setattr(pool, "QUIET", 1000)
        assert await bob.status("ping") == 503  # It may be about to reconnect.
        monkeypatch.setattr(pool, "RECONNECT", 0)
        while await bob.status("ping") == 503:
            pass
        assert await ann.status("ping") == 404

    run(talk, processes=1)


def test_a_client_that_calls_after_losing_its_stream_has_not_left(run, monkeypatch):
    monkeypatch.setattr(pool, "RECONNECT", 0)

    async def talk(bridge):
        ann = await Peer(bridge).initialize()
        (await ann.listen()).close()
        await until(lambda: not bridge._pool.session("ann", ann.session["Mcp-Session-Id"]).has_listener)
        await ann.pid()
        assert await Peer(bridge, "bob").status("ping") == 503

    run(talk, processes=1)


def test_concurrent_first_requests_start_one_process(run):
    async def talk(bridge):
        assert len(set(await asyncio.gather(*(Peer(bridge).pid() for _ in range(20))))) == 1

    run(talk)


def test_a_refused_initialize_gives_no_session_and_keeps_no_process(run):
    async def talk(bridge):
        ann = await Peer(bridge).initialize()
        response = await fetch(*Peer(bridge).request("initialize", fail=-32602))
        assert "Mcp-Session-Id" not in dict(response.headers)
        await Peer(bridge).initialize()
        assert await ann.status("ping") == 200

    run(talk, processes=2)


def test_an_idle_process_is_stopped_unless_its_client_listens(run, monkeypatch):
    monkeypatch.setattr(endpoint, "KEEP_ALIVE", 0.01)

    async def talk(bridge):
        ann = await Peer(bridge).initialize()
        with closing(await ann.listen()) as stream:
            anns, bobs = await ann.pid(), await Peer(bridge, "bob").pid()
            monkeypatch.setattr(pool, "IDLE", 0)
            await until(lambda: is_gone(bobs))
            assert await ann.pid() == anns
            assert (await stream.read()).startswith(sse.KEEP_ALIVE)
        await until(lambda: is_gone(anns))

    monkeypatch.setattr(pool, "SWEEP", 0.01)
    run(talk)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_closing_kills_a_stubborn_process_and_its_child(run, monkeypatch):
    monkeypatch.setattr(process, "GRACE", 0.2)

    def is_dead(pid):
        """Returns whether a process has ended, even unreaped, since a container's init may not reap it."""
        try:
            return ") Z " in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return True

    async def talk(bridge):
        result = await Peer(bridge).result("resist")
        await bridge.close()
        assert is_gone(result["pid"])
        await until(lambda: is_dead(result["child"]))
        with pytest.raises(UpstreamError):
            await bridge.connect(Timeouts())

    run(talk)
