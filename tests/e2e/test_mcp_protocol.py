"""The cases in which the official conformance suite once distinguished a proxied server from a direct one."""

import json

import pytest

from tests.support import endpoints
from tests.support.endpoints import reply_in, rpc, rpc_request
from tests.support.mcp_server import COMMAND, PHONE
from tests.support.sidecar import read_until

LISTEN = ("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
JSON = {"Content-Type": "application/json"}
MAX_EVENT = 4096


def configuration(url):
    return endpoints.tools_configuration(
        url,
        {},
        upstreams={"local": {"kind": "mcp", "command": COMMAND}},
        agents={
            "support": {"tools": ["files.*", "local.*"], "deny_tools": ["files.resource:notes://private"]}
        },
        redaction={"tool_results": ["phone"]},
        bounds={"event": MAX_EVENT},
    )


def notification(text):
    return json.dumps(
        {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": text}}
    ).encode()


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("resources/subscribe", {}),
        ("resources/subscribe", {"uri": "notes://private"}),
        ("resources/unsubscribe", {}),
        ("tasks/result", {"taskId": "never-seen"}),
    ],
)
def test_a_method_that_2026_removed_is_not_found_whatever_its_parameters(sidecar, upstream, method, params):
    response = rpc(sidecar, "/files", method, params)
    assert (response.status, response.error["code"]) == (404, -32601)
    assert not upstream.received


def test_in_2025_a_subscription_is_still_authorized_and_sent(sidecar, upstream):
    endpoints.serve(upstream, None)
    for uri, status in (("notes://public", 200), ("notes://private", 403)):
        assert rpc(sidecar, "/files", "resources/subscribe", {"uri": uri}, modern=False).status == status
    assert len(upstream.received) == 1


def test_a_subscription_in_json_lines_arrives_as_masked_events_while_it_is_open(sidecar, upstream):
    def script(exchange):
        second = notification(f"Call {PHONE}.")
        cut = second.index(PHONE.encode()) + 5
        exchange.begin_stream(JSON)
        exchange.write(notification("first") + b"\r\n\n" + second[:cut], second[cut:] + b"\n")
        exchange.write(notification("last") + b"\n")
        exchange.hang()

    upstream.responds(script)
    connection = sidecar.open("POST", "/files", *rpc_request(*LISTEN))
    response = connection.getresponse()
    received = read_until(response, b'"last"}}\n\n')
    connection.close()
    assert response.headers["Content-Type"] == "text/event-stream"
    events = [json.loads(each.removeprefix(b"data: ")) for each in received.split(b"\n\n")[:-1]]
    first, second, last = (event["params"]["data"] for event in events)
    assert (first, second[:5], last) == ("first", "Call ", "last")
    assert PHONE not in second


@pytest.mark.parametrize("indent", [None, 2])
def test_a_subscription_may_be_refused_in_one_chunked_document(sidecar, upstream, indent):
    refusal = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32603, "message": "Too many listeners."}}
    upstream.responds(lambda exchange: exchange.stream([json.dumps(refusal, indent=indent).encode()], JSON))
    assert reply_in(rpc(sidecar, "/files", *LISTEN)) == refusal


@pytest.mark.parametrize(
    "line", [b"unread {}\n", b"unread\n", notification("unread" * MAX_EVENT)], ids=["bad", "text", "long"]
)
def test_a_line_that_the_guards_cannot_read_ends_the_subscription(sidecar, upstream, line):
    upstream.responds(lambda exchange: exchange.stream([line], JSON))
    response = rpc(sidecar, "/files", *LISTEN)
    assert reply_in(response)["error"]["data"]["code"] == "UPSTREAM_FAILED"
    assert b"unread" not in response.body


def test_a_stdio_server_has_no_handshake_in_2026(sidecar):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    response = rpc(sidecar, "/local", "initialize", hello)
    assert (response.status, response.error["code"]) == (404, -32601)
    assert "Mcp-Session-Id" in rpc(sidecar, "/local", "initialize", hello, modern=False).headers


def test_a_marked_argument_of_a_stdio_tool_needs_its_header(sidecar):
    call = ("tools/call", {"name": "locate", "arguments": {"region": "north"}})
    assert rpc(sidecar, "/local", "tools/list").status == 200
    response = rpc(sidecar, "/local", *call)
    assert (response.status, response.error["code"]) == (400, -32020)
    response = rpc(sidecar, "/local", *call, {"Mcp-Param-Region": "north"})
    assert reply_in(response)["result"]["content"][0]["text"] == "The office in north."


def test_the_built_in_endpoint_offers_the_same_versions_in_a_refusal_as_in_discovery(sidecar):
    offered = rpc(sidecar, "/mcp", "server/discover").json["result"]["supportedVersions"]
    body, headers = rpc_request("server/discover")
    body["params"]["_meta"] = endpoints.META | {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}
    error = sidecar.post("/mcp", body, headers | {"MCP-Protocol-Version": "2099-01-01"}).error
    assert (error["code"], error["data"]["supported"]) == (-32022, offered)


@pytest.mark.parametrize("stated", [{"id": 1}, {"id": None}, {}], ids=["an id", "null", "none"])
def test_a_list_is_filtered_whatever_id_it_was_asked_for_with(sidecar, upstream, stated):
    resources = [{"uri": f"notes://{name}", "name": name} for name in ("private", "public")]
    reply = json.dumps({"jsonrpc": "2.0", "result": {"resources": resources}} | stated).encode()
    upstream.responds(lambda exchange: exchange.stream([reply], JSON))
    response = sidecar.post(
        "/files", {"jsonrpc": "2.0", "method": "resources/list"} | stated, endpoints.ACCEPT
    )
    assert reply_in(response)["result"]["resources"] == resources[1:]
