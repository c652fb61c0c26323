"""The one HTTP client: aiohttp's connector and parser, without its session.

What a session adds is wrong for a proxy (cookies, redirects, decompression, default headers, URL
rewriting, a silent second attempt), and costs a fifth of a call's CPU time. What is used
instead is not all documented, and `proxy.http.aiohttp_internals` lists it.
"""

import asyncio
import base64
import time
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from typing import NamedTuple

import aiohttp
from aiolimiter import AsyncLimiter
from cachetools import LRUCache
from multidict import CIMultiDict
from yarl import URL

from adapters.errors import TooLarge
from proxy.config import http_proxies
from proxy.config.sections.routing import Timeouts
from proxy.errors import ProxyError
from proxy.http import aiohttp_internals
from proxy.http.aiohttp_internals import ClientProtocol, Connection, HttpProcessingError, drain, read_buffered
from proxy.http.headers import MAX_HEADER_BYTES
from proxy.http.timers import TimerQueue
from proxy.upstream.pool import ConnectionPool

_READ_AT_ONCE = 64 * 1024
"""The read buffer's size. With aiohttp's, a stream that arrives faster than it is filtered takes 2 MiB."""
_FETCH_TIMEOUT = 3.0
_MAX_FETCHED = 1024**2
FETCHES_PER_SECOND = 50
"""The pace of the sidecar's own requests to one URL, and their burst, so that a backlog floods nobody."""
_LONGEST_FETCH_WAIT = 10.0
"""The seconds that such a request waits for its turn. A webhook's post must end before it is due again."""
_MAX_PACED_URLS = 64
_BROKEN = (aiohttp.ClientError, aiohttp.EofStream, HttpProcessingError, OSError)


class UpstreamError(Exception):
    """An upstream gave no usable response.

    The message completes "The upstream ...". aiohttp's own message is not used, since it may hold the URL.
    """

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class Upload(NamedTuple):
    """A request body that is streamed. Its length is None if the caller did not state it."""

    length: int | None
    chunks: AsyncIterator[bytes]


