"""An agent that has filled a store leaves room in it for every other agent."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from proxy.apps.memory.store import sqlite as memory_file
from proxy.apps.memory.store.base import Memories, Space
from proxy.apps.runner.store import sqlite as runs_file
from proxy.apps.runner.store.base import Runs, Slot
from proxy.errors import ProxyError
from proxy.features.approvals.admin.handlers import oldest_of_each_agent
from proxy.features.approvals.store import base
from proxy.features.approvals.store import sqlite as ledger_file
from proxy.features.approvals.store.base import Entry, Ledger
from proxy.storage import hash_store, ownership_store, ttl_store
from proxy.storage.hash_store import HashStore
from proxy.storage.ownership_store import Ownership, OwnershipStore
from proxy.storage.redis import backlog, backup
from proxy.storage.ttl_store import Item, TtlStore
from proxy.tools.snapshot import Snapshot
from tests.fixtures import world
from tests.support import redis_servers
from tests.support.stores import soon

pytestmark = pytest.mark.anyio
MEGABYTE = 1024**2


async def held(stores, agent, number):
    draft = Entry("call", f"{agent}-user-{number}", None, "print", agent=agent)
    return (await stores.get(Ledger).open(draft, expires=60, keep_for=60, rejoin=0))[0]


async def accepted(store_one, most):
    """Returns how many were stored before the first refusal."""
    for number in range(most):
        try:
            await store_one(number)
        except ProxyError:
            return number
    return most


async def test_a_full_queue_of_approvals_still_takes_another_agents_share(stores, monkeypatch):
    monkeypatch.setattr(base, "MAX_PENDING", 20)
    first = await held(stores, "quiet", "first")
    assert await accepted(lambda number: held(stores, "noisy", number), 50) == 19
    assert await accepted(lambda number: held(stores, "quiet", number), 50) == 1
    assert await accepted(lambda number: held(stores, "客服", number), 50) == 2
    assert len(await stores.get(Ledger).approvals("pending")) == 23
    await stores.get(Ledger).decide(first.id, "rejected", "boss", None)
    assert await accepted(lambda number: held(stores, "quiet", f"later-{number}"), 50) == 1


async def test_a_flood_of_pages_evicts_no_other_agents(stores, monkeypatch):
    monkeypatch.setattr(ttl_store, "MAX_BYTES", 500_000)
    await stores.get(TtlStore).put("resume", "own", "ida", Item(b"call", time.time() + 60, "quiet"))
    for number in range(20):
        page = Item(b"x" * 100_000, time.time() + 600 + 10 * number, "noisy")
        await stores.get(TtlStore).put("page", str(number), "bo", page)
    assert [bool(await stores.get(TtlStore).get("page", name, "bo")) for name in ("0", "19")] == [False, True]
    taken = [await stores.get(TtlStore).take("resume", "own", "ida") for _ in range(2)]
    assert (taken[0].value, taken[0].agent, taken[1]) == (b"call", "quiet", None)


async def test_a_flood_of_sessions_evicts_no_other_agents_taint(stores, monkeypatch):
    monkeypatch.setattr(hash_store, "MAX_HASHES", 2)
    await stores.get(HashStore).add({"session:own": {"flag:injection": ""}}, 60, "quiet")
    for number in range(4):
        await stores.get(HashStore).add({f"session:{number}": {"by": ""}}, 70 + number, "noisy")
    stores.expire()
    assert await stores.get(HashStore).read(["session:own", "session:0"]) == [{"flag:injection": ""}, {}]


async def test_a_flood_of_stored_ids_evicts_no_other_agents_even_one_that_it_names(stores, monkeypatch):
    monkeypatch.setattr(ownership_store, "MAX_IDS", 2)
    await stores.get(OwnershipStore).keep("own", Ownership("ida", "ida", "openai", "small", agent="quiet"))
    await stores.get(OwnershipStore).look_up(["own"], "noisy")
    for stored_id in "abc":
        await stores.get(OwnershipStore).keep(
            stored_id, Ownership("bo", "bo", "openai", "small", agent="noisy")
        )
    stores.expire()
    assert (await stores.get(OwnershipStore).look_up(["own", *"abc"], "quiet")).keys() == {"own", "b", "c"}


async def keep_result(stores, agent, number):
    draft = Entry("keyed", agent, f"key-{number}", "print", agent=agent)
    entry, _ = await stores.get(Ledger).open(draft, expires=600, keep_for=600, rejoin=0)
    await stores.get(Ledger).claim(entry.id)
    await stores.get(Ledger).finish(entry.id, b"x" * 100_000, "ok", is_delivered=True)


async def keep_memory(stores, agent, number):
    assert await stores.get(Memories).put(Space("ida", agent, "long_term"), str(number), "x" * 100_000, None)


async def keep_run(stores, agent, number):
    assert await stores.get(Runs).save(Slot("ida", agent, str(number)), 0, b"x" * 100_000, 600)


@pytest.mark.parametrize("keep", [keep_result, keep_memory, keep_run])
async def test_a_full_file_still_takes_another_agents_share(opened, monkeypatch, keep):
    for module in (ledger_file, memory_file, runs_file):
        monkeypatch.setattr(module, "MAX_BYTES", 2 * MEGABYTE)
    stores = await opened()
    assert await accepted(lambda number: keep(stores, "noisy", number), 50) == 21
    assert await accepted(lambda number: keep(stores, "quiet", number), 3) == 3


@pytest.mark.parametrize("keep", [keep_result, keep_memory, keep_run])
async def test_one_agent_cannot_take_redis_to_its_maxmemory(opened, keep):
    with redis_servers.Redis("maxmemory 10mb") as server:
        stores = await opened(server.url)

        async def flood(number):
            await keep(stores, "noisy", number)
            await stores.count_shares()

        assert 30 < await accepted(flood, 150) < 90
        with pytest.raises(ProxyError, match="agent 'noisy' has more than its share"):
            await keep(stores, "noisy", "more")
        await keep(stores, "quiet", 0)
        assert stores.is_available
        if keep is keep_result:  # Its keys still serve their repeats.
            repeat = Entry("keyed", "noisy", "key-0", "print", agent="noisy")
            assert (await stores.get(Ledger).open(repeat, expires=60, keep_for=60, rejoin=0))[
                0
            ].state == "done"
        server.client.config_set("maxmemory", "100mb")
        await stores.count_shares()
        await keep(stores, "noisy", "again")


async def test_a_full_backlog_still_takes_another_agents_share(opened, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_COMMANDS", 10)
    with redis_servers.Redis() as server:
        stores = await opened(server.url, timeout="200ms")
        server.freeze()
        for stored_id, agent in [*((f"noisy-{number}", "noisy") for number in range(20)), ("own", "quiet")]:
            await stores.get(OwnershipStore).keep(
                stored_id, Ownership("ida", "ida", "openai", "small", agent=agent)
            )
        server.thaw()
        await soon(lambda: asyncio.sleep(0, stores.is_available))
        assert (await stores.get(OwnershipStore).look_up(["own", "noisy-19"], "quiet")).keys() == {"own"}


@pytest.mark.parametrize(
    ("file", "table"), [("ledger.db", "entries"), ("shelf.db", "things"), ("state.db", "owners")]
)
async def test_the_migration_keeps_every_row_of_the_release(opened, file, table):
    def contents():
        with closing(sqlite3.connect(folder / "state" / file)) as database:
            return [
                database.execute(each).fetchall()
                for each in ("PRAGMA user_version", f"SELECT * FROM {table}")
            ]

    with world.copy_of(world.KEPT / "ec5791c") as folder:
        version, rows = contents()
        for stores in [await opened(dir=folder / "state") for _ in range(2)]:
            await stores.get(Ledger).get("none")
            await stores.get(TtlStore).get("page", "none", "")
            await stores.get(OwnershipStore).look_up(["none"])
        assert (version, bool(rows)) == ([(1,)], True)
        added = ("", None) if table == "entries" else ("",)
        assert contents() == [[(1 + len(added),)], [(*row, *added) for row in rows]]


async def test_a_tenants_approvals_are_listed_however_many_others_came_later(stores, monkeypatch):
    async def held_for(tenant, number, expires=60):
        draft = Entry("call", f"user-{number}", None, "print", tenant=tenant)
        return (await stores.get(Ledger).open(draft, expires=expires, keep_for=60, rejoin=0))[0].id

    async def listed(state):
        return [each.id for each in await stores.get(Ledger).approvals(state, "客户")]

    expired, rejected = await held_for("客户", "a", 0), await held_for("客户", "b")
    await stores.get(Ledger).decide(rejected, "rejected", "boss", None)
    for number in range(12):
        await stores.get(Ledger).decide(
            await held_for("rival" * (number % 2), number), "rejected", "boss", None
        )
    stored_without_tenant = await held_for(None, "c")
    await stores.get(Ledger).purge()
    monkeypatch.setattr(base, "MAX_PENDING", 4)
    assert await listed(None) == [stored_without_tenant, rejected, expired]
    assert (await listed("rejected"), (await stores.get(Ledger).get(expired)).tenant) == ([rejected], "客户")


def test_the_inbox_takes_the_oldest_of_each_agent_in_turn():
    entries = [
        Entry("call", "", None, "", Snapshot("crm.refund", {}, agent=agent).packed(), id=str(number))
        for number, agent in enumerate(["noisy"] * 5 + ["quiet"])
    ]
    assert [each.id for each in oldest_of_each_agent(entries, 3)] == ["0", "1", "5"]


async def test_a_flood_of_taint_evicts_no_other_agents_local_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(backup, "MAX_COPIES", 2)
    copies = backup.Backup(tmp_path, "fleet")
    for number, agent in enumerate(["quiet"] + ["noisy"] * 4):
        copies.keep("trail", str(number), {"flag": ""}, 60 + number, agent)
    await copies.look_up("trail", [])
    copies.expire()
    assert [each.name async for page in copies.pages("trail") for each in page] == ["0", "3", "4"]
    await copies.close()
