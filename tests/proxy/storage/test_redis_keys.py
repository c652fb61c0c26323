"""Scripts touch only the keys that they are given. The fixture `opened` holds every test to that."""

import time

import pytest

from proxy.apps.memory.store.base import Memories, Space
from proxy.apps.runner.store.base import Runs, Slot
from proxy.audit.shipping.redis_stream import RedisAudit
from proxy.features.approvals.store.base import Entry, Ledger
from proxy.storage import ttl_store
from proxy.storage.redis.scripts import Script
from proxy.storage.ttl_store import Item, TtlStore
from tests.support.redis_servers import Redis
from tests.support.stores import soon

pytestmark = pytest.mark.anyio
HELD = Entry("call", "ida", "k-1", "print", b"whole", is_detached=True, summary=b"brief")


@pytest.fixture(scope="module")
def server():
    with Redis() as running:
        yield running


async def test_a_script_that_makes_up_a_key_fails(server, opened, caplog):
    connection, script = (await opened(server.url)).connection, Script()
    script.source = 'return { redis.call("GET", KEYS[1] .. ":more") }'
    with pytest.raises(Exception, match="cannot be used"):
        await connection.run(script, keys=["declared"])
    assert "undeclared key" in caplog.text


async def test_a_sidecar_changes_entries_whose_keys_it_has_never_seen(server, opened):
    first = (await opened(server.url)).get(Ledger)

    async def stranger():
        return (await opened(server.url)).get(Ledger)

    entry, _ = await first.open(HELD, expires=60, keep_for=60, rejoin=0)
    assert [each.id for each in await (await stranger()).take_unannounced(60)] == [entry.id]
    assert (await (await stranger()).decide(entry.id, "ready", "bo", None)).state == "ready"
    assert await (await stranger()).claim(entry.id)
    await (await stranger()).finish(entry.id, b"result", "ok", is_delivered=True)
    again, is_new = await (await stranger()).open(HELD, expires=60, keep_for=60, rejoin=0)
    assert (again.id, again.state, is_new) == (entry.id, "done", False)

    brief, _ = await first.open(HELD._replace(key="k-2"), expires=0.01, keep_for=60, rejoin=0)
    assert [each.id for each in await soon((await stranger()).purge)] == [brief.id]
    other = HELD._replace(key="k-2", fingerprint="other")
    assert (await (await stranger()).open(other, expires=60, keep_for=60, rejoin=0))[1]


async def test_memories_and_runs_are_listed_and_erased_by_agent(server, opened):
    stores = await opened(server.url)
    for agent in ("support", "报告"):
        await stores.get(Memories).put(Space("ida", agent, "session", "s"), "键", "value", 60)
        await stores.get(Runs).save(Slot("ida", agent, "run"), 0, b"steps", 60)
    assert [await each.erase("ida", "报告") for each in (stores.get(Memories), stores.get(Runs))] == [1, 1]
    (left,) = await stores.get(Memories).all_of("ida")
    assert left[:3] == (Space("ida", "support", "session", "s"), "键", "value")
    assert [await each.erase("ida", None) for each in (stores.get(Memories), stores.get(Runs))] == [1, 1]
    assert server.client.keys("*:ida*") == []


async def test_what_makes_room_in_the_ttl_store_leaves_redis(server, opened, monkeypatch):
    monkeypatch.setattr(ttl_store, "MAX_BYTES", 2000)
    stores = await opened(server.url)
    for name in "abc":
        await stores.get(TtlStore).put("cache", name, "", Item(b"x" * 1000, time.time() + 600))
    assert [key[-1] for key in server.client.keys("*thing:cache:*")] == ["c"]


async def test_the_audit_stream_declares_its_sources(server, opened):
    audit = RedisAudit((await opened(server.url)).config.state)
    await audit.ship(1000, "chain", "pod", kept="0", after="0", cursor="1", lines=b"line\n")
    await audit.acknowledge(await audit.take("collector here"))
    progress = await audit.ship(1000, "chain", "pod", kept="0", after="1", cursor="1", lines=b"")
    await audit.publish({"chain": "head"}, 60)
    assert (progress, await audit.heads(60)) == (("1", "1", True), ["head"])
    await audit.close()
