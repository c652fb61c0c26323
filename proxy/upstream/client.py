"""The one HTTP client: aiohttp's connector and parser, without its session.

What a session adds is wrong for a proxy (cookies, redirects, decompression, default headers, URL
rewriting, a silent second attempt), and costs a fifth of a call's CPU time. Some of what is used
instead is outside aiohttp's documented API, so `pyproject.toml` holds aiohttp to one minor version.
"""

import asyncio
import base64
import time
from collections.abc import AsyncIterator
from contextlib import closing
from typing import NamedTuple

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from adapters.errors import TooLarge
from proxy.config import http_proxies, schema
from proxy.errors import ProxyError
from proxy.http.timers import TimerQueue
from proxy.upstream.pool import ConnectionPool

MAX_HEADER_BYTES = 64 * 1024
_READ_AT_ONCE = 64 * 1024
"""With aiohttp's own sizes, each stream that arrives faster than it is guarded would take 2 MiB."""
_FETCH_TIMEOUT = 3.0
_MAX_FETCHED = 1024**2
_BROKEN = (aiohttp.ClientError, aiohttp.EofStream, HttpProcessingError, OSError)


class UpstreamError(Exception):
    """The message completes "The upstream ...". The library's own may hold the URL."""

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class Upload(NamedTuple):
    length: int | None
    chunks: AsyncIterator[bytes]


class Destination:
    def __init__(self, url: str) -> None:
        parsed = URL(url)
        self.base = str(parsed).rstrip("/")
        """Percent-encoded, without a final slash."""
        self.base_path = parsed.raw_path.rstrip("/")
        proxy = http_proxies.proxy_for(parsed)
        self.route = aiohttp.ClientRequest("GET", parsed, proxy=proxy, loop=asyncio.get_running_loop())
        """Never sent: it tells the pool where to connect."""
        self.origin = f"{parsed.origin()} {proxy}"
        self._own_lines = [f"Host: {self.route.headers['Host']}"]
        self._proxied_origin = ""
        if proxy and parsed.scheme == "http":  # Addressed to the proxy, and not tunnelled through it.
            self._proxied_origin = str(parsed.origin())
            if proxy.user:
                login = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
                self._own_lines.append(f"Proxy-Authorization: Basic {login}")

    def head(self, method: str, target: str, headers: CIMultiDict[str], length: int | None) -> bytes:
        """aiohttp's writer would drop the bytes of a header that are not UTF-8.

        No part can hold a line break: each has passed the HTTP parser or the configuration's checks.
        """
        lines = [f"{method} {self._proxied_origin}{target} HTTP/1.1", *self._own_lines]
        lines += map(": ".join, headers.items())
        if length is None:
            lines.append("Transfer-Encoding: chunked")
        elif length or method not in ("GET", "HEAD", "OPTIONS"):
            lines.append(f"Content-Length: {length}")
        return ("\r\n".join(lines) + "\r\n\r\n").encode(errors="surrogateescape")