class Destination:
    """The destination of the requests for one base URL: its host, or the environment's proxy."""

    def __init__(self, url: str) -> None:
        parsed = URL(url)
        self.url = parsed
        self.base = str(parsed).rstrip("/")
        """The base URL, percent-encoded and without a final slash."""
        self.base_path = parsed.raw_path.rstrip("/")
        proxy = http_proxies.proxy_for(parsed)
        self.route = aiohttp_internals.route_to(parsed, proxy)
        self.origin = f"{parsed.origin()} {proxy}"
        """The key under which its idle connections are pooled."""
        self.host = self.route.headers["Host"]
        """The value of the Host header."""
        self._own_lines = [f"Host: {self.host}"]
        self._proxied_origin = ""
        if proxy and parsed.scheme == "http":  # Plain HTTP is addressed to the proxy, and not tunnelled.
            self._proxied_origin = str(parsed.origin())
            if proxy.user:
                login = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
                self._own_lines.append(f"Proxy-Authorization: Basic {login}")

    def head(self, method: str, target: str, headers: CIMultiDict[str], length: int | None) -> bytes:
        """Returns the request line and the headers as bytes. A `length` of None means a chunked body.

        aiohttp's writer is not used, since it would drop the bytes of a header that are not UTF-8.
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
    """One request on one connection, and its response. It must be closed."""

    def __init__(
        self, connection: Connection, destination: Destination, timeouts: Timeouts, client: "Client"
    ) -> None:
        self.status = 0
        """The response's status. It is zero until the response's headers have come."""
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
        self.protocol: ClientProtocol = connection.protocol

    async def send(self, method: str, target: str, headers: CIMultiDict[str], body: bytes | Upload) -> None:
        """Sends the request, and waits for the response's headers. `target` is the path and the query."""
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
        timers, time_out = self._client.timers, self._time_out
        timers.set(self._first_byte, time_out)
        try:
            if protocol.transport is None or protocol.transport.is_closing():
                raise ConnectionResetError
            # The write is not drained, since a server may respond with a 413 before it has read it all.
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
            timers.cancel(self._first_byte, time_out)
        self.status, self.headers, self._content = message.code, message.headers, content

    def withhold(self, token: str) -> None:
        """Keeps a token out of the response. Only the exchange of an upstream that gets tokens can."""
        raise NotImplementedError

    async def read_head(self) -> None:
        """Goes on waiting for the response's headers after `send` was cancelled. It sets no timeout."""
        try:
            while not self.status:
                message, content = await self.protocol.read()
                if message.code >= 200:
                    self.status, self.headers, self._content = message.code, message.headers, content
        except _BROKEN:
            raise UpstreamError("closed the connection, or did not answer in HTTP") from None

    def _time_out(self) -> None:
        self.protocol.set_exception(TimeoutError())

    def _time_out_if_idle(self) -> None:
        if self._content and aiohttp_internals.has_waiting_reader(self._content):
            self._content.set_exception(TimeoutError())
        else:  # Its reader is about to wake, perhaps for no more than the end of a chunk.
            self._client.timers.set(self._idle, self._time_out_if_idle)

    async def _upload(self, upload: Upload) -> bool:
        """Relays an upload no faster than the upstream reads it. Returns whether all of it was sent."""
        protocol, is_chunked = self.protocol, upload.length is None
        try:
            async for chunk in upload.chunks:
                if protocol.transport is None:
                    return False
                protocol.transport.write(
                    b"%x\r\n%b\r\n" % (len(chunk), chunk) if is_chunked and chunk else chunk
                )
                await drain(protocol)
                if not self.status:  # The wait for a response starts with the last byte.
                    self._client.timers.cancel(self._first_byte, self._time_out)
                    self._client.timers.set(self._first_byte, self._time_out)
                    self._first_byte_due = time.monotonic() + self._first_byte
            if is_chunked and protocol.transport:
                protocol.transport.write(b"0\r\n\r\n")
        except ProxyError as error:
            protocol.set_exception(error)
            return False
        except (OSError, RuntimeError):  # Whichever side left is noticed where it is read.
            return False
        return True

    @property
    def is_all_here(self) -> bool:
        """Whether the whole body has arrived, so that reading it will not wait."""
        return self._content is not None and self._content.is_eof()

    def mark_started(self) -> None:
        """Notes that real output has come, so that from here on only the idle timeout applies."""
        self.has_started = True

    async def read(self, max_wait: float | None = None) -> bytes | None:
        """Returns the body's next bytes, or b"" at its end, or None if `max_wait` ends before any timeout."""
        content, due = self._content, None if self.has_started else self._first_byte_due
        assert content is not None
        if content.at_eof():
            return b""
        if chunk := read_buffered(content, _READ_AT_ONCE):
            return chunk
        wait = self._idle if due is None else due - time.monotonic()
        is_brief = max_wait is not None and max_wait < wait
        try:
            if is_brief or due is not None:
                async with asyncio.timeout(max_wait if is_brief else wait):
                    return await content.read(_READ_AT_ONCE)
            self._client.timers.set(wait, self._time_out_if_idle)  # Streams wait here for each event.
            try:
                return await content.read(_READ_AT_ONCE)
            finally:
                self._client.timers.cancel(wait, self._time_out_if_idle)
        except TimeoutError:
            if is_brief:
                return None
            cause = "fell silent (timeouts.idle)" if due is None else "sent no output (timeouts.first_byte)"
            raise UpstreamError(cause, timed_out=True) from None
        except _BROKEN:
            raise UpstreamError("closed the connection before its answer was complete") from None

    async def read_all(self, limit: int) -> bytes:
        """Returns the rest of the body. Raises TooLarge past `limit` bytes."""
        content = self._content
        if content and content.is_eof() and content.total_bytes <= limit:  # It came with its headers.
            return read_buffered(content, -1) if content.total_bytes else b""
        chunks, size = [], 0
        while chunk := await self.read():
            self.has_started = True
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                raise TooLarge(f"it is over {limit} bytes (bounds.body)")
        return b"".join(chunks)

    def close(self) -> None:
        """Ends the exchange. Its connection is reused only if both request and response went whole."""
        connection, self._connection, transport = self._connection, None, self.protocol.transport
        if connection is None:
            return
        if self._uploading:
            self._client.timers.cancel(self._first_byte, self._time_out)
        is_sent = self._uploading is None or (not self._uploading.cancel() and self._uploading.result())
        is_read = self._content is not None and self._content.at_eof() and self.status != 101
        if transport and is_sent and is_read and not transport.get_write_buffer_size():
            if self.protocol.should_close:
                connection.close()
            else:
                self._client.pool.put(self._destination.origin, connection)
            return
        if transport and self.status != 101:  # A tunnel's last bytes may still be on their way.
            transport.abort()
        connection.close()


