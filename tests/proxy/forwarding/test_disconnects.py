"""The hooks that read a response's usage after a hang-up outlast the cancellation for that hang-up."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from proxy.core.attempt import ModelAttempt
from proxy.forwarding.models.disconnects import after_disconnect

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("noticed_by", "cancellations", "is_read"),
    [
        (ConnectionResetError(), 1, True),
        (ConnectionResetError(), 2, False),
        (asyncio.CancelledError(), 1, False),
    ],
    ids=["a failed write", "a failed write and a shutdown", "a cancellation and a shutdown"],
)
async def test_only_a_further_cancellation_cuts_the_hooks_short(noticed_by, cancellations, is_read):
    is_waiting, has_usage, read = asyncio.Event(), asyncio.Event(), []

    async def read_usage(flow, attempt):
        is_waiting.set()
        read.append(await has_usage.wait())

    hooks = SimpleNamespace(on_disconnect=[read_usage])
    flow = SimpleNamespace(attempt=Mock(ModelAttempt), hooks=hooks, stopped_by=None)
    handler = asyncio.create_task(after_disconnect(flow, noticed_by))
    await asyncio.wait_for(is_waiting.wait(), 30)
    for _ in range(cancellations):
        handler.cancel()
        await asyncio.sleep(0)
    has_usage.set()
    with pytest.raises(asyncio.CancelledError):
        await handler
    assert bool(read) == is_read
