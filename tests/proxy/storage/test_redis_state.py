"""What only the fleet's store has to get right: its connection, and losing it."""

import asyncio
import logging
import time

import pytest

from proxy.config.overlay import Change
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Entry, Ledger
from proxy.features.quotas.reservations import SessionDelta, SessionKey
from proxy.features.quotas.store.base import QuotaStore
from proxy.registry.base import Registry
from proxy.storage.ownership_store import Ownership, OwnershipStore
from proxy.storage.redis.clients import Client
from proxy.storage.ttl_store import Item, TtlStore
from tests.support import redis_servers
from tests.support.redis_servers import PASSWORD, Redis
from tests.support.stores import DAY, admitted, bill_of, quota, reservation_of, settled, soon

pytestmark = pytest.mark.anyio
LIMITED = quota(limits=[{"requests": "2/day"}])
EVERYTHING = quota(
    limits=[{"requests": "9/day", "tokens": "99/day", "concurrent": 1}], budgets=[{"daily": 1}]
)
KEYED = Entry("keyed", "ida", "k-1", "print")


@pytest.fixture
def server():
    with Redis() as running:
        yield running


async def available(stores):
    async def is_up():
        return stores.is_available

    await soon(is_up)


def operation_of(command):
    return command[3 + command[2]]


async def costs(stores):
    return [row.totals.cost for row in await stores.get(QuotaStore).rows(DAY)]


async def is_refused(work):
    with pytest.raises(ProxyError) as caught:
        await work
    return caught.value.code == "STATE_UNAVAILABLE"


async def test_a_call_takes_one_round_trip_to_admit_and_one_to_settle(server, opened, monkeypatch):
    quota_store, sent, send = (await opened(server.url)).get(QuotaStore), [], Client.send
    await quota_store.rows(DAY)
    monkeypatch.setattr(
        Client, "send", lambda self, *command: sent.append(operation_of(command)) or send(self, *command)
    )
    reservation = await admitted(quota_store, reservation_of(EVERYTHING, 5, 5))
    await settled(
        quota_store, reservation, bill_of(EVERYTHING, 3, 3), SessionDelta(SessionKey("support", "s"), 3)
    )
    assert [each for each in sent if each != "probe"] == ["admit", "settle"]


async def test_a_frozen_server_meets_a_deadline_and_is_used_again_when_it_thaws(server, opened, caplog):
    stores = await opened(server.url, timeout="500ms")
    await available(stores)
    reservation = await admitted(stores.get(QuotaStore), reservation_of(EVERYTHING, 5, 5))
    entry, _ = await stores.get(Ledger).open(KEYED, expires=60, keep_for=60, rejoin=0)
    await stores.get(Ledger).claim(entry.id)
    caplog.clear()
    server.freeze()
    # Its first sending waits in the server's buffer, and so arrives as well as the second.
    settling = settled(stores.get(QuotaStore), reservation, bill_of(EVERYTHING, 3, 3))
    reservations = await asyncio.gather(
        *(admitted(stores.get(QuotaStore), reservation_of(LIMITED)) for _ in range(100)), settling
    )
    assert sum(each.is_admitted for each in reservations[:-1]) == 2
    assert await is_refused(stores.get(QuotaStore).admit(reservation_of(EVERYTHING)))
    assert await is_refused(stores.get(Ledger).open(KEYED, expires=60, keep_for=60, rejoin=0))
    await stores.get(Ledger).finish(entry.id, b"result", "ok", is_delivered=True)
    await settled(stores.get(QuotaStore), None, bill_of(quota(), cost=40))
    server.thaw()
    await available(stores)
    assert (await costs(stores), await stores.get(Ledger).ending(entry.id)) == ([43], b"result")
    assert (await admitted(stores.get(QuotaStore), reservation_of(EVERYTHING))).is_admitted
    assert [each.levelno for each in caplog.records] == [logging.ERROR, logging.WARNING]


async def test_a_settlement_whose_reply_was_lost_counts_once(server, opened, monkeypatch):
    stores, send, lost = await opened(server.url), Client.send, []
    await stores.get(QuotaStore).rows(DAY)

    async def losing_replies(self, *command):
        reply = await send(self, *command)
        if operation_of(command) == "settle" and len(lost) < 2:
            lost.append(command)
            raise ConnectionResetError
        return reply

    monkeypatch.setattr(Client, "send", losing_replies)
    await settled(stores.get(QuotaStore), None, bill_of(quota(), cost=3))
    await available(stores)
    await settled(stores.get(QuotaStore), None, bill_of(quota(), cost=40))
    server.client.execute_command(*lost[0])  # A network may deliver it later still.
    assert (len(lost), await costs(stores)) == (2, [43])


@pytest.mark.parametrize("command", ["CONFIG SET min-replicas-to-write 1", "CONFIG SET maxmemory 1"])
async def test_a_server_that_reads_and_does_not_write_is_an_outage(server, opened, command):
    stores = await opened(server.url)
    server.client.execute_command(*command.split())
    assert await is_refused(stores.get(QuotaStore).admit(reservation_of(EVERYTHING)))
    assert not (await opened(server.url)).is_available
    server.client.execute_command(*command.split()[:-1], 0)
    await available(stores)


async def test_a_slow_server_refuses_the_overflow_and_lifts_no_limit(server, opened, monkeypatch):
    stores, send = await opened(server.url, timeout="2s"), Client.send
    await available(stores)
    await stores.get(QuotaStore).rows(DAY)

    async def slowly(self, *command):
        await asyncio.sleep(0.7)
        return await send(self, *command)

    monkeypatch.setattr(Client, "send", slowly)
    reservations = [reservation_of(LIMITED) for _ in range(200)]
    endings = await asyncio.gather(*map(stores.get(QuotaStore).admit, reservations), return_exceptions=True)
    assert (sum(each.is_admitted for each in reservations), stores.is_available) == (2, True)
    assert {each.code for each in endings if each} == {"STATE_UNAVAILABLE"}


