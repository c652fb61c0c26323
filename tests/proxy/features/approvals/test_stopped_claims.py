"""A call that is stopped while its claim is on the way to the store."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from proxy.core.downstream import Downstream
from proxy.core.flow import Flow
from proxy.core.inbound import Inbound
from proxy.errors import ProxyError
from proxy.features.approvals.executions import Executions
from proxy.features.approvals.store.base import Entry

pytestmark = pytest.mark.anyio


async def ledger_after_a_stop(kind):
    ledger, has_begun, is_stored = AsyncMock(), asyncio.Event(), asyncio.Event()

    async def claim(_):
        has_begun.set()
        return await is_stored.wait()

    ledger.claim = claim
    executions = Executions(Mock(), SimpleNamespace(ledger=ledger), Mock())
    flow = Flow(Mock(), Inbound.deferred(), Downstream(None, is_attended=False))
    entry = Entry(kind, "ida", None, "print", id="apr_1")
    flow.task = asyncio.create_task(executions.send(flow, Mock(), None, entry))
    await has_begun.wait()
    flow.stop(ProxyError("UNAUTHENTICATED", "The key has been revoked."))
    is_stored.set()
    with pytest.raises(asyncio.CancelledError):
        await flow.task
    return ledger


async def test_a_keyed_call_frees_its_key():
    assert (await ledger_after_a_stop("keyed")).release.await_args.args == ("apr_1",)


async def test_an_approved_call_ends_as_refused_and_is_not_left_to_become_unknown():
    ledger = await ledger_after_a_stop("call")
    entry_id, ending, outcome = ledger.finish.await_args.args
    assert (entry_id, outcome, b"has been revoked" in ending) == ("apr_1", "refused", True)
