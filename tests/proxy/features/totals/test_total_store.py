"""The counters of running totals, in every kind of store."""

import asyncio
import random
from collections import Counter

import pytest

from proxy import money
from proxy.config.schema import Config
from proxy.core.decisions import Evaluation
from proxy.features.totals import counting
from proxy.features.totals.counting import Counting
from proxy.features.totals.store.base import TotalStore
from proxy.policy import totals
from proxy.policy.decision import Decision
from proxy.policy.totals import MAX_AMOUNT, Charge
from proxy.storage.redis import recovery
from proxy.stores import open_storage
from tests.support.redis_servers import Redis
from tests.support.stores import soon

pytestmark = pytest.mark.anyio
DAY = 86400.0


def charge(amount, counter="ida"):
    return Charge("refunded", counter, amount, DAY, f"of-{amount}")


async def value(store, counter="ida"):
    return (await store.read([charge(0, counter)], "")).sums[0]


@pytest.mark.parametrize("seed", range(3))
async def test_the_store_agrees_with_plain_sums(stores, seed):
    store, chance = stores.get(TotalStore), random.Random(seed)
    amounts = [1, 10**14 - 1, 10**14, money.ONE // 10, 10**28 - 1, MAX_AMOUNT * money.ONE]
    sums, proposed, executed = Counter(), Counter(), []
    for _ in range(150):
        counters, amount = chance.choice([["ida"], ["bo", "acme"]]), chance.choice(amounts)
        charges, key = [charge(amount, each) for each in counters], (counters[0], amount)
        step, change = chance.choice(["propose", "execute", "execute", "give back", "withdraw", "race"]), 0
        if step == "propose":
            await store.add(charges, step, [sums[each] + amount for each in counters])
            proposed[key], change = proposed[key] + 1, amount
        elif step == "execute":
            reading = await store.add(charges, step, None)
            assert reading.was_proposed == bool(proposed[key])
            executed.append((charges, reading.slots))
            proposed[key], change = max(proposed[key] - 1, 0), 0 if proposed[key] else amount
        elif step == "give back" and executed:
            charges, slots = executed.pop(chance.randrange(len(executed)))
            await store.give_back(charges, slots)
            change = -charges[0].amount
        elif step == "withdraw":
            await store.withdraw_proposal(charges)
            proposed[key], change = max(proposed[key] - 1, 0), -amount if proposed[key] else 0
        elif step == "race":  # Only the last counter differs from what was expected, and none may change.
            expected = [sums[each] + amount + (each == counters[-1]) for each in counters]
            assert (await store.add(charges, "", expected)).slots is None
        sums.update({each.counter: change for each in charges})
        assert {each: await value(store, each) for each in sums} == dict(sums)


@pytest.mark.parametrize("change", [{"window": 0.05}, {"window": 60, "awaits_execution": True}])
async def test_each_amount_leaves_when_its_time_ends(stores, monkeypatch, change):
    monkeypatch.setattr(totals, "PROPOSAL_KEPT_FOR", 0.05)
    store = stores.get(TotalStore)
    await store.add([charge(5)], "execute", None)
    brief = await store.add([charge(70)._replace(**change)], "propose", None)

    async def has_expired():
        return await value(store) == 5

    await soon(has_expired)
    await store.give_back([charge(70)], brief.slots)  # It must not take from the amounts that stay.
    assert await store.read([charge(70)], "execute") == ([75], False, None)


def capped_at(cap):
    async def decide(sums):
        await asyncio.sleep(0)
        return Evaluation(None, Decision(max(sums) <= cap, []))

    return decide


@pytest.mark.parametrize("tries", [8, 0], ids=["decided first", "added first"])
async def test_racing_sidecars_never_pass_the_cap(stores, monkeypatch, tries):
    monkeypatch.setattr(counting, "_CONDITIONAL_TRIES", tries)
    sidecars = [Counting(stores.get(TotalStore)) for _ in range(8)]
    calls = (each.decide_and_add([charge(100)], "execute", "send", capped_at(500)) for each in sidecars * 5)
    assert sum(bool(counted) for _, counted in await asyncio.gather(*calls)) == 5
    assert await value(stores.get(TotalStore)) == 500


async def test_a_call_that_is_refused_never_takes_the_room_of_another(stores):
    sidecars = [Counting(stores.get(TotalStore)) for _ in range(2)]
    calls = [
        each.decide_and_add([charge(amount)], "execute", "send", capped_at(500))
        for _ in range(5)
        for each, amount in zip(sidecars, (10_000, 100), strict=True)
    ]
    assert [bool(counted) for _, counted in await asyncio.gather(*calls)] == [False, True] * 5


async def test_a_caller_that_hangs_up_while_it_is_added_gives_its_amount_back(stores):
    store = stores.get(TotalStore)
    await store.add([charge(1)], "execute", None)
    adding = asyncio.create_task(store.add([charge(100)], "execute", None))
    await asyncio.sleep(0)
    adding.cancel()
    await asyncio.wait([adding])

    async def is_given_back():
        return [await value(store), await value(store)] == [1, 1]

    await soon(is_given_back)


async def test_folders_add_up_once_in_redis_and_survive_its_loss(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(recovery, "GRACE", 0.05)
    for name in "ab":
        embedded = await open_storage(Config.model_validate({"state": {"dir": tmp_path / name}}))
        await embedded.get(TotalStore).add([charge(100)], "propose" if name == "a" else "execute", None)
        await embedded.close()
    with Redis() as server:
        for name in "aba":
            await (fleet := await opened(server.url, dir=tmp_path / name)).move_in()
        store = fleet.get(TotalStore)
        assert (await store.add([charge(100)], "execute", None))[:2] == ([200], True)
        await store.add([charge(7)], "execute", None)
        server.client.flushall()

        async def is_restored():
            return await value(store) == 207

        await soon(is_restored)
