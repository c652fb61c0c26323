"""The connection to the caller, on which a response can be streamed."""

from collections.abc import Awaitable

from aiohttp import web
from multidict import CIMultiDict

from proxy.http import downstream


class Downstream:
    """The caller's side of a request. A subrequest and a deferred call have no connection."""

    __slots__ = ("_request", "is_attended", "stream")

    def __init__(self, request: web.BaseRequest | None, *, is_attended: bool = True) -> None:
        self._request = request
        self.is_attended = is_attended
        """Whether anybody still waits for the response."""
        self.stream: web.StreamResponse | None = None
        """The response, once its headers have been sent."""

    @property
    def is_connection(self) -> bool:
        return self._request is not None

    @property
    def http(self) -> web.BaseRequest:
        """The server's own request object. Only a connection has one."""
        assert self._request is not None
        return self._request

    async def start_stream(self, status: int, headers: CIMultiDict[str]) -> web.StreamResponse:
        """Sends the response's headers, unless they have been sent already, and returns the response."""
        if self.stream is None:
            self.stream = web.StreamResponse(status=status, headers=headers)
            await self.stream.prepare(self.http)
        return self.stream

    def write(self, data: bytes, timeout: float) -> Awaitable[None]:
        """Writes to the stream. It raises `ConnectionError` if the caller has left or stopped reading."""
        assert self._request is not None
        assert self.stream is not None
        return downstream.write(self._request, self.stream, data, timeout)
