"""The audit log's stream and heads. It has connections of its own, so no call waits behind it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from proxy.config.schema import State
from proxy.storage.redis.clients import Client
from proxy.storage.redis.connection import explained, milliseconds, prefix_of
from proxy.storage.redis.epochs import UNCHECKED
from proxy.storage.redis.scripts import Argument, Script, lua_of

COLLECTOR_LEASE = 30.0
_SHORTEST_TIMEOUT = 5.0
"""A command may carry megabytes, and nobody waits for it."""
_MAX_ENTRIES = 500
_MAX_BYTES = 4 * 1024**2
_SCRIPT = Script(lua_of(__file__))
_KEYS = [f"audit:{each}" for each in ("stream", "size", "collector", "heads", "head-expiries")]


class OtherCollector(Exception):
    """Its message is that collector's place."""


class Entry(NamedTuple):
    id: bytes
    chain: bytes
    lines: bytes
    source: bytes


class RedisAudit:
    """Every method but `close` raises ConnectionError, and is harmless to repeat."""

    def __init__(self, settings: State) -> None:
        self._settings = settings
        self._client: Client | None = None

    async def ship(
        self, max_size: int, chain: str, source: str, *, kept: str, after: str, cursor: str, lines: bytes
    ) -> tuple[str, str, bool]:
        """How far the source is sent, how far it is collected, and whether the stream had room."""
        sent, collected, has_room = await self._run(
            "ship", max_size, chain, source, kept, after, cursor, lines, sources=[source]
        )
        return sent.decode(errors="replace"), collected.decode(errors="replace"), bool(has_room)

    async def take(self, collector: str) -> list[Entry]:
        """`collector` is an id, a space and a place. Entries stay until they are acknowledged."""
        reply = await self._run("take", collector, milliseconds(COLLECTOR_LEASE), _MAX_ENTRIES, _MAX_BYTES)
        if isinstance(reply, bytes):
            raise OtherCollector(reply.decode(errors="replace").partition(" ")[2])
        return [Entry(*each) for each in reply]

    async def acknowledge(self, entries: list[Entry]) -> None:
        sources = [each.source.decode(errors="replace") for each in entries]
        await self._run("acknowledge", *(each.id for each in entries), sources=sources)

    async def release(self, collector: str) -> None:
        await self._run("release", collector)

    async def publish(self, heads: dict[str, str], lifetime: float) -> None:
        """Each replaces the head of the same name."""
        await self._run("publish", milliseconds(lifetime), *(each for pair in heads.items() for each in pair))

    async def heads(self, max_age: float) -> list[str]:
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
