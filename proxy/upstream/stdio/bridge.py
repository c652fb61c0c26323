"""A stdio MCP server, presented as a Streamable HTTP server that only this process can reach.

The proxy then has one way to talk to MCP servers, and so one set of guards.
"""

import asyncio
import socket
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler

from proxy.config import schema
from proxy.http import downstream
from proxy.upstream.client import Client, Destination, Exchange, UpstreamError
from proxy.upstream.stdio.endpoint import Endpoint
from proxy.upstream.stdio.pool import Pool
from proxy.upstream.stdio.process import Launch

_LAST_WRITES = 1.0


class _SocketPairs(aiohttp.BaseConnector):
    """A pair has no address, so nothing else on the machine can connect past the guards."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(limit=0)
        self.destination = Destination("http://localhost")
        self.client = Client(self)
        self.server = downstream.server(endpoint.serve)

    async def _create_connection(self, *_: Any, **__: Any) -> ResponseHandler:
        # Cancelled half way, uvloop closes a descriptor that the socket object later closes again.
        pairing = asyncio.create_task(self._pair())
        try:
            return await asyncio.shield(pairing)
        except asyncio.CancelledError:
            pairing.add_done_callback(_discard)
            raise

    async def _pair(self) -> ResponseHandler:
        near, far = socket.socketpair()
        await self._loop.connect_accepted_socket(self.server, far)
        _, protocol = await self._loop.create_unix_connection(self._factory, sock=near)
        return protocol


def _discard(pairing: asyncio.Task[ResponseHandler]) -> None:
    if not pairing.cancelled() and not pairing.exception():
        pairing.result().close()


class StdioBridge:
    """Requests go to the target "/", each with the header `X-Sidegate-Scope`. Nothing starts until used.

    `X-Sidegate-Own-Client` marks a request of the sidecar's own MCP client, and `X-Sidegate-Read-Only` a call
    that changes nothing. They tell the pool which processes can be replaced unnoticed.
    `X-Sidegate-Sharer` names the agent, if several share the server.
    """

    def __init__(self, name: str, settings: schema.Upstream, folder: Path, max_message: int) -> None:
        launch = Launch(name, settings.command, settings.environment, folder, max_message)
        self._pool = Pool(launch, settings.processes)
        self._endpoint = Endpoint(self._pool, max_message)
        self._pairs: _SocketPairs | None = None
        self._is_closed = False

    async def connect(self, timeouts: schema.Timeouts) -> Exchange:
        """When this fails, nothing was sent."""
        if self._is_closed:
            raise UpstreamError("has been stopped")
        if self._pairs is None:
            self._pairs = _SocketPairs(self._endpoint)
        return await self._pairs.client.connect(self._pairs.destination, timeouts)

    def release(self, scope: str) -> None:
        self._pool.release(scope)

    async def close(self) -> None:
        """Returns when every process has gone. Requests still in flight are broken off."""
        self._is_closed = True
        await self._pool.close()
        if self._pairs:
            self._pairs.server.pre_shutdown()
            await self._pairs.server.shutdown(_LAST_WRITES)
            await self._pairs.client.close()
