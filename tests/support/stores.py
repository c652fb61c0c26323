"""The stores in this process, for the tests that every kind of them must pass."""

import asyncio
import re
from contextlib import AsyncExitStack

import pytest

from proxy.config.schema import Config
from proxy.features.quotas.reservations import Bill, Reservation, Totals
from proxy.features.quotas.rules import Quotas
from proxy.stores import open_storage
from tests.support import declared_keys, redis_servers

DAY = "2026-03-01"
IDA, BO = (("support", "acme", "acme", name) for name in ("ida", "bo"))
MODEL = ("small", None, "openai", None, None)


def quota(who=IDA, what=MODEL, day=DAY, **sections):
    return Quotas(Config.model_validate(sections), str).quota(day, who, what)


def reservation_of(its_quota, tokens=0, cost=0):
    amounts = (1, 1, 1, tokens, cost)
    return Reservation(its_quota.requests + its_quota.sending + its_quota.spending, amounts, amounts)


def bill_of(its_quota, tokens=0, cost=0, day=DAY, task=""):
    totals = Totals(1, 0, tokens, 0, 0, cost)
    return Bill((day, its_quota.scope.payer, "small", task), totals, its_quota.spending)


async def admitted(quota_store, reservation):
    reservation.holder = asyncio.current_task()
    await quota_store.admit(reservation)
    return reservation


async def settled(quota_store, *arguments):
    if write := quota_store.settle(*arguments):
        await write


async def soon(condition):
    """Returns the first true value of a condition that must be awaited, as `eventually` does."""
    async with asyncio.timeout(30):
        while not (value := await condition()):
            await asyncio.sleep(0.01)
    return value


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
async def opened(tmp_path, monkeypatch):
    """Opens stores that close with the test, all on one folder and one namespace."""
    declared_keys.enforce(monkeypatch)
    name = redis_servers.namespace()
    async with AsyncExitStack() as stack:

        async def open_them(url=None, **state):
            given = {"dir": tmp_path, "redis": url, "namespace": name, "timeout": "20s"} | state
            stores = await open_storage(Config.model_validate({"state": given}))
            stack.push_async_callback(stores.close)
            return stores

        yield open_them


@pytest.fixture(scope="module", params=["embedded", "redis", "cluster"])
def place(request):
    """Yields the URL of each kind of store in turn, and the servers behind it."""
    if request.param == "embedded":
        yield None, []
    elif request.param == "redis":
        with redis_servers.Redis() as server:
            yield server.url, [server]
    else:
        with redis_servers.cluster() as (nodes, url):
            yield url, nodes


@pytest.fixture
async def stores(place, opened):
    url, servers = place
    yield await opened(url)
    for client in (each.client for each in servers):  # A counter without an expiry could block for good.
        lasting = [key for key in client.scan_iter() if client.ttl(key) == -1]
        for_good = r':(tools|tools-stamp|memory:\w+|\[.*"long_term"\])$'
        assert [key for key in lasting if not re.search(for_good, key)] == []
