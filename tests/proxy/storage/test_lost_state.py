"""Redis loses data in each way that it can, and the stores notice it and put back what they know."""

import asyncio
import shutil
from pathlib import Path

import pytest

from proxy.config.overlay import Change
from proxy.config.schema import Config
from proxy.features.approvals.store.base import Entry, Ledger
from proxy.features.quotas.store.base import QuotaStore
from proxy.registry.base import Registry
from proxy.storage.hash_store import HashStore
from proxy.storage.redis import connection, recovery
from proxy.stores import open_storage
from tests.support.redis_servers import Redis
from tests.support.stores import soon

pytestmark = pytest.mark.anyio
KEYED = Entry("keyed", "ida", "k-1", "print")
TAINT = {"session:s": {"flag:untrusted": ""}}
RETIRED = Change("crm.export", {"enabled": False}, "")


@pytest.fixture
def server():
    with Redis() as running:
        yield running


@pytest.fixture(autouse=True)
def no_heartbeat(monkeypatch):
    """Makes every loss fall between two heartbeats, unless a test says otherwise."""
    monkeypatch.setattr(connection, "_HEARTBEAT_EVERY", 600)
    monkeypatch.setattr(connection, "_PROBE_EVERY", 0.02)
    monkeypatch.setattr(recovery, "GRACE", 0.05)


async def entered(stores, draft=KEYED):
    return (await stores.get(Ledger).open(draft, expires=600, keep_for=600, rejoin=0))[0]


async def sent(stores, draft=KEYED):
    entry = await entered(stores, draft)
    assert await stores.get(Ledger).claim(entry.id)
    await stores.get(Ledger).finish(entry.id, b"result", "ok", is_delivered=True)


def causes(stores):
    return [each.cause for each in stores.losses.unreported]


async def started(server, folder):
    state = {"dir": folder, "redis": server.url, "timeout": "20s"}
    return await open_storage(Config.model_validate({"state": state}))


def snapshot_of(server):
    """Returns a function that takes the server back to the present, as a failover to a stale replica does."""
    server.client.save()
    dump = Path(server.client.config_get("dir")["dir"], "dump.rdb")
    shutil.copy(dump, dump.with_name("stale.rdb"))

    def go_back():
        server.kill()
        dump.with_name("stale.rdb").replace(dump)
        server.start()

    return go_back


async def reconnected(stores):
    async def replies():
        return (await asyncio.gather(stores.get(Ledger).count_pending(), return_exceptions=True))[
            0
        ].__class__ is int

    await soon(replies)


async def test_a_flush_is_found_by_the_next_command_which_sees_keys_and_taint_again(server, opened, caplog):
    stores = await opened(server.url)
    await sent(stores)
    await stores.get(HashStore).add(TAINT, 600)
    secret = await stores.get(HashStore).secret()
    assert causes(stores) == []
    server.client.flushall()
    assert ((await entered(stores)).state, causes(stores)) == ("unknown", ["emptied"])
    assert await stores.get(Ledger).has_sent(KEYED)
    assert await stores.get(HashStore).read([*TAINT]) == [*TAINT.values()]
    assert (
        await (await opened(server.url, dir=stores.config.state.dir / "new")).get(HashStore).secret()
        == secret
    )
    assert (await entered(stores, KEYED._replace(key="new"))).state == "ready"
    assert "came back empty" in caplog.text
    assert all(server.client.ttl(key) > 0 for key in server.client.scan_iter())


async def test_a_call_in_flight_keeps_its_result_and_one_that_never_ran_its_chance(server, opened):
    stores, unsent = await opened(server.url), KEYED._replace(key="k-2")
    running, released = await entered(stores), await entered(stores, unsent)
    assert [await stores.get(Ledger).claim(each.id) for each in (running, released)] == [True, True]
    await stores.get(Ledger).release(released.id, retry_in=None)
    server.client.flushall()
    await stores.get(Ledger).finish(running.id, b"result", "ok", is_delivered=True)
    assert await stores.get(Ledger).ending((await entered(stores)).id) == b"result"
    assert (await entered(stores, unsent)).state == "ready"


