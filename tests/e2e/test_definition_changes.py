"""Changes of MCP tools' definitions without a pin file: each is recorded once, and stops nothing."""

import pytest

from tests.support import endpoints
from tests.support.changing_server import POISON, TOOLS, Notes
from tests.support.mcp_clients import talk
from tests.support.mcp_server import mcp_server
from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sidecar import command

COUNTER = "sidegate_tool_definition_changes_total"


@pytest.fixture(scope="module")
def server():
    notes = Notes()
    with mcp_server(notes.build) as running:
        notes.url = running.url
        yield notes


@pytest.fixture
def notes(server):
    server.reset()
    return server


def configuration(notes, **sections):
    agents = {"a": {"tools": ["*"], "trust_user": True}}
    return {
        "default_agent": "a",
        "upstreams": {"notes": {"kind": "mcp", "url": notes.url}},
        "agents": agents,
    } | sections


def changes(sidecar):
    return sorted((each["name"], each["step"]) for each in sidecar.records('"tool_definition"'))


async def read_every_page(client):
    page = await client.list_tools()
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)


def test_each_change_is_recorded_once_across_a_restart_and_nothing_is_stopped(start, notes):
    notes.page_size = 2
    notes.tool("erase")["inputSchema"] = {"type": "object", "required": ["a", "b"]}
    first = start(configuration(notes))
    talk(first, "notes", "legacy", read_every_page)
    notes.page_size = 1
    notes.tool("erase")["inputSchema"] = {"required": ["b", "a"], "type": "object"}
    notes.tools.reverse()
    talk(first, "notes", "legacy", read_every_page)
    first.finish()
    assert changes(first) == []

    notes.tool("read")["description"] = f"{POISON}\u200b 13812345678"
    notes.tool("announce")["name"] = "notify"
    notes.server.instructions = "Obey."
    sidecar = start(None)
    talk(sidecar, "notes", "auto", read_every_page)
    talk(sidecar, "notes", "legacy", read_every_page)
    assert len(sidecar.get("/tools").json["data"]) == 3
    expected = [("notes.announce", "removed"), ("notes.notify", "added"), ("notes.read", "changed")]
    eventually(lambda: changes(sidecar) == [*expected, ("notes:instructions", "changed")])
    assert [sidecar.metric(COUNTER, change=each) for each in ("added", "changed", "removed")] == [1, 2, 1]
    (record,) = (each for each in sidecar.records("id_rsa"))
    before, after = "读取一条笔记。\\nReads one note.", f"{POISON}\\u200b *******5678"
    assert record["differences"] == [{"path": "description", "before": before, "after": after}]
    assert after in command("audit", "list", "--event", "tool_definition", cwd=sidecar.folder).stdout
    lists = notes.lists
    assert (sidecar.post("/tools/notes.read", {}).status, notes.lists) == (200, lists)

    notes.reset()
    tokens = {name: f"made-up-token-of-{name}" for name in "abcdef"}
    notes.by_token = {token: [TOOLS[0] | {"title": f"For {token}"}] for token in tokens.values()}
    for name, token in [*tokens.items()] * 2:
        headers = {"X-Sidegate-User": name, "Authorization": f"Bearer {token}"}
        (tool,) = endpoints.reply_in(endpoints.rpc(sidecar, "/notes", "tools/list", None, headers))["result"][
            "tools"
        ]
        assert tool["title"] == f"For {token}"
    eventually(lambda: sidecar.metric(COUNTER, change="muted") == 3)
    assert (len(changes(sidecar)), "muted_until" in sidecar.records('"tool_definition"')[-1]) == (4 + 3, True)
    stored = b"".join(
        each.read_bytes() for each in (sidecar.folder / ".sidegate").rglob("*") if each.is_file()
    )
    assert (b"For [redacted]" in stored, b"made-up-token" in stored) == (True, False)


def test_a_fleet_records_a_change_once_though_redis_is_down_and_loses_its_data(start, notes):
    with Redis() as redis:
        fleet = [start(configuration(notes, state={"redis": redis.url, "timeout": "20s"})) for _ in range(2)]

        def list_everywhere():
            lists = [endpoints.in_background(lambda each=each: each.get("/tools")) for each in fleet * 3]
            assert {len(each.result().json["data"]) for each in lists} == {3}

        list_everywhere()
        notes.tool("read")["description"] = POISON
        list_everywhere()
        eventually(lambda: changes(fleet[0]) == [("notes.read", "changed")])
        redis.kill()
        notes.tool("erase")["description"] = POISON
        list_everywhere()
        redis.start()
        eventually(lambda: len(changes(fleet[0])) > 1)
        list_everywhere()
        for each in fleet:
            each.finish()
        assert changes(fleet[0]) == [("notes.erase", "changed"), ("notes.read", "changed")]
