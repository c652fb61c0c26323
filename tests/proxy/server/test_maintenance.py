"""The maintenance loop outlives whatever one of its tasks raises."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock, Mock

import pytest

from proxy.core.context import Live
from proxy.errors import ProxyError
from proxy.features.approvals import maintenance
from proxy.features.approvals.store.base import Entry
from proxy.features.quotas import feature as quotas
from proxy.tools.snapshot import Snapshot

pytestmark = pytest.mark.anyio
SECRET = "made-up-secret"
TASKS = {"store": ["maintain"], "ledger": ["renew_leases", "purge", "unattended", "take_unannounced"]}
each_task = [(store, name) for store, names in TASKS.items() for name in names]


@pytest.fixture
def feature(monkeypatch):
    """Stands for the approvals and the quotas feature, whose loops each use their own stores."""
    for name in ("_SCAN_INTERVAL", "_MIN_SCAN_INTERVAL", "LEASE"):
        monkeypatch.setattr(maintenance, name, 0.001)
    monkeypatch.setattr(quotas, "_MAINTAIN_EVERY", 0.001)
    feature = Mock(prepare=AsyncMock())
    feature.context.host.draining, feature.ledger.changed = asyncio.Event(), AsyncMock()
    for store, name in each_task:
        setattr(getattr(feature, store), name, AsyncMock(return_value=[]))
    return feature


@asynccontextmanager
async def loops_of(feature):
    live = Live(lambda: [feature])
    tasks = [
        *map(asyncio.create_task, (maintenance.MaintenanceLoop(live).run(), quotas.maintain_stores(live)))
    ]
    yield
    assert all(each.cancel() for each in tasks)
    await asyncio.wait(tasks)


async def thrice(*tasks):
    async with asyncio.timeout(30):
        while min(each.await_count for each in tasks) < 3:
            await asyncio.sleep(0.001)


@pytest.mark.parametrize(("store", "name"), each_task)
@pytest.mark.parametrize(("error", "lines"), [(KeyError(SECRET), 1), (ProxyError("BUSY", SECRET), 0)])
async def test_every_task_goes_on_while_one_fails(feature, caplog, store, name, error, lines):
    getattr(getattr(feature, store), name).side_effect = error
    async with loops_of(feature):
        await thrice(*(getattr(getattr(feature, store), name) for store, name in each_task))
    assert caplog.text.count("failed with an internal KeyError") == len(caplog.records) == lines
    assert SECRET not in caplog.text


async def test_neither_a_damaged_snapshot_nor_a_failed_sending_holds_up_the_next(
    feature, caplog, monkeypatch
):
    feature.context.config.agents, feature.context.config.approvals.loopback = {"support": None}, "any"
    good = Entry("call", "", None, "", Snapshot("crm.refund", {}, agent="support").packed(), id="good")
    feature.ledger.unattended.return_value = [good._replace(id="damaged", snapshot=b"{}"), good]
    send = AsyncMock(side_effect=ValueError(SECRET))
    monkeypatch.setattr(maintenance, "send_deferred", send)
    async with loops_of(feature):
        await thrice(send)
    assert {each.args[-1].id for each in send.await_args_list} == {"good"}
    assert [each.args[:2] for each in caplog.records] == [
        ("Reading an approved call", "KeyError"),
        ("Attending to an approval", "ValueError"),
    ]