async def test_a_sidecar_waits_for_what_another_knows(server, opened, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_HEARTBEAT_EVERY", 0.2)
    monkeypatch.setattr(recovery, "GRACE", 1.5)
    sender, other = [await opened(server.url, dir=tmp_path / name) for name in "ab"]
    await sent(sender)
    server.client.flushall()
    assert (await entered(other)).state == "unknown"
    assert sender.losses.unreported == other.losses.unreported != []


async def test_a_newcomer_that_took_the_empty_server_for_a_new_one_hides_nothing(server, opened, tmp_path):
    stores = await opened(server.url)
    await sent(stores)
    server.client.flushall()
    newcomer = await opened(server.url, dir=tmp_path / "new")
    assert [(await entered(each)).state for each in (stores, newcomer)] == ["unknown"] * 2
    assert causes(stores) == causes(newcomer) == ["emptied"]


async def test_a_stale_server_sends_no_approved_call_again_whoever_has_written_since(
    server, opened, tmp_path
):
    stores, busy = [await opened(server.url, dir=tmp_path / name) for name in "ab"]
    held = await entered(stores, Entry("call", "ida", None, "print", is_detached=True))
    await stores.get(Ledger).decide(held.id, "ready", "bo", None)
    go_back = snapshot_of(server)
    assert await stores.get(Ledger).claim(held.id)
    await stores.get(Ledger).finish(held.id, b"result", "ok", is_delivered=True)
    go_back()
    await reconnected(busy)
    for number in range(5):
        await busy.get(HashStore).add({f"session:{number}": {"by": ""}}, 600)
    await reconnected(stores)
    assert (causes(stores), await stores.get(Ledger).unattended()) == (["rolled_back"], [])
    assert (await stores.get(Ledger).get(held.id)).state == "unknown"


@pytest.mark.parametrize("cause", [None, "emptied", "rolled_back"])
async def test_a_loss_while_the_sidecar_was_stopped_is_found_until_it_is_audited(server, tmp_path, cause):
    stores = await started(server, tmp_path)
    go_back = snapshot_of(server)
    await sent(stores)
    await stores.get(HashStore).add(TAINT, 600)
    await stores.get(Registry).put(RETIRED)
    await stores.get(Registry).changes()
    await stores.close()
    {None: tuple, "emptied": server.client.flushall, "rolled_back": go_back}[cause]()
    found = []
    for is_audited in (False, True, True):
        stores = await started(server, tmp_path)
        found.append(causes(stores))
        assert (await entered(stores)).state == ("unknown" if cause else "done")
        assert await stores.get(HashStore).read([*TAINT]) == [*TAINT.values()]
        assert await stores.get(Registry).changes() == [RETIRED]
        if is_audited:
            stores.losses.unreported.clear()
        await stores.close()
    assert found == ([[cause], [cause], []] if cause else [[], [], []])


async def test_taint_from_an_outage_outlives_the_sidecar(server, tmp_path):
    stores = await started(server, tmp_path)
    server.client.config_set("min-replicas-to-write", 1)
    await stores.get(HashStore).add(TAINT, 600)
    await stores.close()
    server.client.config_set("min-replicas-to-write", 0)
    stores = await started(server, tmp_path)
    assert (await stores.get(HashStore).read([*TAINT]), causes(stores)) == ([*TAINT.values()], [])
    await stores.close()


async def test_an_unsafe_policy_and_evictions_are_losses_where_config_is_forbidden(opened, monkeypatch):
    settings = "maxmemory 4mb", "maxmemory-policy volatile-ttl", 'rename-command CONFIG ""'
    with Redis(*settings) as server:
        stores = await opened(server.url)
        assert (causes(stores), stores.losses.is_recent(stores.get(QuotaStore).now())) == (
            ["eviction_policy"],
            True,
        )
        await sent(stores)
        await stores.get(HashStore).add(TAINT, 600)
        fillers = 0
        while server.client.keys("*:entry:*") or server.client.keys("*:trail:*"):
            server.client.set(f"filler:{(fillers := fillers + 1)}", "x" * 20_000, ex=86400)
        server.client.delete(*server.client.keys("filler:*"))
        assert (await entered(stores)).state == "unknown"
        assert await stores.get(HashStore).read([*TAINT]) == [*TAINT.values()]
        assert causes(await opened(server.url)) == ["evicted", "eviction_policy"]
        await stores.get(Ledger).count_pending()
        assert causes(stores) == ["eviction_policy", "evicted"]


async def test_a_server_that_forbids_info_is_used_with_a_warning(opened, caplog):
    with Redis() as server:
        server.client.execute_command("ACL", "SETUSER", "default", "-info")
        stores = await opened(server.url)
        await sent(stores)
        assert (causes(stores), "does not answer INFO" in caplog.text) == ([], True)


async def test_without_a_writable_folder_a_sidecar_restores_from_memory(server, opened, tmp_path):
    (tmp_path / "file").touch()
    stores = await opened(server.url, dir=tmp_path / "file" / "state")
    await sent(stores)
    server.client.flushall()
    await stores.files.check(stores.config)
    assert ((await entered(stores)).state, stores.fault) == ("unknown", None)