@pytest.mark.parametrize("is_fleet", [True, False])
async def test_what_a_caller_took_as_it_left_is_put_back(server, opened, is_fleet):
    stores = await opened(server.url if is_fleet else None)
    await stores.get(TtlStore).put("resume", "r", "", Item(b"call", time.time() + 600))
    await stores.get(OwnershipStore).keep("resp", Ownership("ida", "ida", "openai", "small"))
    await stores.get(OwnershipStore).note_estimate("resp", 3, 4)
    takes = [
        lambda: stores.get(TtlStore).take("resume", "r", ""),
        lambda: stores.get(TtlStore).begin_write(1, 600),
        lambda: stores.get(OwnershipStore).take_estimate("resp"),
    ]
    for take in takes:
        leaving = asyncio.create_task(take())
        await asyncio.sleep(0)
        leaving.cancel()
        await asyncio.sleep(0.1)
        assert await soon(take)


async def test_each_outage_mode_can_be_turned_round(server, opened):
    stores = await opened(server.url, outage={"limits": "refuse", "budgets": "allow"})
    server.kill()
    assert await is_refused(stores.get(QuotaStore).admit(reservation_of(LIMITED)))
    budgeted = quota(budgets=[{"daily": 1}])
    reservation = await admitted(stores.get(QuotaStore), reservation_of(budgeted))
    await settled(stores.get(QuotaStore), reservation, bill_of(budgeted, cost=7))
    server.start()
    await available(stores)
    assert (reservation.is_admitted, await costs(stores)) == (True, [7])


async def test_a_restart_between_reserving_and_settling_leaves_sound_counters(server, opened):
    stores = await opened(server.url)
    await stores.get(Registry).put(retired := Change("crm.export", {"enabled": False}, ""))
    await stores.get(Registry).changes()
    reservation = await admitted(stores.get(QuotaStore), reservation_of(EVERYTHING, 50, 50))
    server.kill()
    server.start()
    await settled(stores.get(QuotaStore), reservation, bill_of(EVERYTHING, 3, 3))
    await available(stores)
    assert await costs(stores) == [3]
    assert all(server.client.ttl(key) > 0 for key in server.client.scan_iter() if ":tools" not in key)
    reservations = [
        await admitted(stores.get(QuotaStore), reservation_of(EVERYTHING, tokens)) for tokens in (97, 96, 0)
    ]
    assert [each.is_admitted for each in reservations] == [False, True, False]
    assert await stores.get(Registry).changes() == [retired]


async def test_a_slot_that_is_being_moved_is_an_outage_and_never_looks_empty(opened):
    with redis_servers.cluster() as (nodes, url):
        stores = await opened(url, timeout="2s")
        await available(stores)
        await stores.get(OwnershipStore).keep("resp", Ownership("ida", "ida", "openai", "small"))
        source, target, _ = sorted((node.client for node in nodes), key=lambda each: -each.dbsize())
        slot = source.execute_command("CLUSTER", "KEYSLOT", source.randomkey())
        for node, state, other in ((target, "IMPORTING", source), (source, "MIGRATING", target)):
            node.execute_command("CLUSTER", "SETSLOT", slot, state, other.execute_command("CLUSTER", "MYID"))
        with pytest.raises(ProxyError, match="cannot be used"):
            await stores.get(Ledger).open(KEYED, expires=60, keep_for=60, rejoin=0)
        assert target.dbsize() == 0
        for node in (source, target):
            node.execute_command("CLUSTER", "SETSLOT", slot, "STABLE")
        await available(stores)
        assert (await stores.get(OwnershipStore).look_up(["resp"]))["resp"].owner == "ida"


async def test_tools_retired_without_redis_stay_retired_with_it(server, opened, tmp_path):
    await (await opened()).get(Registry).put(retired := Change("crm.export", {"enabled": False}, ""))
    await (await opened(server.url)).get(Registry).changes()
    assert await (await opened(server.url, dir=tmp_path / "elsewhere")).get(Registry).changes() == [retired]


async def test_tls_checks_the_server_and_shows_our_certificate(opened, tmp_path, caplog):
    file = redis_servers.certificate_in(tmp_path)
    with Redis(certificate=file) as server:
        assert not (await opened(server.url, tls={"cert_file": file})).is_available
        assert "certificate verify failed" in caplog.text
        assert not (await opened(server.url, tls={"ca_file": file})).is_available
        stores = await opened(server.url, tls={"ca_file": file, "cert_file": file, "key_file": file})
        assert await costs(stores) == []
    assert PASSWORD not in caplog.text


async def test_counters_follow_a_sentinels_failover(opened):
    with redis_servers.sentinel() as (master, replica, url):
        stores = await opened(url, sentinel_password=PASSWORD, timeout="2s", outage={"limits": "refuse"})
        await available(stores)
        assert (await admitted(stores.get(QuotaStore), reservation_of(LIMITED))).is_admitted
        await soon(lambda: asyncio.to_thread(replica.client.keys, "*gate*"))
        master.kill()
        assert await is_refused(stores.get(QuotaStore).admit(reservation_of(LIMITED)))
        await available(stores)
        assert [
            (await admitted(stores.get(QuotaStore), reservation_of(LIMITED))).is_admitted for _ in range(2)
        ] == [
            True,
            False,
        ]
