"""Without Redis, a restart does not refill the buckets of limits whose period is over a minute."""

import asyncio
import time

import pytest

from proxy.config.schema import Config
from proxy.features.quotas import counters
from proxy.features.quotas.store.base import QuotaStore
from proxy.features.quotas.store.sqlite import buckets
from proxy.stores import open_storage
from tests.support.sidecar import CHAT, base_configuration, prompt
from tests.support.stores import BO, IDA, admitted, bill_of, quota, reservation_of, settled, soon


def test_a_daily_limit_outlives_a_restart(start, upstream):
    config = base_configuration(upstream.url, limits=[{"per": ["user"], "requests": "1/day"}])
    upstream.replies("Hi.")
    for expected in {"mei": 200}, {"mei": 429, "bo": 200}:
        sidecar = start(config)
        assert {
            user: sidecar.post(CHAT, prompt(), {"X-Sidegate-User": user}).status for user in expected
        } == expected
        sidecar.finish()


async def waits_after_a_kill(opened, reservation):
    """Returns whether a sidecar that starts now, with the others never closed, would make the call wait."""
    quota_store = (await opened()).get(QuotaStore)
    await quota_store.restore_buckets()
    return not (await admitted(quota_store, reservation)).is_admitted


@pytest.mark.anyio
async def test_buckets_are_saved_while_it_runs_and_refill_while_it_is_down(
    opened, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(buckets, "SAVE_EVERY", 0)
    quota_store, limited = (await opened()).get(QuotaStore), quota(limits=[{"tokens": "100/hour"}])
    await settled(quota_store, await admitted(quota_store, reservation_of(limited, 1)), bill_of(limited, 100))
    (tmp_path / "buckets.db").mkdir()  # The first write fails, and is tried again.
    await quota_store.maintain()
    await soon(lambda: asyncio.sleep(0, "buckets.db cannot be used" in caplog.text))
    (tmp_path / "buckets.db").rmdir()

    async def is_saved():
        await quota_store.maintain()
        return (tmp_path / "buckets.db.created").exists() and await waits_after_a_kill(
            opened, reservation_of(limited, 40)
        )

    await soon(is_saved)
    later = time.time() + 1800
    monkeypatch.setattr(time, "time", lambda: later)
    assert [await waits_after_a_kill(opened, reservation_of(limited, each)) for each in (40, 60)] == [
        False,
        True,
    ]


@pytest.mark.anyio
@pytest.mark.parametrize(("rate", "waits"), [("1/min", [False, False]), ("1/hour", [False, True])])
async def test_only_slow_limits_are_saved_and_only_the_newest_buckets(
    opened, tmp_path, monkeypatch, rate, waits
):
    stores = await open_storage(Config.model_validate({"state": {"dir": tmp_path}}))
    quotas = [quota(who, limits=[{"per": "user", "requests": rate}]) for who in (IDA, BO)]
    for each in quotas:
        await admitted(stores.get(QuotaStore), reservation_of(each))
    await stores.close()
    assert (tmp_path / "buckets.db").exists() == any(waits)
    monkeypatch.setattr(counters, "MAX_BUCKETS", 1)
    assert [await waits_after_a_kill(opened, reservation_of(each)) for each in quotas] == waits
