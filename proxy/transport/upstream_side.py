"""The one HTTP client, with the defaults that are wrong for a proxy turned off."""

import asyncio
import time
import urllib.request
from dataclasses import dataclass

import aiohttp
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from adapters.errors import TooLarge
from proxy.config import schema
from proxy.config.values import is_loopback

MAX_HEADER_BYTES = 64 * 1024
# Model servers drop an idle connection after five seconds. We must be the first to let go.
_KEEP_ALIVE = 4.0
_FETCH_TIMEOUT = 3.0
_MAX_FETCHED = 1024**2
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError)


class UpstreamError(Exception):
    """The message completes "The upstream ...". The library's own may hold the URL."""

    def __init__(self, message: str, *, timed_out: bool = False, sent: bool = True) -> None:
        super().__init__(message)
        self.timed_out = timed_out
        self.sent = sent


@dataclass(frozen=True, slots=True)
class Destination:
    base: str
    """Percent-encoded, without a final slash."""
    base_path: str
    proxy: str | None
    connect: aiohttp.ClientTimeout

    @classmethod
    def of(cls, url: str, connect_timeout: float) -> "Destination":
        parsed = URL(url)
        host = parsed.host or ""
        # The product reached this URL through the environment's proxy, so we must too.
        direct = is_loopback(host) or urllib.request.proxy_bypass(host)
        proxy = None if direct else urllib.request.getproxies().get(parsed.scheme)
        timeout = aiohttp.ClientTimeout(total=None, connect=connect_timeout)
        return cls(str(parsed).rstrip("/"), parsed.raw_path.rstrip("/"), proxy, timeout)


class Answer:
    def __init__(self, response: aiohttp.ClientResponse, idle: float, first_byte_due: float) -> None:
        self.status = response.status
        self.headers = response.headers
        self.length = response.content_length
        self._response = response
        self._idle = idle
        self._first_byte_due: float | None = first_byte_due

    @property
    def is_all_here(self) -> bool:
        return self._response.content.is_eof()

    def mark_started(self) -> None:
        """Real output has come, so from here on only the idle timeout applies."""
        self._first_byte_due = None

    async def read(self, patience: float | None = None) -> bytes | None:
        """The next bytes, empty at the end. None if `patience` ran out before any timeout did."""
        content = self._response.content
        due = self._first_byte_due
        wait = self._idle if due is None else due - time.monotonic()
        impatient = patience is not None and patience < wait
        try:
            if (chunk := content.read_nowait()) or content.at_eof():
                return chunk
            async with asyncio.timeout(patience if impatient else wait):
                return await content.readany()
        except TimeoutError:
            if impatient:
                return None
            cause = "fell silent (timeouts.idle)" if due is None else "sent no output (timeouts.first_byte)"
            raise UpstreamError(cause, timed_out=True) from None
        except _BROKEN:
            raise UpstreamError("closed the connection before its answer was complete") from None

    async def read_all(self, limit: int) -> bytes:
        body = bytearray()
        while chunk := await self.read():
            self.mark_started()
            body += chunk
            if len(body) > limit:
                raise TooLarge(f"it is over {limit} bytes (bounds.body)")
        return bytes(body)

    def close(self) -> None:
        """Drops the connection, unless the answer was read to its end."""
        self._response.close()


async def _never_again(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """After these two errors aiohttp would silently send a GET, PUT or DELETE a second time."""
    try:
        return await handler(request)
    except _NEVER_SENT:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise aiohttp.ClientConnectionError from None


class Client:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
            max_field_size=MAX_HEADER_BYTES,
        )

    async def send(
        self,
        destination: Destination,
        method: str,
        target: str,
        headers: CIMultiDict[str],
        body: bytes,
        timeouts: schema.Timeouts,
    ) -> Answer:
        due = time.monotonic() + timeouts.first_byte
        try:
            async with asyncio.timeout(timeouts.first_byte):
                response = await self._session.request(
                    method,
                    URL(destination.base + target, encoded=True),
                    headers=headers,
                    data=body or None,
                    allow_redirects=False,
                    proxy=destination.proxy,
                    timeout=destination.connect,
                    middlewares=None if method == "POST" else (_never_again,),
                )
        except aiohttp.ConnectionTimeoutError:
            raise UpstreamError(
                "accepted no connection (timeouts.connect)", timed_out=True, sent=False
            ) from None
        except aiohttp.ClientSSLError:
            raise UpstreamError("failed the TLS handshake or the certificate check", sent=False) from None
        except _NEVER_SENT:
            raise UpstreamError("could not be reached", sent=False) from None
        except TimeoutError:
            raise UpstreamError("did not answer in time (timeouts.first_byte)", timed_out=True) from None
        except _BROKEN:
            raise UpstreamError("closed the connection, or did not answer in HTTP") from None
        return Answer(response, timeouts.idle, due)

    async def fetch(self, url: str) -> bytes:
        """A small document of the sidecar's own, such as a JWKS."""
        whole = URL(url)
        origin = Destination.of(str(whole.origin()), _FETCH_TIMEOUT)
        headers = CIMultiDict({"Accept": "application/json", "User-Agent": "sidegate"})
        try:
            async with asyncio.timeout(_FETCH_TIMEOUT):
                answer = await self.send(origin, "GET", whole.raw_path_qs, headers, b"", schema.Timeouts())
                try:
                    if answer.status != 200:
                        raise OSError(f"the server answered {answer.status}")
                    return await answer.read_all(_MAX_FETCHED)
                finally:
                    answer.close()
        except UpstreamError as error:
            raise OSError(f"the server {error}") from None
        except TimeoutError:
            raise OSError("the server did not answer in time") from None

    async def close(self) -> None:
        await self._session.close()