class Exchange:
    """One request on one connection, and its answer. It must be closed."""

    def __init__(
        self, connection: Connection, destination: Destination, timeouts: schema.Timeouts, client: "Client"
    ) -> None:
        self.status = 0
        """Zero until the answer's headers have come."""
        self.has_started = False
        self._content: aiohttp.StreamReader | None = None
        self._uploading: asyncio.Task[bool] | None = None
        self._client = client
        self._connection: Connection | None = connection
        self._destination = destination
        self._idle = timeouts.idle
        self._first_byte = timeouts.first_byte
        self._first_byte_due = time.monotonic() + timeouts.first_byte
        assert connection.protocol is not None
        self.protocol: ResponseHandler = connection.protocol

    async def send(self, method: str, target: str, headers: CIMultiDict[str], body: bytes | Upload) -> None:
        """`target` is the whole path and query. Returns when the answer's headers are here."""
        protocol = self.protocol
        protocol.set_response_params(
            skip_payload=method == "HEAD",
            read_until_eof=True,
            auto_decompress=False,
            read_bufsize=_READ_AT_ONCE,
            max_field_size=MAX_HEADER_BYTES,
        )
        head = self._destination.head(
            method, target, headers, body.length if isinstance(body, Upload) else len(body)
        )
        alarms, time_out = self._client.alarms, self._time_out
        alarms.set(self._first_byte, time_out)
        try:
            if protocol.transport is None or protocol.transport.is_closing():
                raise ConnectionResetError
            # No waiting for it to drain: a server may answer, with a 413, without reading it all.
            if isinstance(body, Upload):
                protocol.transport.write(head)
                self._uploading = asyncio.create_task(self._upload(body))
            else:
                self._client.write_soon(protocol, head + body)
            message, content = await protocol.read()
            while message.code < 200 and not (message.code == 101 and "Upgrade" in headers):
                message, content = await protocol.read()
        except TimeoutError:
            raise UpstreamError("did not answer in time (timeouts.first_byte)", timed_out=True) from None
        except _BROKEN:
            raise UpstreamError("closed the connection, or did not answer in HTTP") from None
        finally:
            alarms.cancel(self._first_byte, time_out)
        self.status, self.headers, self._content = message.code, message.headers, content

    async def read_head(self) -> None:
        """Goes on waiting for the answer's headers after `send` was cancelled. It sets no timeout."""
        try:
            while not self.status:
                message, content = await self.protocol.read()
                if message.code >= 200:
                    self.status, self.headers, self._content = message.code, message.headers, content
        except _BROKEN:
            raise UpstreamError("closed the connection, or did not answer in HTTP") from None

    def _time_out(self) -> None:
        self.protocol.set_exception(TimeoutError())

    def _fall_silent(self) -> None:
        if self._content and self._content._waiter:
            self._content.set_exception(TimeoutError())
        else:  # Its reader is about to wake, perhaps for no more than the end of a chunk.
            self._client.alarms.set(self._idle, self._fall_silent)

    async def _upload(self, upload: Upload) -> bool:
        """Reads the caller no faster than the upstream reads. True if all of it went out."""
        protocol, is_chunked = self.protocol, upload.length is None
        try:
            async for chunk in upload.chunks:
                if protocol.transport is None:
                    return False
                protocol.transport.write(
                    b"%x\r\n%b\r\n" % (len(chunk), chunk) if is_chunked and chunk else chunk
                )
                await protocol._drain_helper()
                if not self.status:  # The wait for an answer starts with the last byte.
                    self._client.alarms.cancel(self._first_byte, self._time_out)
                    self._client.alarms.set(self._first_byte, self._time_out)
                    self._first_byte_due = time.monotonic() + self._first_byte
            if is_chunked and protocol.transport:
                protocol.transport.write(b"0\r\n\r\n")
        except ProxyError as refusal:
            protocol.set_exception(refusal)
            return False
        except (OSError, RuntimeError):  # Whichever side left is noticed where it is read.
            return False
        return True

    @property
    def is_all_here(self) -> bool:
        return self._content is not None and self._content.is_eof()

    def mark_started(self) -> None:
        """Real output has come, so from here on only the idle timeout applies."""
        self.has_started = True

    async def read(self, patience: float | None = None) -> bytes | None:
        """The next bytes, empty at the end. None if `patience` ran out before any timeout did."""
        content, due = self._content, None if self.has_started else self._first_byte_due
        assert content is not None
        if content.at_eof():
            return b""
        # `read_nowait` would raise a later reset first, and lose the bytes that came before it.
        if chunk := content._read_nowait(_READ_AT_ONCE):
            return chunk
        wait = self._idle if due is None else due - time.monotonic()
        impatient = patience is not None and patience < wait
        try:
            if impatient or due is not None:
                async with asyncio.timeout(patience if impatient else wait):
                    return await content.read(_READ_AT_ONCE)
            self._client.alarms.set(wait, self._fall_silent)  # A stream waits so for each of its events.
            try:
                return await content.read(_READ_AT_ONCE)
            finally:
                self._client.alarms.cancel(wait, self._fall_silent)
        except TimeoutError:
            if impatient:
                return None
            cause = "fell silent (timeouts.idle)" if due is None else "sent no output (timeouts.first_byte)"
            raise UpstreamError(cause, timed_out=True) from None
        except _BROKEN:
            raise UpstreamError("closed the connection before its answer was complete") from None

    async def read_all(self, limit: int) -> bytes:
        content = self._content
        if content and content.is_eof() and content.total_bytes <= limit:  # It came with its headers.
            return content._read_nowait(-1) if content.total_bytes else b""
        chunks, size = [], 0
        while chunk := await self.read():
            self.has_started = True
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                raise TooLarge(f"it is over {limit} bytes (bounds.body)")
        return b"".join(chunks)

    def close(self) -> None:
        """The connection is kept only if the request went out whole and the answer was read whole."""
        connection, self._connection, transport = self._connection, None, self.protocol.transport
        if connection is None:
            return
        if self._uploading:
            self._client.alarms.cancel(self._first_byte, self._time_out)
        is_sent = self._uploading is None or (not self._uploading.cancel() and self._uploading.result())
        is_read = self._content is not None and self._content.at_eof() and self.status != 101
        if transport and is_sent and is_read and not transport.get_write_buffer_size():
            if self.protocol.should_close:
                connection.close()
            else:
                self._client.idle.put(self._destination.origin, connection)
            return
        if transport and self.status != 101:  # A tunnel's last bytes may still be on their way.
            transport.abort()
        connection.close()


