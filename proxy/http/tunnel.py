"""Joins two upgraded connections, byte for byte."""

import asyncio
from contextlib import suppress

from aiohttp import StreamReader

from proxy.http.aiohttp_internals import SocketProtocol, drain, raw_readers


async def join(caller: SocketProtocol, upstream: SocketProtocol, idle: float) -> None:
    """Relays bytes both ways until a side closes, or until both have been silent for `idle` seconds."""
    from_caller, from_upstream = raw_readers(caller, upstream)
    loop = asyncio.get_running_loop()

    async def pump(source: StreamReader, sink: SocketProtocol) -> None:
        with suppress(OSError, RuntimeError):
            while (chunk := await source.readany()) and sink.transport:
                silence.reschedule(loop.time() + idle)
                sink.transport.write(chunk)
                await drain(sink)

    pumps = [
        asyncio.create_task(pump(from_caller, upstream)),
        asyncio.create_task(pump(from_upstream, caller)),
    ]
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(idle) as silence:
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in pumps:
            task.cancel()
