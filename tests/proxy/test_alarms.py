import asyncio
import time

import pytest

from proxy.transport.alarms import Alarms


@pytest.mark.anyio
async def test_each_alarm_rings_after_its_own_time_unless_it_is_cancelled():
    alarms, first, second, cancelled = Alarms(), asyncio.Event(), asyncio.Event(), asyncio.Event()
    alarms.set(0.05, cancelled.set)
    alarms.cancel(0.05, cancelled.set)
    for event in (first, second):  # The second finds the timer gone, and must make a new one.
        await asyncio.sleep(0.02)
        began = time.monotonic()
        alarms.set(0.05, event.set)
        await event.wait()
        assert time.monotonic() - began >= 0.05
    assert not cancelled.is_set()
