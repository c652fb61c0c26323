"""What only the embedded store has to get right: its files."""

import sqlite3
import time

import pytest

from proxy import money
from proxy.errors import ProxyError
from proxy.features.quotas.store.base import QuotaStore
from proxy.storage import ownership_store
from proxy.storage.ownership_store import Ownership, OwnershipStore
from tests.support.stores import DAY, admitted, bill_of, quota, reservation_of

pytestmark = pytest.mark.anyio
BUDGET = {"budgets": [{"daily": 1}]}


async def test_what_has_outlived_its_retention_goes(opened, monkeypatch):
    stores, today = await opened(), time.strftime("%Y-%m-%d", time.gmtime())
    await stores.get(OwnershipStore).keep("a", Ownership("ida", "ida", "openai", "small"))
    for day in ("2020-01-01", today):
        stores.get(QuotaStore).settle(None, bill_of(quota(), cost=money.ONE, day=day))
    assert await stores.get(QuotaStore).rows("2020-01-01")
    monkeypatch.setattr(ownership_store, "RETENTION", 0)
    stores.expire()
    assert (
        await stores.get(OwnershipStore).look_up(["a"]),
        await stores.get(QuotaStore).rows("2020-01-01"),
    ) == ({}, [])
    assert await stores.get(QuotaStore).rows(today)
    for budget in ({"daily": 1}, {"monthly": 1}):
        assert not (
            await admitted(stores.get(QuotaStore), reservation_of(quota(day=today, budgets=[budget])))
        ).is_admitted


async def test_a_newer_or_damaged_file_refuses_and_is_left_alone(opened, tmp_path):
    stores, path = await opened(), tmp_path / "state.db"
    newer = sqlite3.connect(path)
    newer.execute("PRAGMA user_version = 99")
    newer.close()
    for content in (path.read_bytes(), b"not a database" * 100):
        path.write_bytes(content)
        with pytest.raises(ProxyError, match="cannot read or write"):
            await stores.get(OwnershipStore).look_up(["a"])
        assert path.read_bytes() == content


async def test_while_spend_cannot_be_written_budgets_refuse_and_nothing_is_lost(opened, tmp_path):
    quota_store = (await opened()).get(QuotaStore)
    (tmp_path / "spend.db").mkdir()
    quota_store.settle(None, bill_of(quota(), cost=7))
    with pytest.raises(ProxyError):
        await quota_store.rows(DAY)
    with pytest.raises(ProxyError, match="record of spend"):
        await quota_store.admit(reservation_of(quota(**BUDGET)))
    assert (await admitted(quota_store, reservation_of(quota(limits=[{"requests": "1/s"}])))).is_admitted
    (tmp_path / "spend.db").rmdir()
    assert [row.totals.cost for row in await quota_store.rows(DAY)] == [7]
    assert (await admitted(quota_store, reservation_of(quota(**BUDGET)))).is_admitted
