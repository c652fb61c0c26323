"""Both MCP endpoints, with the official client and server, in both revisions."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

from tests.support import endpoints
from tests.support.endpoints import ACCEPT, MODERN, decide, in_background, pending, reply_in, rpc
from tests.support.mcp_server import COMMAND, PHONE, mcp_server
from tests.support.sdks import OPENAI
from tests.support.sidecar import read_until

HIDDEN = ["wipe_notes", "prompt:secret_plan", "resource:notes://private"]
each_revision = pytest.mark.parametrize("mode", ["legacy", "auto"], ids=["2025", "2026"])
each_server = pytest.mark.parametrize("server", ["notes", "local"], ids=["HTTP", "stdio"])


@pytest.fixture(scope="module")
def notes():
    with mcp_server() as running:
        yield running


def configuration(url, notes_url):
    region = {"properties": {"region": {"type": "string"}}}
    config = endpoints.tools_configuration(
        url,
        {},
        upstreams={
            "notes": {"kind": "mcp", "url": notes_url},
            "local": {"kind": "mcp", "command": COMMAND, "environment": {"COLOUR": "teal"}},
        },
        agents={
            "support": {
                "tools": ["crm.*", "files.*", "notes.*", "local.*"],
                "deny_tools": [f"*.{name}" for name in HIDDEN],
            },
            "reader": {"key": "sg-reader-key", "models": ["*"], "tools": ["notes.read"]},
        },
        redaction={"tool_results": ["phone"]},
        approvals={"wait": "25s"},
    )
    tools = {
        "crm.get_order": {"upstream": "crm", "request": "GET /orders/{id}", "permission": "read_only"},
        "files.staff": {"upstream": "files", "result_fields": {"salary": "hide"}},
        "files.drill": {"upstream": "files", "context": ["drill"]},
        "notes.ask": {"upstream": "notes", "requires_confirmation": True},
        "notes.locate": {"upstream": "notes", "parameters": region, "bind": {"region": "tenant"}},
    }
    return config | {"tools": tools}


@pytest.fixture(scope="module")
def sidecar(shared_upstream, module_sidecar, notes):
    return module_sidecar(configuration(shared_upstream.url, notes.url))


@asynccontextmanager
async def client(sidecar, path, mode, user="ann", **headers):
    async def choose(context, params):
        return ElicitResult(action="accept", content={"colour": "绿"})

    stated = {"X-Sidegate-User": user, "X-Sidegate-Tenant": "华东"} | headers
    async with httpx2.AsyncClient(headers={k: v.encode() for k, v in stated.items()}, timeout=30) as http:
        transport = streamable_http_client(f"{sidecar.url}/{path}", http_client=http)
        async with mcp.Client(transport, mode=mode, elicitation_callback=choose) as connected:
            assert (connected.protocol_version == MODERN) == (mode == "auto")
            yield connected


def talk(sidecar, path, mode, conversation, **options):
    async def main():
        async with client(sidecar, path, mode, **options) as connected:
            return await conversation(connected)

    return asyncio.run(main())


@each_revision
@each_server
def test_a_proxied_server_works_and_one_policy_governs_listing_and_use(sidecar, notes, server, mode):
    async def conversation(session):
        refused = await session.call_tool("wipe_notes")
        assert (refused.is_error, refused.structured_content["error"]["code"]) == (True, "DENIED")
        with pytest.raises(mcp.MCPError, match="deny_tools"):
            await session.get_prompt("secret_plan")
        for uri in ("notes://private", "notes://PRIVATE/", "notes://%70rivate?x"):
            with pytest.raises(mcp.MCPError, match="deny_tools"):
                await session.read_resource(uri)

        tools = {tool.name: tool for tool in (await session.list_tools()).tools}
        assert ("wipe_notes" in tools, tools["read"].output_schema["required"]) == (False, ["path", "text"])
        assert [each.name for each in (await session.list_prompts()).prompts] == ["greet"]
        assert [str(each.uri) for each in (await session.list_resources()).resources] == ["notes://public"]

        read = await session.call_tool("read", {"path": "contact"})
        assert (
            read.structured_content
            == json.loads(read.content[0].text)
            == {"path": "contact", "text": "Call *******5678."}
        )
        assert (await session.read_resource("notes://public")).contents[0].text.endswith("*******5678.")
        assert (await session.get_prompt("greet", {"name": "张伟"})).messages[0].content.text == "Greet 张伟."
        assert (await session.call_tool("fail")).is_error

        progress = []

        async def note(done, total, message):
            progress.append(done)

        await session.call_tool("slow", {"seconds": 0.05}, progress_callback=note)
        assert progress[0] == 1

    talk(sidecar, server, mode, conversation)
    assert "wipe_notes" not in dict(notes.calls)


@each_revision
def test_a_call_that_asks_its_client_something_is_approved_once(sidecar, mode):
    user = endpoints.someone()
    response = in_background(
        lambda: talk(sidecar, "notes", mode, lambda session: session.call_tool("ask"), user=user)
    )
    decide(sidecar, pending(sidecar, user)["id"])
    assert response.result().content[0].text == "You chose 绿."


@each_revision
def test_a_bound_argument_is_hidden_filled_in_and_mirrored_in_its_header(sidecar, mode):
    async def conversation(session):
        (tool,) = [each for each in (await session.list_tools()).tools if each.name == "locate"]
        return tool.input_schema["properties"], (await session.call_tool("locate")).content[0].text

    assert talk(sidecar, "notes", mode, conversation, user=endpoints.someone()) == ({}, "The office in 华东.")


@each_revision
def test_the_built_in_endpoint_serves_every_permitted_tool_whatever_its_connector(sidecar, upstream, mode):
    endpoints.serve(upstream, lambda _, respond: respond({"mobile": PHONE}), listed=["find"])

    async def conversation(session):
        tools = {tool.name: tool for tool in (await session.list_tools()).tools}
        assert tools.keys() >= {"crm_get_order", "files_find", "notes_read", "local_read"}
        assert not tools.keys() & {"notes_wipe_notes", "local_wipe_notes"}
        assert (tools["local_read"].description, tools["local_read"].input_schema["required"]) == (
            "Reads one note.",
            ["path"],
        )

        async def data(name, **arguments):
            return (await session.call_tool(name, arguments)).structured_content["data"]

        assert await data("crm.get_order", id=7) == await data("files.find") == {"mobile": "*******5678"}
        assert (
            await data("notes.read", path="a")
            == await data("local.read", path="a")
            == {"path": "a", "text": "The note a."}
        )
        assert await data("notes.locate") == {"result": "The office in 华东."}
        assert len((await data("notes.rows", count=50))["rows"]) == 20
        failed = await session.call_tool("notes.fail")
        assert (failed.is_error, "The notebook is locked." in failed.content[0].text) == (True, True)
        assert (await session.call_tool("notes.wipe_notes")).structured_content["error"]["code"] == "DENIED"
        with pytest.raises(mcp.MCPError, match="is not a tool"):
            await session.call_tool("crm.nothing")

    talk(sidecar, "mcp", mode, conversation, user=endpoints.someone())


@pytest.mark.parametrize(("path", "prefix"), [("notes", ""), ("local", ""), ("mcp", "local.")])
def test_what_a_server_remembers_stays_in_one_session(sidecar, upstream, path, prefix):
    endpoints.serve(upstream, None)

    async def main():
        async with client(sidecar, path, "legacy") as first, client(sidecar, path, "legacy") as second:
            await first.call_tool(f"{prefix}add_item", {"item": "fig"})
            return [(await each.call_tool(f"{prefix}list_items")).content[0].text for each in (first, second)]

    assert ["fig" in text for text in asyncio.run(main())] == [True, False]


@pytest.mark.parametrize("path", ["/notes", "/local", "/mcp"])
def test_a_session_belongs_to_its_caller_until_it_is_deleted(sidecar, path):
    ann = {"X-Sidegate-User": "ann", "X-Sidegate-Tenant": "acme"}
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    session = {
        "Mcp-Session-Id": rpc(sidecar, path, "initialize", hello, ann, modern=False).headers["Mcp-Session-Id"]
    }
    notice = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    assert sidecar.post(path, notice, ACCEPT | ann | session).status == 202
    for other in (
        {"X-Sidegate-Tenant": "rival"},
        {"X-Sidegate-User": "bo"},
        {"X-Sidegate-Key": "sg-reader-key"},
    ):
        assert rpc(sidecar, path, "ping", None, ann | session | other, modern=False).status == 403
        assert sidecar.call("DELETE", path, None, ann | session | other).status == 403
    assert reply_in(rpc(sidecar, path, "ping", None, ann | session, modern=False))["result"] == {}
    assert sidecar.call("DELETE", path, None, ann | session).status == 200
    assert rpc(sidecar, path, "ping", None, ann | session, modern=False).status == 404


def test_a_stdio_server_gets_its_own_variables_and_none_of_the_sidecars(start, upstream, notes):
    sidecar = start(configuration(upstream.url, notes.url), env={"CRM_TOKEN": "made-up-crm-token"})
    values = [
        sidecar.post("/tools/local.environment", {"name": each}).json["data"]
        for each in ("COLOUR", "CRM_TOKEN")
    ]
    assert values == [{"result": "teal"}, {"result": "(unset)"}]


def test_a_model_knows_a_servers_tool_by_the_servers_name_even_after_a_restart(start, upstream, notes):
    config = configuration(upstream.url, notes.url)
    del config["upstreams"]["local"]
    first = start(config)
    rpc(first, "/notes", "tools/list")
    first.finish()
    reader = OPENAI.client(start(None).url, api_key="sg-reader-key")
    OPENAI.ask(reader, stream=False, tools=OPENAI.tools("read", "notes_read", "wipe_notes"))
    assert [tool["function"]["name"] for tool in upstream.only.json["tools"]] == ["read", "notes_read"]


def test_a_streamed_list_names_its_hidden_tools_in_a_header(sidecar, upstream):
    listed = {"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "drill"}]}}
    upstream.streams([b": working\n\n", b"data: %b\n\n" % json.dumps(listed).encode()])
    response = rpc(sidecar, "/files", "tools/list")
    assert response.headers["X-Sidegate-Hidden-Tools"] == "files.drill"
    assert (response.body.startswith(b": working"), reply_in(response)["result"]) == (True, {"tools": []})


def test_an_agent_with_no_grant_on_a_server_cannot_even_greet_it(sidecar, upstream):
    assert (
        rpc(sidecar, "/files", "server/discover", None, {"X-Sidegate-Key": "sg-reader-key"}).status,
        upstream.received,
    ) == (403, [])


def test_a_list_keeps_its_cursor_and_unknown_members_and_becomes_private(sidecar, upstream):
    kept = {
        "name": "read",
        "inputSchema": {},
        "outputSchema": {"default": PHONE},
        "_meta": {"n": 1.10},
        "new": True,
    }
    page = {
        "tools": [{"name": "wipe_notes"}, kept],
        "nextCursor": PHONE,
        "_meta": {"a": 1},
        "cacheScope": "public",
    }
    upstream.sends(json.dumps({"jsonrpc": "2.0", "id": 1, "result": page}).encode())
    result = rpc(sidecar, "/files", "tools/list", {"cursor": "c1"}).json["result"]
    assert (result, upstream.only.json["params"]["cursor"]) == (
        page | {"tools": [kept], "cacheScope": "private"},
        "c1",
    )


def test_what_no_guard_changes_passes_as_its_own_bytes_and_status(sidecar, upstream):
    events = [
        b": hello\n\n",
        b'id: 7\r\nevent: message\r\ndata: {"jsonrpc": "2.0", "id": 1,  "result": {"n": 1.10}}\r\n\r\n',
    ]
    upstream.streams(events)
    request = b'{"jsonrpc":"2.0",  "id":1,"method":"tools/call","params":{"name":"read"},"new":1e2}'
    assert (sidecar.post("/files", request, ACCEPT).body, upstream.only.body) == (b"".join(events), request)
    for method, body, status in (
        ("POST", {"jsonrpc": "2.0", "id": 4, "result": {}}, 202),
        ("DELETE", None, 405),
    ):
        upstream.sends(b"", status)
        assert sidecar.call(method, "/files", body).status == status


def test_a_silent_stream_opens_at_once_is_guarded_and_does_not_hold_up_a_drain(start, upstream, notes):
    replayed = {
        "jsonrpc": "2.0",
        "id": 1,
        "result": {"tools": [{"name": "wipe_notes"}], "content": [{"text": PHONE}]},
    }
    upstream.responds(lambda exchange: (exchange.begin_stream(), exchange.hang()))
    sidecar = start(configuration(upstream.url, notes.url) | {"drain": "1h"})
    connection = sidecar.open("GET", "/files", None, {"Accept": "text/event-stream", "Last-Event-ID": "6"})
    response = connection.getresponse()
    assert (response.status, upstream.only.headers["Last-Event-ID"]) == (200, "6")
    upstream.only.write(b"data: %b\n\n" % json.dumps(replayed).encode())
    event = json.loads(read_until(response, b"\n\n").removeprefix(b"data:"))
    assert event["result"] == {"tools": [], "content": [{"text": "*******5678"}]}
    sidecar.process.terminate()
    assert (response.read(), sidecar.process.wait(30)) == (b"", 0)
    connection.close()


def test_a_stream_that_ends_without_its_response_says_that_the_outcome_is_unknown(sidecar, upstream):
    upstream.streams([b": working\n\n"])
    result = reply_in(rpc(sidecar, "/files", "tools/call", {"name": "send_invoice"}))["result"]
    assert (result["structuredContent"]["error"]["code"], len(upstream.received)) == ("OUTCOME_UNKNOWN", 1)


def test_only_its_caller_can_subscribe_to_a_task_and_its_result_loses_its_fields(sidecar, upstream):
    upstream.sends(b'{"jsonrpc": "2.0", "id": 1, "result": {"resultType": "task", "taskId": "t-2"}}')
    rpc(sidecar, "/files", "tools/call", {"name": "staff"}, {"X-Sidegate-User": "ann"})
    done = {"taskId": "t-2", "result": {"structuredContent": {"name": "Ida", "salary": 7654}}}
    notice = json.dumps({"jsonrpc": "2.0", "method": "notifications/tasks", "params": done})
    upstream.sends(f"data: {notice}\n\n".encode(), headers={"Content-Type": "text/event-stream"})

    def listen(user, **notifications):
        asked = {"notifications": notifications}
        return rpc(sidecar, "/files", "subscriptions/listen", asked, {"X-Sidegate-User": user})

    assert listen("bo", taskIds=["t-2"]).status == 403
    assert listen("bo", taskids=["t-2"]).status == listen("bo", taskIds="t-2").status == 400
    own = listen("ann", taskIds=["t-2"]).body
    assert (b"Ida" in own, b"7654" in own) == (True, False)


def test_a_task_belongs_to_its_caller(sidecar, upstream):
    ann, bo = ({"X-Sidegate-User": name} for name in ("ann", "bo"))
    upstream.sends(b'{"jsonrpc": "2.0", "id": 1, "result": {"task": {"taskId": "t-1"}}}')
    rpc(sidecar, "/files", "tools/call", {"name": "read"}, ann, modern=False)
    upstream.sends(b'{"jsonrpc": "2.0", "id": 1, "result": {"tasks": [{"taskId": "t-1"}]}}')
    for user, status, listed in ((ann, 200, 1), (bo, 403, 0)):
        assert rpc(sidecar, "/files", "tasks/result", {"taskId": "t-1"}, user, modern=False).status == status
        assert (
            len(rpc(sidecar, "/files", "tasks/list", None, user, modern=False).json["result"]["tasks"])
            == listed
        )


CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "read"}}


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("/files", [CALL], {}),
        ("/files", CALL | {"Method": "ping"}, {}),
        ("/files", CALL | {"result": {}}, {}),
        ("/files", CALL | {"params": {"name": "read", "Name": "wipe_notes"}}, {}),
        ("/files", CALL | {"params": {"name": "wipe_notes "}}, {}),
        ("/files", CALL | {"params": ["wipe_notes"]}, {}),
        ("/files", CALL | {"method": "Tools/Call"}, {}),
        ("/files", {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "wipe_notes"}}, {}),
        ("/files", CALL | {"method": "resources/read", "params": {"uri": "notes://a/../private"}}, {}),
        (
            "/files",
            CALL
            | {
                "method": "completion/complete",
                "params": {"ref": {"type": "ref/prompt", "name": "secret_plan"}},
            },
            {},
        ),
        (
            "/files",
            CALL
            | {
                "method": "subscriptions/listen",
                "params": {"notifications": {"resourceSubscriptions": ["notes://private"]}},
            },
            {},
        ),
        ("/files", CALL, {"Mcp-Name": "wipe_notes"}),
        ("/files", CALL, {"Mcp-Method": "ping"}),
        ("/files", CALL, {"Mcp-Session-Id": "never-issued"}),
        ("/files", CALL, {"Origin": "http://evil.example", "X-Sidegate-Key": "sg-support-key"}),
        ("/files/messages", CALL, {}),
        ("/mcp", CALL, {"MCP-Protocol-Version": "1999-01-01"}),
        ("/mcp", CALL, {"MCP-Protocol-Version": MODERN}),
    ],
)
def test_what_could_be_read_as_another_message_is_refused(sidecar, upstream, path, body, headers):
    response = sidecar.post(path, body, ACCEPT | headers)
    assert (response.code in ("BAD_REQUEST", "DENIED", "NOT_FOUND"), upstream.received) == (True, [])
    assert response.json["error"]["message"]
