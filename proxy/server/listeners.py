"""The listening sockets. They follow the configuration, and open connections outlive them."""

import asyncio
import errno
import socket
from collections.abc import Callable, Container
from dataclasses import dataclass

from aiohttp import web

from proxy.config.values import Address
from proxy.http import downstream
from proxy.server.ports import BACKLOG, ListenError

_SHUTDOWN_TIMEOUT = 2.0


@dataclass(frozen=True)
class ListenerSpec:
    """A listener that the configuration asks for."""

    address: Address
    handler: downstream.Handler
    may_move: bool = False
    """Whether to take any free port if this one is in use."""
    sockets: Callable[[], list[socket.socket]] | None = None
    """A function that returns the sockets to accept on, if another process binds the address."""


class _Listener:
    bound: Address
    servers: list[asyncio.Server]

    def __init__(self, wanted: ListenerSpec) -> None:
        self.wanted = wanted
        self.http = downstream.server(lambda request: self.wanted.handler(request))

    def stop_accepting(self) -> None:
        for server in self.servers:
            server.close()


class Listeners:
    """The open listeners, each under the configuration key that holds its address."""

    def __init__(self) -> None:
        self._open: dict[str, _Listener] = {}
        self._retired: list[_Listener] = []

    def address_of(self, key: str) -> Address:
        return self._open[key].bound

    async def apply(self, wanted: dict[str, ListenerSpec]) -> None:
        """Opens and closes listeners to match `wanted`. If one cannot be opened, nothing changes."""
        before, after = list(self._open.values()), {}
        try:
            for key, each in wanted.items():
                after[key] = self._reusable(key, each.address) or await _listen(key, each)
        except ListenError:
            for listener in after.values():
                if listener not in before:
                    listener.stop_accepting()
            raise
        self._retired = [listener for listener in self._retired if listener.http.connections]
        for key in [key for key, listener in self._open.items() if listener not in after.values()]:
            self._retire(key)
        for key, listener in after.items():
            listener.wanted = wanted[key]
        self._open = after

    def _reusable(self, key: str, address: Address) -> _Listener | None:
        """Returns the open listener for this address, if there is one.

        A fixed port may pass from one key to another, as when an upstream is renamed.
        """
        for old_key, listener in self._open.items():
            if listener.wanted.address == address and (address.port or old_key == key):
                return listener
        return None

    def stop_accepting(self, *, but: Container[str] = ()) -> None:
        for key in [key for key in self._open if key not in but]:
            self._retire(key)

    async def close(self) -> None:
        self.stop_accepting()
        for listener in self._retired:
            listener.http.pre_shutdown()
        await asyncio.gather(*(listener.http.shutdown(_SHUTDOWN_TIMEOUT) for listener in self._retired))

    def _retire(self, key: str) -> None:
        listener = self._open.pop(key)
        listener.stop_accepting()
        self._retired.append(listener)


async def _listen(key: str, wanted: ListenerSpec) -> _Listener:
    listener = _Listener(wanted)
    host, port = wanted.address
    while True:
        try:
            if wanted.sockets:
                listener.servers = [await _accept_on(each, listener.http) for each in wanted.sockets()]
            else:
                create = asyncio.get_running_loop().create_server
                listener.servers = [await create(listener.http, host, port, backlog=BACKLOG)]
            first = listener.servers[0].sockets[0]
            listener.bound = Address(host, 0 if first.family == socket.AF_UNIX else first.getsockname()[1])
            return listener
        except OSError as error:
            if not (error.errno == errno.EADDRINUSE and wanted.may_move and port):
                raise ListenError(key, wanted.address, error) from None
            port = 0


async def _accept_on(bound: socket.socket, http: web.Server) -> asyncio.Server:
    loop = asyncio.get_running_loop()
    if bound.family == socket.AF_UNIX:
        return await loop.create_unix_server(http, sock=bound)
    return await loop.create_server(http, sock=bound, backlog=BACKLOG)
