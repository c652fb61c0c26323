"""The TTL store in Redis. Times are sent as lifetimes, so a sidecar's own clock may be wrong."""

import time
from collections.abc import Mapping
from typing import Any

from proxy.storage import ttl_store
from proxy.storage.redis.backend import RedisStorage
from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.memory_shares import KEY_OVERHEAD
from proxy.storage.redis.scripts import Argument, Script, lua_of
from proxy.storage.ttl_store import Count, Item, TtlStore

SCRIPT = Script(lua_of(__file__))
_WRITE_LEASE = 5.0
"""The seconds for which a running write stays marked after its sidecar was last heard from."""
_REFUSED_OVER_SHARE = ("page", "cache")
"""The kinds that an agent over its share may not store. Others guard calls, or correct a bill."""


class RedisTtlStore(TtlStore):
    def __init__(self, storage: RedisStorage) -> None:
        super().__init__(storage.cipher)
        self._connection = storage.connection
        self._shares = storage.shares
        self._writing: set[int] = set()

    def context_of_plain(self, row: Mapping[str, Any], column: str) -> str | None:
        _, kind, name = row["key"].split(":", 2)
        return ttl_store.context_of(kind, name) if kind in ttl_store.KINDS_OF_CALLS else None

    async def _put_stored(self, kind: str, name: str, scope: str, item: Item) -> None:
        if kind in _REFUSED_OVER_SHARE:
            self._shares.require_room(item.agent)
        self._shares.note(item.agent, KEY_OVERHEAD + len(item.value), item.expires_at - time.time())
        arguments = put_arguments(kind, name, scope, item)
        await self._connection.run(SCRIPT, "put", *arguments, keys=item_keys(kind, name, item.agent))

    async def increment(
        self, kind: str, name: str, seconds: float, agent: str = "", amount: int = 1
    ) -> Count:
        arguments = f"{kind}:{name}", amount, milliseconds(seconds) or 1, ttl_store.MAX_BYTES, agent
        value, lifetime = await self._connection.run(
            SCRIPT, "increment", *arguments, keys=item_keys(kind, name, agent)
        )
        if value == amount:  # The counter is new.
            self._shares.note(agent, KEY_OVERHEAD, seconds)
        return Count(value, time.time() + lifetime / 1000)

    async def _get_stored(self, kind: str, name: str, scope: str) -> Item | None:
        found = await self._connection.run(SCRIPT, "get", scope, keys=item_keys(kind, name))
        return _item(found) if found else None

    async def _take_stored(self, kind: str, name: str, scope: str) -> Item | None:
        async def put_back(found: Any) -> None:
            await self._put_stored(kind, name, scope, _item(found))

        found = await self._connection.run(
            SCRIPT, "take", f"{kind}:{name}", scope, keys=item_keys(kind, name), undo=put_back
        )
        return _item(found) if found else None

    async def begin_write(self, name: int, seconds: float) -> float | None:
        if name in self._writing:
            return None
        until: int | None = await self._connection.run(
            SCRIPT,
            "begin_write",
            milliseconds(seconds) or 1,
            keys=mark_keys(name),
            undo=lambda marked: self._connection.run(SCRIPT, "end_write", marked, 0, keys=mark_keys(name)),
        )
        if until is None:
            return None
        self._writing.add(name)
        return until / 1000

    async def end_write(self, name: int, until: float, seconds: float | None) -> None:
        self._writing.discard(name)
        if seconds is not None:
            await self._connection.run(
                SCRIPT, "end_write", milliseconds(until), milliseconds(seconds), keys=mark_keys(name)
            )

    async def keep_mark(self, name: int, seconds: float) -> None:
        await self._connection.run(SCRIPT, "keep_mark", milliseconds(seconds) or 1, keys=mark_keys(name))

    async def maintain(self) -> None:
        """Renews the marks of running writes, so that no other sidecar repeats one that is slow."""
        if self._writing:
            await self._connection.run(
                SCRIPT, "still_writing", milliseconds(_WRITE_LEASE), keys=mark_keys(*self._writing)
            )


def item_keys(kind: str, name: str, agent: str = "") -> list[str]:
    suffix = agent and f":{agent}"
    return [f"thing:{kind}:{name}", f"things{suffix}", f"sizes{suffix}"]


def mark_keys(*names: int) -> list[str]:
    return [f"write:{name}" for name in names]


def _item(found: Any) -> Item:
    return Item(found[0], time.time() + found[1] / 1000, found[2].decode())


def put_arguments(kind: str, name: str, scope: str, item: Item) -> tuple[Argument, ...]:
    """Returns the arguments of the Lua operation `put`."""
    lifetime = milliseconds(item.expires_at - time.time())
    return f"{kind}:{name}", scope, item.value, lifetime, ttl_store.MAX_BYTES, item.agent
