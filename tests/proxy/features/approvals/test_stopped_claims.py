"""An approved call that is stopped while its claim is on the way to the store."""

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


@pytest.mark.anyio
async def test_it_ends_as_refused_and_is_not_left_to_become_unknown():
    ledger, has_begun, is_stored = AsyncMock(), asyncio.Event(), asyncio.Event()

    async def claim(_):
        has_begun.set()
        return await is_stored.wait()

    ledger.claim = claim
    executions = Executions(Mock(), SimpleNamespace(ledger=ledger), Mock())
    flow = Flow(Mock(), Inbound.deferred(), Downstream(None, is_attended=False))
    entry = Entry("call", "ida", None, "print", id="apr_1")
    flow.task = asyncio.create_task(executions.send(flow, Mock(), None, entry))
    await has_begun.wait()
    flow.stop(ProxyError("UNAUTHENTICATED", "The key has been revoked."))
    is_stored.set()
    with pytest.raises(asyncio.CancelledError):
        await flow.task
    entry_id, ending, outcome = ledger.finish.await_args.args
    assert (entry_id, outcome, b"has been revoked" in ending) == ("apr_1", "refused", True)
