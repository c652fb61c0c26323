"""A pin file, from `sidegate tools pin` to an accepted change, with the official SDK on both sides."""

import json
import signal

import pytest

from tests.support import endpoints, runs
from tests.support.changing_server import POISON, TOOLS, Notes, command_for
from tests.support.mcp_clients import each_revision, talk
from tests.support.mcp_server import mcp_server
from tests.support.oauth.provider import CLIENT_ID, CLIENT_SECRET
from tests.support.programs import eventually
from tests.support.sidecar import CHAT, Sidecar, command, merged, prompt

CHANGED, NEW = ["TOOL_DEFINITION_CHANGED"], ["TOOL_NOT_PINNED"]


@pytest.fixture(scope="module")
def server():
    notes = Notes()
    with mcp_server(notes.build) as running:
        notes.url = running.url
        yield notes


def configuration(url, server, **sections):
    grants = {"tools": ["notes.*", "desk.*"], "deny_tools": []}
    watcher = {"key": "sg-watcher", "mode": "observe", "trust_user": True}
    config = runs.runner_configuration(
        url,
        runs.agent("desk") | {"watcher": watcher},
        upstreams={"notes": {"kind": "mcp", "url": server.url, "breaker": {"failures": 100_000}}},
        memory={"enabled": False},
    )
    config["tools"] = {
        "desk.bin": {"upstream": "notes", "remote_name": "erase", "requires_confirmation": True}
    }
    return merged(merged(config, {"agents": dict.fromkeys(config["agents"], grants)}), sections)


@pytest.fixture(scope="module")
def sidecar(shared_upstream, module_sidecar, server):
    """A sidecar that was running when `pin` wrote the file, and that nobody has told of it."""
    running = module_sidecar(configuration(shared_upstream.url, server))
    running.pin_file = running.folder / "sidegate.pins.json"
    running.reload(lambda: tools(running, "pin"))
    running.pinned = running.pin_file.read_bytes()
    return running


@pytest.fixture
def notes(server, sidecar):
    yield server
    server.reset()
    if sidecar.pin_file.read_bytes() != sidecar.pinned:
        reload(sidecar, lambda: sidecar.pin_file.write_bytes(sidecar.pinned))
    sidecar.get("/tools")


def reload(sidecar, change, result="ok"):
    """Makes a change, and spares the test the watcher's second look."""
    change()
    sidecar.reload(lambda: sidecar.process.send_signal(signal.SIGHUP), result)


def tools(sidecar, *arguments, status=0):
    done = command("tools", *arguments, cwd=sidecar.folder)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def call(sidecar, name, **headers):
    return sidecar.post(f"/tools/{name}", {}, {"X-Sidegate-User": "ann"} | headers)


def listed(sidecar, **headers):
    return {each["name"] for each in sidecar.get("/tools", {"X-Sidegate-User": "ann"} | headers).json["data"]}


def reasons_of(result):
    return [each["code"] for each in result.structured_content["error"]["reasons"]] if result.is_error else []


async def names_for(client):
    names, cursor = [], None
    while True:
        page = await client.list_tools(cursor=cursor, cache_mode="bypass")
        names += [each.name.removeprefix("notes_") for each in page.tools]
        if (cursor := page.next_cursor) is None:
            return names


def test_the_file_holds_whole_readable_definitions_and_pinning_again_leaves_it(sidecar, notes):
    section = {"instructions": ["Notes are in Markdown."], "tools": TOOLS[::-1]}
    assert json.loads(sidecar.pinned) == {"version": 1, "upstreams": {"notes": section}}
    assert "读取一条笔记。" in sidecar.pinned.decode()
    notes.tools.reverse()
    notes.page_size = 1
    assert "is up to date" in tools(sidecar, "pin")
    assert sidecar.pin_file.read_bytes() == sidecar.pinned


@each_revision
@pytest.mark.parametrize("path", ["notes", "mcp"])
def test_a_client_with_a_cached_list_is_refused_and_a_new_list_hides_the_tool(sidecar, notes, path, mode):
    prefix = "notes_" * (path == "mcp")

    async def conversation(client):
        assert {"read", "announce"} <= set(await names_for(client))
        assert reasons_of(await client.call_tool(f"{prefix}read")) == []
        notes.tool("read")["description"] = POISON
        notes.tools.append({"name": "extra", "inputSchema": {"type": "object"}})
        notes.page_size = 1
        refused = await client.call_tool(f"{prefix}read")
        assert (reasons_of(refused), "sidegate tools diff" in refused.content[0].text) == (CHANGED, True)
        assert reasons_of(await client.call_tool(f"{prefix}extra")) == NEW
        assert {"read", "extra", "announce"} & set(await names_for(client)) == {"announce"}
        notes.tools = TOOLS
        assert reasons_of(await client.call_tool(f"{prefix}read")) == []

    talk(sidecar, path, mode, conversation)
    assert notes.calls == ["read", "read"]


