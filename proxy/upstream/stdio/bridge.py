"""Presents a stdio MCP server as a Streamable HTTP server that only this process can reach.

The proxy then has one way to talk to MCP servers, and so one set of guards.
"""

from pathlib import Path

from proxy.config import schema
from proxy.config.sections.routing import Timeouts
from proxy.http import downstream
from proxy.http.aiohttp_internals import SocketPairConnector
from proxy.upstream.client import Client, Destination, Exchange, UpstreamError
from proxy.upstream.stdio.endpoint import Endpoint
from proxy.upstream.stdio.pool import Pool
from proxy.upstream.stdio.process import Launch

_SHUTDOWN_TIMEOUT = 1.0


class _LocalServer:
    """An endpoint served in this process, with the only client that can reach it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.server = downstream.server(endpoint.serve)
        self.destination = Destination("http://localhost")
        self.client = Client(SocketPairConnector(self.server))


class StdioBridge:
    """The HTTP front of one stdio server. No process starts until a request needs it.

    Requests go to the target "/", each with the header `X-Sidegate-Scope`.
    `X-Sidegate-Own-Client` marks a request of the sidecar's own MCP client, and `X-Sidegate-Read-Only` a call
    that changes nothing. They tell the pool which processes can be replaced unnoticed.
    `X-Sidegate-Sharer` names the agent, if several share the server.
    """

    def __init__(self, name: str, settings: schema.Upstream, folder: Path, max_message: int) -> None:
        launch = Launch(name, settings.command, settings.environment, folder, max_message)
        self._pool = Pool(launch, settings.processes)
        self._endpoint = Endpoint(self._pool, max_message)
        self._local: _LocalServer | None = None
        self._is_closed = False

    async def connect(self, timeouts: Timeouts) -> Exchange:
        """Returns a new exchange with the server. If this raises, nothing was sent."""
        if self._is_closed:
            raise UpstreamError("has been stopped")
        if self._local is None:
            self._local = _LocalServer(self._endpoint)
        return await self._local.client.connect(self._local.destination, timeouts)

    def release(self, scope: str) -> None:
        """Notes that the scope's session is over, so that other scopes may have its processes."""
        self._pool.release(scope)

    async def close(self) -> None:
        """Stops every process and waits for it to exit. Requests still in flight are broken off."""
        self._is_closed = True
        await self._pool.close()
        if self._local:
            self._local.server.pre_shutdown()
            await self._local.server.shutdown(_SHUTDOWN_TIMEOUT)
            await self._local.client.close()