class Client:
    """Opens and pools the connections to all upstreams."""

    def __init__(self, connector: aiohttp.BaseConnector | None = None) -> None:
        """Raises OperatorError if the environment names a proxy that cannot be used."""
        http_proxies.check()
        self._connector = connector or aiohttp.TCPConnector(limit=0)
        self.pool = ConnectionPool()
        self.timers = TimerQueue()
        self._limiters = LRUCache[str, AsyncLimiter](_MAX_PACED_URLS)
        self._unwritten: list[tuple[ClientProtocol, bytes]] = []

    def write_soon(self, protocol: ClientProtocol, data: bytes) -> None:
        """Writes the data in the loop's next iteration, so that under load many calls write back to back.

        Python code that no network write interrupts stays in the processor's caches, which saves a tenth
        of a call's CPU time.
        """
        if not self._unwritten:
            asyncio.get_running_loop().call_soon(self._write_all)
        self._unwritten.append((protocol, data))

    def _write_all(self) -> None:
        unwritten, self._unwritten = self._unwritten, []
        for protocol, data in unwritten:
            if (transport := protocol.transport) and not transport.is_closing():  # Or else its read fails.
                transport.write(data)

    async def connect(
        self, destination: Destination, timeouts: Timeouts, kind: Callable[..., Exchange] = Exchange
    ) -> Exchange:
        """Returns an exchange on an idle or a new connection. If this raises, nothing was sent."""
        try:
            connection = self.pool.take(destination.origin) or await aiohttp_internals.connect(
                self._connector, destination.route, timeouts.connect
            )
        except TimeoutError:
            raise UpstreamError("accepted no connection (timeouts.connect)", timed_out=True) from None
        except aiohttp.ClientSSLError:
            raise UpstreamError("failed the TLS handshake or the certificate check") from None
        except _BROKEN:
            raise UpstreamError("could not be reached") from None
        return kind(connection, destination, timeouts, self)

    async def fetch(self, url: str, given: CIMultiDict[str] | None = None, body: bytes = b"") -> bytes:
        """Sends a small request of the sidecar's own, as for a JWKS or to a webhook, and returns the body.

        It raises OSError for any failure. Its timeout starts when the request has had its turn.
        """
        await self._wait_for_turn(url)
        headers = CIMultiDict({"Accept": "application/json", "User-Agent": "sidegate", **(given or {})})
        try:
            async with asyncio.timeout(_FETCH_TIMEOUT):
                with closing(await self.connect(Destination(url), Timeouts())) as exchange:
                    await exchange.send("POST" if body else "GET", URL(url).raw_path_qs, headers, body)
                    if exchange.status >= 300:
                        raise UpstreamError(f"answered {exchange.status}")
                    return await exchange.read_all(_MAX_FETCHED)
        except UpstreamError as error:
            raise OSError(f"the server {error}") from None
        except TimeoutError:
            raise OSError("the server did not answer in time") from None

    async def _wait_for_turn(self, url: str) -> None:
        limiter = self._limiters.setdefault(url, AsyncLimiter(FETCHES_PER_SECOND, 1))
        try:
            async with asyncio.timeout(_LONGEST_FETCH_WAIT):
                await limiter.acquire()
        except TimeoutError:
            raise OSError("too many of the sidecar's requests wait for that server") from None

    async def close(self) -> None:
        self.pool.close()
        await self._connector.close()
