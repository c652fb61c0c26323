"""Gives the call a place in its agent's bulkhead, at once or after a short wait. `settle` frees it."""

import asyncio

from proxy.call import Call
from proxy.features.bulkheads.lanes import busy


async def take_seat(call: Call) -> None:
    if call.inner and call.inner.principal.has_seat:
        return
    may_begin, call.has_seat = call.runtime.bulkheads.enter(call.agent), True
    if may_begin:
        return
    turn = asyncio.Event()
    call.runtime.bulkheads.lanes[call.agent].waiting[call.id] = turn.set
    try:
        async with asyncio.timeout(call.runtime.config.agents[call.agent].bulkhead.wait):
            with call.waiting():
                await turn.wait()
    except TimeoutError:
        raise busy("BULKHEAD_TIMEOUT", f"No place of agent '{call.agent}' came free in time.") from None
