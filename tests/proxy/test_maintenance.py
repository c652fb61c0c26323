"""The maintenance loop outlives whatever one of its tasks raises."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock, Mock

import pytest

from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Entry
from proxy.server import maintenance
from proxy.tools.snapshot import Snapshot

pytestmark = pytest.mark.anyio
SECRET = "made-up-secret"
TASKS = {
    "meter": ["maintain"],
    "shelf": ["maintain"],
    "ledger": ["renew_leases", "purge", "unattended", "take_unannounced"],
}
each_task = [(store, name) for store, names in TASKS.items() for name in names]


@pytest.fixture
def runtime(monkeypatch):
    for name in ("_LOOK_EVERY", "_METERS_EVERY", "_REST", "LEASE"):
        monkeypatch.setattr(maintenance, name, 0.001)
    runtime = Mock(draining=asyncio.Event())
    runtime.ledger.changed = AsyncMock()
    for store, name in each_task:
        setattr(getattr(runtime, store), name, AsyncMock(return_value=[]))
    return runtime


@asynccontextmanager
async def loop_of(runtime, send):
    task = asyncio.create_task(maintenance.MaintenanceLoop([runtime], send).run())
    yield
    assert task.cancel()
    await asyncio.wait([task])


async def thrice(*tasks):
    async with asyncio.timeout(30):
        while min(each.await_count for each in tasks) < 3:
            await asyncio.sleep(0.001)


@pytest.mark.parametrize(("store", "name"), each_task)
@pytest.mark.parametrize(("error", "lines"), [(KeyError(SECRET), 1), (ProxyError("BUSY", SECRET), 0)])
async def test_every_task_goes_on_while_one_fails(runtime, caplog, store, name, error, lines):
    getattr(getattr(runtime, store), name).side_effect = error
    async with loop_of(runtime, AsyncMock()):
        await thrice(*(getattr(getattr(runtime, store), name) for store, name in each_task))
    assert caplog.text.count("failed with an internal KeyError") == len(caplog.records) == lines
    assert SECRET not in caplog.text


async def test_neither_a_damaged_snapshot_nor_a_failed_sending_holds_up_the_next(runtime, caplog):
    runtime.config.agents, runtime.config.approvals.loopback = {"support": None}, "any"
    good = Entry("call", "", None, "", Snapshot("crm.refund", {}, agent="support").packed(), id="good")
    runtime.ledger.unattended.return_value = [good._replace(id="damaged", snapshot=b"{}"), good]
    send = AsyncMock(side_effect=ValueError(SECRET))
    async with loop_of(runtime, send):
        await thrice(send)
    assert {each.args[0].id for each in send.await_args_list} == {"good"}
    assert [each.args[:2] for each in caplog.records] == [
        ("Reading an approved call", "KeyError"),
        ("Attending to an approval", "ValueError"),
    ]
