"""The audit log's stream and published heads in Redis. They have their own connections, so no call waits."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from proxy.config.sections.state import State
from proxy.storage.redis.clients import Client
from proxy.storage.redis.connection import explained, milliseconds, prefix_of
from proxy.storage.redis.epochs import UNCHECKED
from proxy.storage.redis.scripts import Argument, Script, lua_of

COLLECTOR_LEASE = 30.0
"""The seconds for which a collector keeps the stream to itself after it last asked for entries."""
_SHORTEST_TIMEOUT = 5.0
"""The least seconds that a command is given, since it may carry megabytes and no call waits for it."""
_MAX_ENTRIES = 500
_MAX_BYTES = 4 * 1024**2
_SCRIPT = Script(lua_of(__file__))
_KEYS = [f"audit:{each}" for each in ("stream", "size", "collector", "heads", "head-expiries")]


class OtherCollector(Exception):
    """Another collector has the stream. The message says where that collector runs."""


class Entry(NamedTuple):
    """One entry of the stream, which holds consecutive lines of one chain."""

    id: bytes
    chain: bytes
    lines: bytes
    source: bytes


class RedisAudit:
    """The stream's client. Every method but `close` raises ConnectionError, and is harmless to repeat."""

    def __init__(self, settings: State) -> None:
        self._settings = settings
        self._client: Client | None = None

    async def ship(
        self, max_size: int, chain: str, source: str, *, kept: str, after: str, cursor: str, lines: bytes
    ) -> tuple[str, str, bool]:
        """Adds lines to the stream if they follow what the source has sent.

        Returns how far the source is sent, how far it is collected, and whether the stream had room.
        """
        sent, collected, has_room = await self._run(
            "ship", max_size, chain, source, kept, after, cursor, lines, sources=[source]
        )
        return sent.decode(errors="replace"), collected.decode(errors="replace"), bool(has_room)

    async def take(self, collector: str) -> list[Entry]:
        """Returns the oldest entries, which stay in the stream until they are acknowledged.

        `collector` is an id, a space and where the collector runs.
        """
        reply = await self._run("take", collector, milliseconds(COLLECTOR_LEASE), _MAX_ENTRIES, _MAX_BYTES)
        if isinstance(reply, bytes):
            raise OtherCollector(reply.decode(errors="replace").partition(" ")[2])
        return [Entry(*each) for each in reply]

    async def acknowledge(self, entries: list[Entry]) -> None:
        """Removes entries that the collector has stored from the stream."""
        sources = [each.source.decode(errors="replace") for each in entries]
        await self._run("acknowledge", *(each.id for each in entries), sources=sources)

    async def release(self, collector: str) -> None:
        """Gives up the collector's lease, so that another can take over at once."""
        await self._run("release", collector)

    async def publish(self, heads: dict[str, str], lifetime: float) -> None:
        """Stores the heads of chains, each in place of the head of the same name."""
        await self._run("publish", milliseconds(lifetime), *(each for pair in heads.items() for each in pair))

    async def heads(self, max_age: float) -> list[str]:
        """Returns the heads that were published in the last `max_age` seconds."""
        cursor, found = b"0", set[str]()
        while True:
            cursor, page = await self._run("heads", cursor, milliseconds(max_age))
            found.update(each.decode(errors="replace") for each in page)
            if cursor == b"0":
                return sorted(found)

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            with suppress(Exception):
                async with asyncio.timeout(0.5):
                    await client.close()

    async def _run(self, *arguments: Argument, sources: Sequence[str] = ()) -> Any:
        keys = [*_KEYS, *(f"audit:source:{each}" for each in sources)]
        try:
            self._client = self._client or Client(self._settings)
            async with asyncio.timeout(max(self._settings.timeout, _SHORTEST_TIMEOUT)):
                return await _SCRIPT.run(self._client, prefix_of(self._settings), UNCHECKED, keys, arguments)
        except Exception as error:  # The driver's errors have no common base.
            await self.close()  # A new client asks again where the master is.
            raise ConnectionError(f"Redis cannot be used: {explained(error)}") from None