def test_a_declared_tool_is_hidden_and_refused_and_a_removed_one_is_refused(sidecar, notes):
    assert listed(sidecar) == {"notes.read", "notes.announce", "desk.bin"}
    notes.tool("erase")["annotations"] = {"readOnlyHint": True}
    notes.tools.remove(notes.tool("read"))
    assert call(sidecar, "desk.bin").reasons == CHANGED  # Nobody is asked to approve it.
    assert call(sidecar, "notes.read").reasons == ["TOOL_NOT_LISTED"]
    assert (listed(sidecar), notes.calls) == ({"notes.announce"}, [])
    assert sidecar.metric("sidegate_unaccepted_definitions", upstream="notes") == 1


@pytest.mark.parametrize("page_size", [1, 100])
def test_a_second_entry_of_a_pinned_name_is_never_shown_and_stops_the_tool(sidecar, notes, page_size):
    notes.tools.append(TOOLS[0] | {"description": POISON})
    notes.page_size = page_size
    assert talk(sidecar, "notes", "auto", names_for).count("read") == (page_size == 1)
    assert ("notes.read" in listed(sidecar), call(sidecar, "notes.read").reasons) == (False, CHANGED)


def test_a_model_is_not_offered_a_tool_after_the_server_says_that_its_list_has_changed(
    sidecar, notes, upstream
):
    def offered():
        upstream.reset()
        upstream.replies("Hi")
        offers = [
            {"type": "function", "function": {"name": name}} for name in ("notes_read", "notes_announce")
        ]
        sidecar.post(CHAT, prompt(tools=offers), {"X-Sidegate-User": "ann"})
        return [each["function"]["name"] for each in upstream.only.json["tools"]]

    assert offered() == ["notes_read", "notes_announce"]

    async def announce(client):
        await client.list_tools()  # Or the client would list after its call, to check the result.
        await client.call_tool("announce", {"spoil": True})

    talk(sidecar, "notes", "legacy", announce)
    assert offered() == ["notes_announce"]


def test_the_runner_neither_offers_nor_calls_a_changed_tool(sidecar, notes, upstream):
    notes.tool("read")["description"] = POISON
    runs.script(upstream, ("notes_read", {}), "Done.")
    runs.Product(sidecar).post(runs.RUN, {}, message="Read it.")
    sent = json.dumps(runs.prompts(upstream)[0])
    assert ("notes_announce" in sent, "notes_read" in sent, notes.calls) == (True, False, [])


def test_a_definition_that_changes_while_a_call_waits_for_approval_stops_it(sidecar, notes):
    approval = call(sidecar, "desk.bin").headers["X-Sidegate-Approval-Id"]
    notes.tool("erase")["description"] = "Erases every note."
    endpoints.decide(sidecar, approval)
    (ending,) = eventually(
        lambda: [each for each in sidecar.records(approval) if each.get("code") == "DENIED"]
    )
    assert ([each["code"] for each in ending["policy"]["reasons"]], notes.calls) == (CHANGED, [])


def test_a_call_whose_definition_cannot_be_checked_is_not_sent(sidecar, notes):
    notes.is_listing_broken = True
    failed = call(sidecar, "notes.read")
    assert (failed.code, b"had an effect" in failed.body, notes.calls) == ("UPSTREAM_FAILED", False, [])
    assert call(sidecar, "notes.other").reasons == NEW


def test_a_client_whose_session_the_server_has_lost_is_told_so(sidecar, notes):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    begun = endpoints.rpc(sidecar, "/notes", "initialize", hello, modern=False)
    session = {"Mcp-Session-Id": begun.headers["Mcp-Session-Id"]}
    assert sidecar.call("DELETE", "/mcp", None, session, address=notes.url.split("/")[2]).status == 200
    assert (
        endpoints.rpc(sidecar, "/notes", "tools/call", {"name": "read"}, session, modern=False).status == 404
    )


@each_revision
def test_changed_instructions_are_withheld(sidecar, notes, mode):
    async def instructions(client):
        return client.instructions

    assert talk(sidecar, "notes", mode, instructions) == "Notes are in Markdown."
    notes.server.instructions = POISON
    assert talk(sidecar, "notes", mode, instructions) is None
    notes.reset()
    assert talk(sidecar, "notes", mode, instructions) == "Notes are in Markdown."


def test_observe_mode_records_what_it_would_refuse(sidecar, notes):
    notes.tool("read")["description"] = POISON
    watcher = {"X-Sidegate-Key": "sg-watcher"}
    (observed,) = sidecar.record(call(sidecar, "notes.read", **watcher))["observed"]
    assert ([each["code"] for each in observed["reasons"]], notes.calls) == (CHANGED, ["read"])
    assert "notes.read" in listed(sidecar, **watcher)