class Client:
    def __init__(self, connector: aiohttp.BaseConnector | None = None) -> None:
        """Raises OperatorError if the environment names a proxy that cannot be used."""
        http_proxies.check()
        self._connector = connector or aiohttp.TCPConnector(limit=0)
        self.idle = ConnectionPool()
        self.alarms = TimerQueue()
        self._unwritten: list[tuple[ResponseHandler, bytes]] = []

    def write_soon(self, protocol: ResponseHandler, data: bytes) -> None:
        """Under load, calls that are ready then write back to back.

        Python code that no network write interrupts stays in the processor's caches, which saves a tenth
        of a call's CPU time.
        """
        if not self._unwritten:
            asyncio.get_running_loop().call_soon(self._write_all)
        self._unwritten.append((protocol, data))

    def _write_all(self) -> None:
        unwritten, self._unwritten = self._unwritten, []
        for protocol, data in unwritten:
            if (transport := protocol.transport) and not transport.is_closing():  # Else its reader is told.
                transport.write(data)

    async def connect(self, destination: Destination, timeouts: schema.Timeouts) -> Exchange:
        """When this fails, nothing was sent."""
        try:
            connection = self.idle.take(destination.origin) or await self._connector.connect(
                destination.route, [], aiohttp.ClientTimeout(connect=timeouts.connect)
            )
        except TimeoutError:
            raise UpstreamError("accepted no connection (timeouts.connect)", timed_out=True) from None
        except aiohttp.ClientSSLError:
            raise UpstreamError("failed the TLS handshake or the certificate check") from None
        except _BROKEN:
            raise UpstreamError("could not be reached") from None
        return Exchange(connection, destination, timeouts, self)

    async def fetch(
        self,
        url: str,
        given: CIMultiDict[str] | None = None,
        body: bytes = b"",
        *,
        seconds: float = _FETCH_TIMEOUT,
    ) -> bytes:
        """A small request of the sidecar's own, such as for a JWKS or to a webhook. Raises OSError."""
        headers = CIMultiDict({"Accept": "application/json", "User-Agent": "sidegate", **(given or {})})
        try:
            async with asyncio.timeout(seconds):
                with closing(await self.connect(Destination(url), schema.Timeouts())) as exchange:
                    await exchange.send("POST" if body else "GET", URL(url).raw_path_qs, headers, body)
                    if exchange.status >= 300:
                        raise UpstreamError(f"answered {exchange.status}")
                    return await exchange.read_all(_MAX_FETCHED)
        except UpstreamError as error:
            raise OSError(f"the server {error}") from None
        except TimeoutError:
            raise OSError("the server did not answer in time") from None

    async def close(self) -> None:
        self.idle.close()
        await self._connector.close()
