"""Sets of suspensions that share a store, as the processes of a fleet do."""

import asyncio

import pytest

from proxy.features.suspensions import suspension_set
from proxy.features.suspensions.store.base import Contents, Replica, SuspensionStore
from proxy.features.suspensions.suspension import Suspension, Target
from proxy.features.suspensions.suspension_set import SuspensionSet
from tests.support.redis_servers import Redis
from tests.support.stores import anyio_backend, opened

__all__ = ["anyio_backend", "opened"]

pytestmark = pytest.mark.anyio
ONE = Suspension("sus_one", Target(user="张三", tenant="acme"), "退款循环", "ada", 1.5, 100.0)
TWO = Suspension("sus_two", Target(agent="support"), "It loops", "ada", 2.0)


@pytest.fixture(scope="module", params=["embedded", "redis"])
def url(request):
    if request.param == "embedded":
        yield None
        return
    with Redis() as redis:
        yield redis.url


@pytest.fixture
async def shared(opened, url):
    return (await opened(url)).get(SuspensionStore).shared


def holding(*suspensions, now=10.0):
    made = SuspensionSet(lambda: now)
    made.merge(Contents({each.id: each for each in suspensions}))
    return made


async def test_nothing_is_stored_until_something_is_suspended(opened, tmp_path):
    await holding().sync((await opened()).get(SuspensionStore).shared)
    assert list(tmp_path.iterdir()) == []


async def test_each_process_gets_what_the_others_have_set(shared):
    first, second = holding(ONE), holding(TWO)
    for each in (first, second, first):
        await each.sync(shared)
    assert first.in_force() == second.in_force() == [TWO, ONE]


async def test_one_process_ends_a_suspension_and_a_stale_one_cannot_bring_it_back(shared):
    *enders, stale, fresh = [*(holding(ONE, TWO) for _ in range(4)), holding()]
    await enders[0].sync(shared)
    assert sorted(await asyncio.gather(*(each.end(ONE, shared) for each in enders))) == [False, False, True]
    await shared.write(Contents({ONE.id: ONE}))
    for each in (stale, fresh):
        await each.sync(shared)
        assert each.in_force() == [TWO]


async def test_a_write_that_is_lost_at_once_is_made_again():
    class Forgetful(Replica):
        writes = 0

        async def stamp(self):
            return None

        async def read(self):
            return Contents()

        async def write(self, added, forgotten=()):
            self.writes += ONE.id in added.active

    replica, known = Forgetful(), holding(ONE)
    for _ in range(2):
        await known.sync(replica)
    assert replica.writes == 2


async def test_only_the_latest_endings_are_kept(shared, monkeypatch):
    monkeypatch.setattr(suspension_set, "MAX_ENDINGS", 2)
    now = suspension_set.ENDINGS_KEPT_FOR + 10
    await shared.write(Contents(ended={"too old": 9.0, "a": 11.0, "b": 12.0, "c": 13.0}))
    await holding(now=now).sync(shared)
    assert (await shared.read()).ended == {"b": 12.0, "c": 13.0}


def test_a_suspension_expires_by_the_clock_without_any_store():
    assert [holding(ONE, now=now).in_force() for now in (99.9, 100.0)] == [[ONE], []]
