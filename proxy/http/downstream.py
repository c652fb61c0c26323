"""The side that faces callers: reads a request's body and writes a response, both within bounds."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from aiohttp import HttpVersion11, web

from adapters.errors import Malformed, TooLarge
from proxy.errors import ProxyError
from proxy.http.aiohttp_internals import HttpProcessingError
from proxy.http.headers import MAX_HEADER_BYTES

BODY_TIMEOUT = 60.0
# Below the transport's high-water mark, a write to an empty buffer cannot block.
_NEVER_BLOCKS = 16 * 1024
_SMALLEST_KEPT_CHUNK = 1024
"""Smaller chunks of a body are joined as they come, since each object takes memory of its own."""

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

# For a request that it cannot parse, aiohttp logs the bytes, credentials and all.
_quiet = logging.getLogger("sidegate.http")
_quiet.disabled = True


def server(handler: Handler) -> web.Server:
    """Returns a server that leaves bodies encoded, logs nothing, and cancels a handler whose caller left."""
    return web.Server(
        handler,
        handler_cancellation=True,
        auto_decompress=False,
        max_field_size=MAX_HEADER_BYTES,
        access_log=None,
        logger=_quiet,
    )


async def read_body(request: web.BaseRequest, limit: int) -> bytes:
    """Returns the whole body. Raises TooLarge past `limit` bytes."""
    if not request.body_exists:
        return b""
    _check_size(request.content_length or 0, limit)
    if request.content.is_eof():  # The usual case: it came with its headers.
        body = request.content.read_nowait()
        _check_size(len(body), limit)
        return body
    gathered: list[bytes] = []
    size = 0
    async with aclosing(body_chunks(request)) as chunks:
        async for chunk in chunks:
            _check_size(size := size + len(chunk), limit)
            if gathered and len(gathered[-1]) < _SMALLEST_KEPT_CHUNK:
                gathered[-1] += chunk
            else:
                gathered.append(chunk)
    return b"".join(gathered)


async def body_chunks(request: web.BaseRequest) -> AsyncGenerator[bytes, None]:
    """Yields the body as it arrives. Raises ProxyError if it stalls or its framing is broken."""
    content = request.content
    try:
        if not content.is_eof():
            await _send_continue(request)
        while not content.at_eof():
            if not (chunk := content.read_nowait()):
                async with asyncio.timeout(BODY_TIMEOUT):
                    chunk = await content.readany()
            yield chunk
    except TimeoutError:
        raise ProxyError.of_request(
            Malformed(f"the body stopped arriving for {BODY_TIMEOUT:.0f} s")
        ) from None
    except (web.RequestPayloadError, HttpProcessingError):
        raise ProxyError.of_request(Malformed("the body's chunked framing is broken")) from None


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"the body is over {limit} bytes (bounds.body)")


async def _send_continue(request: web.BaseRequest) -> None:
    if request.version == HttpVersion11 and request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def send_if_large(request: web.BaseRequest, response: web.StreamResponse, idle_timeout: float) -> None:
    """Writes a large response now. aiohttp would write it after its call was counted as ended."""
    transport = request.transport
    if transport is None or response.prepared or (response.content_length or 0) < _NEVER_BLOCKS:
        return
    transport.set_write_buffer_limits(0)
    try:
        async with asyncio.timeout(idle_timeout):
            await response.prepare(request)
            await response.write_eof()
            await request.writer.drain()
        transport.set_write_buffer_limits()
    except (TimeoutError, ConnectionError, RuntimeError):  # uvloop raises the last for a closed transport.
        transport.abort()


async def write(
    request: web.BaseRequest, response: web.StreamResponse, data: bytes, idle_timeout: float
) -> None:
    """Writes part of a stream. It waits for a slow caller, which slows the reading of the upstream too."""
    transport = request.transport
    if transport is None or (len(data) < _NEVER_BLOCKS and not transport.get_write_buffer_size()):
        await response.write(data)
        return
    try:
        async with asyncio.timeout(idle_timeout):
            await response.write(data)
    except TimeoutError:
        transport.abort()
        raise ConnectionResetError("the caller stopped reading") from None
