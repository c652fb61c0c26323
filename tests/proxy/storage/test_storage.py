"""Stores are found by convention, and a guard can count with the shared ones alone."""

import asyncio
import subprocess
import sys
import time

import pytest

from proxy.config.schema import Config
from proxy.features.quotas.store.base import QuotaStore
from proxy.storage.ttl_store import TtlStore
from proxy.stores import all_specs, open_storage
from tests.support.stores import admitted, quota, reservation_of, soon

pytestmark = pytest.mark.anyio


async def test_increments_from_two_sidecars_are_each_counted_once(place, opened, stores):
    counters = [each.get(TtlStore) for each in (stores, await opened(place[0]))]
    counts = await asyncio.gather(
        *(each.increment("strikes", "ida", 600, "support") for _ in range(10) for each in counters)
    )
    assert sorted(each.value for each in counts) == list(range(1, 21))
    assert (await counters[0].increment("strikes", "bo", 600, "support", amount=5)).value == 5
    assert (await counters[1].get("strikes", "ida", "")).value == b"20"


async def test_a_counter_keeps_its_first_expiry_and_then_starts_again(stores):
    counters = stores.get(TtlStore)
    await counters.increment("strikes", "lasting", 600)
    later = await counters.increment("strikes", "lasting", 6000)
    assert later == (2, pytest.approx(time.time() + 600, abs=60))
    await counters.increment("strikes", "brief", 0.01)

    async def has_started_again():
        return (await counters.increment("strikes", "brief", 600)).value == 1

    await soon(has_started_again)


async def test_counters_move_to_redis(place, opened, tmp_path):
    before = await open_storage(Config.model_validate({"state": {"dir": tmp_path}}))
    await before.get(TtlStore).increment("strikes", "ida", 600, "support", amount=2)
    await before.close()
    await (after := await opened(place[0])).move_in()
    assert (await after.get(TtlStore).increment("strikes", "ida", 600, "support")).value == 3


async def test_limits_outlive_a_change_of_folder(tmp_path):
    limited, storage, outcomes = quota(limits=[{"per": "agent", "requests": "1/minute"}]), None, []
    for name in "ab":
        storage = await open_storage(Config.model_validate({"state": {"dir": tmp_path / name}}), storage)
        outcomes.append((await admitted(storage.get(QuotaStore), reservation_of(limited))).is_admitted)
        await storage.close()
    assert outcomes == [True, False]


def test_no_two_stores_share_an_interface_or_a_file():
    names = [each for spec in all_specs() for each in (spec.interface, *(file.name for file in spec.files))]
    assert len(set(names)) == len(names)


def test_without_redis_opening_the_stores_makes_no_file_and_imports_no_driver(tmp_path):
    script = """
import asyncio, sys
from proxy.config.schema import Config
from proxy.stores import open_storage
asyncio.run(open_storage(Config.model_validate({"state": {"dir": sys.argv[1]}})))
print([name for name in sys.modules if {"cryptography", "redis", "sqlite3"} & set(name.split("."))])
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert (output, list(tmp_path.iterdir())) == ("[]\n", [])
