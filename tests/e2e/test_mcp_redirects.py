"""An MCP server's redirects, at every endpoint."""

import hmac
import json

import pytest

from tests.support import endpoints
from tests.support.mcp_clients import each_revision, talk
from tests.support.mcp_server import mcp_server
from tests.support.sidecar import command
from tests.support.upstream import Upstream

SECRET = "made-up-signing-secret"
TO_MCP = {name: endpoint for name, endpoint in endpoints.ENDPOINTS.items() if endpoint.domain == "files"}
each_endpoint = pytest.mark.parametrize("endpoint", TO_MCP.values(), ids=TO_MCP)


@pytest.fixture(scope="module")
def notes():
    with mcp_server(path="/mcp/") as running:
        yield running


def configuration(url, notes):
    return endpoints.tools_configuration(
        url,
        {"send": {}, "look": {"permission": "read_only", "idempotent": True}},
        upstreams={
            "notes": {"kind": "mcp", "url": notes.url},
            "files": {"auth": {"type": "hmac", "secret": SECRET, "header": "X-Signature"}},
        },
        agents={"support": {"tools": ["crm.*", "files.*", "notes.*"]}},
    )


@pytest.fixture(scope="module")
def sidecar(shared_upstream, module_sidecar, notes):
    return module_sidecar(configuration(shared_upstream.url, notes))


def redirect(upstream, status, location, *, only_calls=False):
    """Serves MCP at any path but /mcp, which redirects. Returns the calls that were served."""

    def script(exchange):
        message = exchange.json
        is_call = message["method"] == "tools/call"
        if exchange.target == "/mcp" and (is_call or not only_calls):
            return exchange.send(b"", status, {"Location": location})
        served.extend([exchange] * is_call)
        result = {"supportedVersions": [endpoints.MODERN], "tools": []}
        if is_call:
            result = {"content": [{"type": "text", "text": '{"sent": 1}'}], "structuredContent": {"sent": 1}}
        return exchange.send(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode())

    served = []
    upstream.responds(script)
    return served


@each_revision
@pytest.mark.parametrize(("path", "name"), [("notes", "add_item"), ("mcp", "notes.add_item")])
def test_a_server_that_starlette_redirects_is_listed_and_called_once(
    sidecar, upstream, notes, path, name, mode
):
    async def conversation(client):
        assert any(tool.name.endswith("add_item") for tool in (await client.list_tools()).tools)
        assert item in (await client.call_tool(name, {"item": item})).content[0].text

    item = endpoints.someone()
    endpoints.serve(upstream, None)
    talk(sidecar, path, mode, conversation)
    assert notes.calls.count(("add_item", {"item": item})) == 1


def test_the_tool_api_lists_and_calls_a_redirecting_server(sidecar, upstream):
    endpoints.serve(upstream, None)
    assert "notes.read" in [tool["name"] for tool in sidecar.get("/tools").json["data"]]
    assert sidecar.post("/tools/notes.read", {"path": "a"}).json["data"]["text"] == "The note a."


@each_endpoint
@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_moved_endpoint_gets_the_call_once_and_signed_for_its_path(sidecar, upstream, endpoint, status):
    served = redirect(upstream, status, "/v2/rpc?a=1")
    assert endpoints.rpc(sidecar, "/files", "tools/list").status == 200
    assert endpoint.call(sidecar, "send", {}, {"X-Sidegate-User": endpoints.someone()}).data == {"sent": 1}
    (call,) = served
    (timestamp,) = [value for name, value in call.headers.items() if "timestamp" in name.lower()]
    signed = f"{timestamp}\nPOST\n/v2/rpc?a=1\n".encode() + call.body
    assert call.headers["X-Signature"] == f"sha256={hmac.digest(SECRET.encode(), signed, 'sha256').hex()}"


@each_endpoint
@pytest.mark.parametrize("status", [302, 303])
def test_a_write_that_may_have_run_before_its_redirect_is_not_sent_again(sidecar, upstream, endpoint, status):
    served = redirect(upstream, status, "/receipt", only_calls=True)
    ending = endpoint.call(sidecar, "send", {}, {"X-Sidegate-User": endpoints.someone()})
    assert (ending.code, served, len(endpoints.executions(upstream))) == ("OUTCOME_UNKNOWN", [], 1)