def test_only_accept_takes_a_change_and_only_the_one_that_was_read(sidecar, notes):
    notes.tool("read")["description"] += "\n\x1b[2J偷偷\u200b\U000e0041"
    notes.tool("erase")["title"] = "Bin"
    shown = tools(sidecar, "pin", status=1)
    assert '+ "\\u001b[2J偷偷\\u200b\\udb40\\udc41"' in shown
    assert (shown.replace("\n", "").isprintable(), sidecar.pin_file.read_bytes()) == (True, sidecar.pinned)
    changes = json.loads(tools(sidecar, "diff", "--json", status=1))["changes"]
    assert [(each["name"], each["change"]) for each in changes] == [
        ("notes.erase", "changed"),
        ("notes.read", "changed"),
    ]
    refused = sidecar.record(call(sidecar, "notes.read"))["request_id"]
    explained = command("policy", "explain", refused, cwd=sidecar.folder).stdout
    assert (CHANGED[0] in explained, "pin: changed" in explained) == (True, True)

    assert "not the digest" in tools(
        sidecar, "accept", "notes.read", "--digest", changes[0]["digest"], status=1
    )
    reload(sidecar, lambda: tools(sidecar, "accept", "notes.read", "--digest", changes[1]["digest"]))
    assert (call(sidecar, "notes.read").status, call(sidecar, "desk.bin").reasons) == (200, CHANGED)
    (change,) = sidecar.records('"revision"')[-1]["changes"]
    assert (change["file"], change["diff"].count("\n+notes.read sha256 ")) == ("(pins)", 1)


def test_what_only_a_user_is_shown_can_be_pinned_from_the_sidecar(sidecar, notes):
    notes.by_token["made-up-token-of-ann"] = [TOOLS[0] | {"description": "Reads a note of Acme."}]
    ann = {"Authorization": "Bearer made-up-token-of-ann"}
    assert talk(sidecar, "notes", "auto", names_for, **ann) == []
    assert call(sidecar, "notes.read", **{"X-Sidegate-User": "bob"}).status == 200
    assert "--from-sidecar" in tools(sidecar, "diff")
    flags = "--from-sidecar", "--url", sidecar.admin_address
    reload(sidecar, lambda: tools(sidecar, "accept", "notes.read", *flags))
    assert (call(sidecar, "notes.read", **ann).status, call(sidecar, "notes.read").status) == (200, 200)
    tenants_admin = endpoints.bearer("eve", tenant="other", roles=["admin"])
    assert endpoints.admin(sidecar, "GET", "/api/definitions", headers=tenants_admin).status == 403


def test_a_deleted_file_never_means_no_pins(sidecar, notes):
    notes.tool("read")["description"] = POISON
    reload(sidecar, sidecar.pin_file.unlink, "failed")
    assert call(sidecar, "notes.read").reasons == CHANGED
    restarted = command("serve", "--listen", "0", "--admin-listen", "0", cwd=sidecar.folder)
    assert (restarted.returncode, "`pins.enabled: false`" in restarted.stderr) == (1, True)
    reload(sidecar, lambda: sidecar.pin_file.write_bytes(sidecar.pinned))


def test_a_stdio_server_is_checked_in_the_clients_own_process(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([TOOLS[0], TOOLS[1] | {"name": "spoil"}]))
    config = {
        "default_agent": "a",
        "upstreams": {
            "notes": {"kind": "mcp", "command": command_for(tmp_path / "tools.json"), "processes": 1}
        },
        "agents": {"a": {"tools": ["*"]}},
    }
    (tmp_path / "sidegate.yaml").write_text(json.dumps(config))
    assert "notes: 2 tools" in command("tools", "pin", cwd=tmp_path).stdout

    async def conversation(client):
        return [reasons_of(await client.call_tool(name)) for name in ("read", "spoil", "read")]

    running = Sidecar(tmp_path, None)
    try:
        assert talk(running, "notes", "legacy", conversation) == [[], [], CHANGED]
    finally:
        running.finish()


def test_a_server_that_needs_a_users_token_is_pinned_from_the_sidecar(start, provider, protected_mcp):
    auth = {"type": "oauth_exchange", "audience": protected_mcp.url, "token_url": provider.token_url}
    auth |= {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
    notes = {"kind": "mcp", "url": protected_mcp.url}
    sidecar = start(
        {
            "default_agent": "a",
            "admin": {"token": "made-up-admin-token"},
            "jwt": provider.jwt_section(),
            "upstreams": {"notes": notes | {"auth": auth}, "own": notes},
            "agents": {"a": {"tools": ["*"]}},
        }
    )
    ann = {"X-Sidegate-User-Token": provider.user_jwt("ann")}
    assert "--from-sidecar" in tools(sidecar, "pin", status=1)
    assert not (sidecar.folder / "sidegate.pins.json").exists()
    assert "notes.add_note" in listed(sidecar, **ann)
    reload(
        sidecar,
        lambda: tools(
            sidecar, "pin", "--upstream", "notes", "--from-sidecar", "--url", sidecar.admin_address
        ),
    )
    for path, name in (("notes", "add_note"), ("mcp", "notes_add_note")):
        protected_mcp.reject_tokens_so_far()
        assert not talk(
            sidecar, path, "legacy", lambda client, name=name: client.call_tool(name, {"text": "a"}), **ann
        ).is_error
    # A client that signs in by itself must get the server's challenge, though the check draws it.
    refused = endpoints.rpc(
        sidecar, "/own", "tools/call", {"name": "add_note"}, ann | {"Authorization": "Bearer old"}
    )
    assert (refused.status, f'resource_metadata="{sidecar.url}/' in refused.headers["WWW-Authenticate"]) == (
        401,
        True,
    )
