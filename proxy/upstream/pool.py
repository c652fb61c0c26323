"""The pool of idle connections. Taking one from it costs less than taking one from aiohttp's pool."""

import asyncio
import time
from collections import deque
from collections.abc import Hashable

from proxy.http.aiohttp_internals import ClientProtocol, Connection

# Model servers drop an idle connection after five seconds. The sidecar must close it first.
KEEP_ALIVE = 4.0
_SWEEP_EVERY = 0.5


class ConnectionPool:
    """Keeps idle connections by their origin, each for `KEEP_ALIVE` seconds."""

    def __init__(self) -> None:
        self._by_origin: dict[Hashable, deque[tuple[Connection, float]]] = {}
        self._sweeper: asyncio.TimerHandle | None = None

    def put(self, origin: Hashable, connection: Connection) -> None:
        if (idle := self._by_origin.get(origin)) is None:
            idle = self._by_origin[origin] = deque()
        idle.append((connection, time.monotonic() + KEEP_ALIVE))
        if self._sweeper is None:
            self._sweep()

    def take(self, origin: Hashable) -> Connection | None:
        """Returns the newest usable connection or None, so that those which a burst left behind expire."""
        idle = self._by_origin.get(origin)
        while idle:
            connection, until = idle.pop()
            protocol: ClientProtocol | None = connection.protocol
            assert protocol is not None
            if protocol.is_connected() and not protocol.should_close and time.monotonic() < until:
                return connection
            connection.close()
        return None

    def close(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        for idle in self._by_origin.values():
            while idle:
                idle.pop()[0].close()

    def _sweep(self) -> None:
        now = time.monotonic()
        for idle in self._by_origin.values():
            while idle and idle[0][1] <= now:
                idle.popleft()[0].close()
        self._by_origin = {origin: idle for origin, idle in self._by_origin.items() if idle}
        loop = asyncio.get_running_loop()
        self._sweeper = loop.call_later(_SWEEP_EVERY, self._sweep) if self._by_origin else None
