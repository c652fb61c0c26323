"""A caller that waits on a ledger entry is woken by that entry alone, on every kind of store."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from proxy.errors import ProxyError
from proxy.features.approvals.store import entry_watcher
from proxy.features.approvals.store.base import Entry, Ledger
from proxy.features.approvals.store.entry_watcher import EntryWatcher

pytestmark = pytest.mark.anyio
TIMEOUT = 30


async def held(ledger, name, expires=60):
    entry, _ = await ledger.open(Entry("call", name, None, name), expires=expires, keep_for=60, rejoin=0)
    return entry


async def waiting_on(watcher, entry_id, stop=None):
    task = asyncio.create_task(watcher.wait({entry_id: "pending"}, TIMEOUT, stop))
    await asyncio.sleep(0)
    return task


async def test_a_change_here_wakes_only_its_own_waiters_and_without_a_poll(stores, monkeypatch):
    monkeypatch.setattr(entry_watcher, "POLL_INTERVAL", 10 * TIMEOUT)
    ledger = stores.get(Ledger)
    mine, other = await held(ledger, "ida"), await held(ledger, "bo")
    woken, undisturbed = [await waiting_on(ledger.watcher, each.id) for each in (mine, other)]
    keyed, _ = await ledger.open(Entry("keyed", "cy", "k-1", "print"), expires=60, keep_for=60, rejoin=0)
    assert await ledger.claim(keyed.id)
    await ledger.finish(keyed.id, b"[]", "ok", is_delivered=True)
    await ledger.decide(mine.id, "ready", "admin", None)
    assert (await woken, undisturbed.cancel()) == (True, True)


async def test_a_poll_finds_another_sidecars_decision_an_expiry_and_a_drain(stores, place, opened):
    ledger, elsewhere, draining = stores.get(Ledger), (await opened(place[0])).get(Ledger), asyncio.Event()
    decided, drained, other = [await held(ledger, name) for name in ("ida", "bo", "cy")]
    expiring = await held(ledger, "di", expires=0.05)
    woken = [await waiting_on(ledger.watcher, each) for each in (decided.id, expiring.id, "apr_gone")]
    woken.append(await waiting_on(ledger.watcher, drained.id, draining))
    undisturbed = await waiting_on(ledger.watcher, other.id)
    await elsewhere.decide(decided.id, "rejected", "admin", None)
    draining.set()
    assert (await asyncio.gather(*woken), undisturbed.cancel()) == ([True] * 4, True)
    asked = [decided.id, "apr_gone", other.id, expiring.id]
    assert await ledger.states(asked) == ["rejected", "expired", "pending", "expired"]


async def test_one_query_serves_every_waiter_and_its_failure_wakes_them_all():
    read_states = AsyncMock(side_effect=ProxyError("STATE_UNAVAILABLE", "It is down."))
    watcher = EntryWatcher(read_states)
    waits = [watcher.wait({f"apr_{number}": "pending"}, TIMEOUT) for number in range(300)]
    assert (await asyncio.gather(*waits), read_states.await_count) == ([True] * 300, 1)
