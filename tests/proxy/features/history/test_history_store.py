"""The histories, in every kind of store."""

import time

import pytest

from proxy.config.schema import Config
from proxy.features.history.store import base
from proxy.features.history.store.base import Address, HistoryStore
from proxy.policy.history import Change, Entry
from proxy.storage.redis import recovery
from proxy.stores import open_storage
from tests.support.redis_servers import Redis
from tests.support.stores import soon

pytestmark = pytest.mark.anyio
IDA, BO = "a" * 32, "b" * 32
LOOK = Entry("call", time.time(), "订单.查询", outcome="ok", remembered={"result": {"账户": "A-1"}})
STEP = Entry("step", time.time())


def address(owner=IDA, session="s", agent="support", lifetime=600.0):
    return Address(f"{owner}:{session}", agent, lifetime)


async def test_a_change_is_made_whole_or_not_at_all(stores):
    store = stores.get(HistoryStore)
    await store.change(address(), Change({"a": STEP, "b": STEP, "call": LOOK}))
    merged = {"call": LOOK, "ab": STEP._replace(weight=2)}
    assert await store.change(address(), Change({"ab": merged["ab"]}, ["a", "b"])) == merged
    # Another sidecar that merges the same steps must not count them again.
    assert await store.change(address(), Change({"again": STEP}, ["a", "call"])) == merged
    assert await store.read(address(session="other")) == {}


async def test_an_expired_history_does_not_come_back_with_a_later_write(stores):
    store = stores.get(HistoryStore)
    await store.change(address(lifetime=0.05), Change({"call": LOOK}))

    async def has_expired():
        return not await store.read(address())

    await soon(has_expired)
    assert await store.change(address(), Change({"step": STEP})) == {"step": STEP}


async def test_an_erasure_takes_every_history_of_one_caller(stores):
    store, addresses = stores.get(HistoryStore), [address(), address(session=""), address(BO)]
    for each in addresses:
        await store.change(each, Change({"call": LOOK}))
    await store.erase([IDA])
    assert [len(await store.read(each)) for each in addresses] == [0, 0, 1]


async def test_an_agent_with_too_many_histories_loses_only_its_own_oldest(stores, monkeypatch):
    monkeypatch.setattr(base, "MAX_HISTORIES", 2)
    store = stores.get(HistoryStore)
    addresses = [address(BO, agent="other"), *(address(session=each) for each in "123")]
    for each in addresses:
        await store.change(each, Change({"call": LOOK}))
    getattr(store, "expire", lambda: None)()
    assert [len(await store.read(each)) for each in addresses] == [1, 0, 1, 1]


async def test_a_folder_moves_to_redis_without_the_users_who_were_erased_there(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(recovery, "GRACE", 0.05)
    embedded = await open_storage(Config.model_validate({"state": {"dir": tmp_path / "old"}}))
    for owner in (IDA, BO):
        await embedded.get(HistoryStore).change(address(owner), Change({"call": LOOK, "step": STEP}))
    await embedded.close()
    with Redis() as server:
        await (await opened(server.url)).get(HistoryStore).erase([BO])
        await (fleet := await opened(server.url, dir=tmp_path / "old")).move_in()
        found = [await fleet.get(HistoryStore).read(address(each)) for each in (IDA, BO)]
        assert found == [{"call": LOOK, "step": STEP}, {}]
