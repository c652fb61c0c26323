"""Joins two upgraded connections, byte for byte."""

import asyncio
from contextlib import suppress
from typing import Any

from aiohttp import StreamReader
from aiohttp.base_protocol import BaseProtocol
from aiohttp.client_proto import ResponseHandler
from aiohttp.web_protocol import RequestHandler

_BUFFER = 64 * 1024


class _Inbox:
    """Stands where aiohttp expects a WebSocket parser. Its reader pauses the socket when it is full."""

    def __init__(self, protocol: BaseProtocol) -> None:
        self.reader: Any = StreamReader(protocol, _BUFFER, loop=asyncio.get_running_loop())

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self.reader.feed_data(data)
        return False, b""

    def feed_eof(self) -> None:
        self.reader.feed_eof()


async def join(caller: RequestHandler, upstream: ResponseHandler, idle: float) -> None:
    """Returns when a side closes, or when both have been silent for `idle` seconds."""
    from_caller: Any = _Inbox(caller)
    from_upstream: Any = _Inbox(upstream)
    caller.set_parser(from_caller)
    upstream.set_parser(from_upstream, from_upstream.reader)
    if not upstream.connected:
        from_upstream.feed_eof()
    loop = asyncio.get_running_loop()

    async def pump(source: _Inbox, sink: BaseProtocol) -> None:
        with suppress(OSError, RuntimeError):
            while (chunk := await source.reader.readany()) and sink.transport:
                silence.reschedule(loop.time() + idle)
                sink.transport.write(chunk)
                await sink._drain_helper()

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
