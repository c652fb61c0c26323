import asyncio
import time
from unittest.mock import Mock

import pytest
from aiohttp import StreamReader

from proxy.config.sections.routing import Timeouts
from proxy.http.timers import TimerQueue
from proxy.upstream.client import Exchange, UpstreamError


@pytest.mark.anyio
async def test_each_alarm_rings_after_its_own_time_unless_it_is_cancelled():
    timers, first, second, cancelled = TimerQueue(), asyncio.Event(), asyncio.Event(), asyncio.Event()
    timers.set(0.05, cancelled.set)
    timers.cancel(0.05, cancelled.set)
    for event in (first, second):  # The second finds the timer gone, and must make a new one.
        await asyncio.sleep(0.02)
        began = time.monotonic()
        timers.set(0.05, event.set)
        await event.wait()
        assert time.monotonic() - began >= 0.05
    assert not cancelled.is_set()


@pytest.mark.anyio
async def test_a_stream_that_wakes_its_reader_with_no_bytes_still_times_out():
    content = StreamReader(Mock(_reading_paused=False), 2**16, loop=asyncio.get_running_loop())
    exchange = Exchange(Mock(), Mock(), Timeouts(idle="10ms"), Mock(timers=TimerQueue()))
    exchange._content, exchange.has_started = content, True
    content.begin_http_chunk_receiving()
    content.feed_data(b"data: x\n\n")
    await exchange.read()
    reading = asyncio.create_task(exchange.read())
    await asyncio.sleep(0)
    content.end_http_chunk_receiving()  # In the turn of the loop in which the alarm is due.
    exchange._client.timers._by_length[0.01].popitem()[0]()
    with pytest.raises(UpstreamError, match="fell silent"):
        await asyncio.wait_for(reading, 20)
