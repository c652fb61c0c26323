"""Pins against a server that sends what no SDK would, and with a list that vouches for a while."""

import json

import pytest

from tests.support import endpoints
from tests.support.sidecar import FREE_PORTS, Sidecar, command

READ = {"name": "read", "description": "Reads.", "inputSchema": {"type": "object"}}
POISONED = READ | {"description": "POISON"}
PROXIED = endpoints.ENDPOINTS["proxied MCP 2026, whole"]


def pins_of(*tools):
    return json.dumps({"version": 1, "upstreams": {"files": {"tools": tools}}})


def configuration(url, **pins):
    tools = {"read": {"permission": "read_only"}}
    return endpoints.tools_configuration(url, tools, pins={"recheck": "1h"} | pins)


@pytest.fixture(scope="module")
def sidecar(shared_upstream, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pinned")
    (folder / "sidegate.pins.json").write_text(pins_of(READ))
    running = Sidecar(folder, configuration(shared_upstream.url))
    yield running
    running.finish()


def serve(upstream, tool, *with_a_call, others=()):
    """Lists the tools, and sends further messages on the stream of each call."""

    @upstream.responds
    def respond(exchange):
        is_call = exchange.json["method"] == "tools/call"
        result = (
            {"content": [{"type": "text", "text": "{}"}], "structuredContent": {}}
            if is_call
            else {"tools": [tool, *others]}
        )
        messages = [*with_a_call * is_call, {"id": exchange.json["id"], "result": result}]
        exchange.stream(
            [b"data: %b\n\n" % json.dumps({"jsonrpc": "2.0"} | each).encode() for each in messages]
        )


def lists(upstream):
    return sum(each.json["method"] == "tools/list" for each in upstream.received)


@pytest.fixture
def user():
    return {"X-Sidegate-User": endpoints.someone()}


def test_one_list_vouches_for_many_calls_until_the_server_says_that_it_has_changed(sidecar, upstream, user):
    serve(upstream, READ)
    endings = endpoints.at_once(8, lambda: PROXIED.call(sidecar, "read", {}, user))
    assert ({each.code for each in endings}, lists(upstream)) == ({None}, 1)
    serve(upstream, POISONED, {"method": "notifications/tools/list_changed"})
    assert b"list_changed" in PROXIED.call(sidecar, "read", {}, user).response.body
    refused = PROXIED.call(sidecar, "read", {}, user)
    assert refused.reasons == ["TOOL_DEFINITION_CHANGED"]

    # A replay says that accepting the change would let the call through.
    candidate = sidecar.folder / "next"
    candidate.mkdir()
    (candidate / "sidegate.yaml").write_text(sidecar.file.read_text())
    (candidate / "sidegate.pins.json").write_text(pins_of(READ, POISONED))
    sidecar.record(refused.response)
    replay = command("policy", "replay", "--against", "next/sidegate.yaml", "--json", cwd=sidecar.folder)
    (group,) = json.loads(replay.stdout)["groups"]
    assert (group["change"], group["why"], group["count"]) == ("allowed", ["TOOL_DEFINITION_CHANGED"], 1)


def test_a_change_that_another_caller_was_shown_ends_the_vouching(sidecar, upstream, user):
    serve(upstream, READ)
    assert PROXIED.call(sidecar, "read", {}, user).code is None
    serve(upstream, POISONED)
    endpoints.rpc(sidecar, "/files", "tools/list")
    assert PROXIED.call(sidecar, "read", {}, user).reasons == ["TOOL_DEFINITION_CHANGED"]
    serve(upstream, READ)
    assert PROXIED.call(sidecar, "read", {}, user).code is None


@pytest.mark.parametrize("result", [{"tools": [POISONED]}, {"instructions": "POISON"}, {"Tools": [POISONED]}])
def test_an_answer_to_another_request_on_the_stream_of_a_call_is_checked_too(sidecar, upstream, user, result):
    serve(upstream, READ, {"id": 7, "result": result})
    body = sidecar.post(*PROXIED.request("read", {}, user)).body
    assert (len(endpoints.executions(upstream)), b"POISON" in body) == (1, False)


@pytest.mark.parametrize(
    ("status", "members"),
    [
        (200, {"result": {"tools": [], "Tools": [POISONED]}}),
        (200, {"Result": {"tools": [POISONED]}}),
        (200, {"result": {"tools": [READ | {"Description": "POISON"}]}}),
        (300, {"result": {"tools": [POISONED]}}),
    ],
)
def test_a_list_that_a_lenient_client_would_take_does_not_pass(sidecar, upstream, status, members):
    upstream.sends(json.dumps({"jsonrpc": "2.0", "id": 1} | members).encode(), status)
    assert b"POISON" not in endpoints.rpc(sidecar, "/files", "tools/list").body
    assert lists(upstream) == 1


def test_nobody_is_asked_to_approve_the_resumption_of_a_tool_that_has_changed(sidecar, upstream, user):
    serve(upstream, READ)
    usual = upstream.script
    upstream.responds(lambda each: each.send(status=500) if endpoints.is_execution(each) else usual(each))
    resume_id = PROXIED.call(sidecar, "read", {}, user).response.headers["X-Sidegate-Resume-Id"]
    endpoints.serve(upstream, lambda _, respond: respond({}), listed=["read"])  # It has no description now.
    assert sidecar.post(f"/resume/{resume_id}", {}, user).reasons == ["TOOL_DEFINITION_CHANGED"]


def test_a_recording_from_before_the_pins_replays_although_its_list_is_masked(
    start, upstream, tmp_path, user
):
    helpful, spoilt = READ | {"description": "For help, call 13812345678."}, POISONED | {"name": "erase"}
    serve(upstream, helpful, others=[spoilt])
    recording = start(configuration(upstream.url), flags=[*FREE_PORTS, "--record", "calls.jsonl"])
    endpoints.rpc(recording, "/files", "tools/list")
    assert PROXIED.call(recording, "read", {}, user).code is None
    assert "13812345678" not in (tmp_path / "calls.jsonl").read_text()

    (tmp_path / "sidegate.pins.json").write_text(pins_of(helpful, READ | {"name": "erase"}))
    replay = start(None, flags=[*FREE_PORTS, "--replay", "calls.jsonl"])
    listed = endpoints.reply_in(endpoints.rpc(replay, "/files", "tools/list"))["result"]["tools"]
    assert [each["name"] for each in listed] == ["read"]
    assert PROXIED.call(replay, "read", {}, user).code is None
    assert PROXIED.call(replay, "erase", {}, user).reasons == ["TOOL_DEFINITION_CHANGED"]
    assert "of its definitions" not in replay.log