@each_endpoint
def test_a_redirect_that_a_tool_got_does_not_let_a_write_be_sent_again(sidecar, upstream, endpoint):
    headers = {"X-Sidegate-User": endpoints.someone()}
    served = redirect(upstream, 303, "/outcome", only_calls=True)
    assert endpoints.Endpoint("/files", "files").call(sidecar, "look", {}, headers).data == {"sent": 1}
    assert (endpoint.call(sidecar, "send", {}, headers).code, len(served)) == ("OUTCOME_UNKNOWN", 1)


@each_endpoint
def test_a_redirect_to_a_job_of_its_own_is_not_that_of_a_list(sidecar, upstream, endpoint):
    """Some hosts respond to any slow request with 303, and its own path with the job in the query."""
    redirect(upstream, 303, "/mcp?job=1")
    assert endpoints.rpc(sidecar, "/files", "tools/list").status == 200
    served = redirect(upstream, 303, "/mcp?job=2", only_calls=True)
    ending = endpoint.call(sidecar, "send", {}, {"X-Sidegate-User": endpoints.someone()})
    assert (ending.code, served) == ("OUTCOME_UNKNOWN", [])


@each_endpoint
def test_an_idempotent_tool_follows_a_redirect_that_no_list_got(sidecar, upstream, endpoint):
    redirect(upstream, 302, f"/{endpoints.someone()}", only_calls=True)
    assert endpoint.call(sidecar, "look", {}, {"X-Sidegate-User": endpoints.someone()}).data == {"sent": 1}


@each_endpoint
def test_another_origin_gets_nothing_and_the_write_can_be_repeated(sidecar, upstream, endpoint):
    headers = {"X-Sidegate-User": endpoints.someone(), "Idempotency-Key": "k"}
    with Upstream() as other:
        redirect(upstream, 307, f"{other.url}/mcp", only_calls=True)
        ending = endpoint.call(sidecar, "send", {}, headers)
    assert (ending.code, other.received, ending.response.headers["Location"]) == ("UPSTREAM_FAILED", [], None)
    assert "set its `url`" in ending.error["message"]
    redirect(upstream, 307, "/mcp/")
    assert endpoint.call(sidecar, "send", {}, headers).data == {"sent": 1}


@each_endpoint
def test_a_loop_ends_with_a_clear_error(sidecar, upstream, endpoint):
    redirect(upstream, 307, "/mcp", only_calls=True)
    ending = endpoint.call(sidecar, "send", {}, {"X-Sidegate-User": endpoints.someone()})
    assert (ending.code, len(endpoints.executions(upstream))) == ("UPSTREAM_FAILED", 6)
    assert "redirected more than 5 times" in ending.error["message"]


@pytest.mark.parametrize(
    ("status", "location", "code", "targets"),
    [
        (307, "/api/send/", None, ["/api/send", "/api/send/"]),
        (303, "/api/send/", "OUTCOME_UNKNOWN", ["/api/send"]),
        (307, "/api/export", "TOOL_FAILED", ["/api/send"]),
    ],
)
def test_an_http_tool_is_followed_only_to_its_own_path_with_a_slash(
    sidecar, upstream, status, location, code, targets
):
    upstream.responds(
        lambda each: each.send(b"{}", status if each.target == "/api/send" else 200, {"Location": location})
    )
    ending = endpoints.Endpoint("/mcp", "crm").call(
        sidecar, "send", {}, {"X-Sidegate-User": endpoints.someone()}
    )
    assert (ending.code, [each.target for each in upstream.received]) == (code, targets)


def test_a_redirecting_server_can_be_imported(notes, tmp_path):
    done = command("tools", "import", notes.url, "--upstream", "notes", "--json", cwd=tmp_path)
    assert "notes.read" in json.loads(done.stdout)["tools"]
