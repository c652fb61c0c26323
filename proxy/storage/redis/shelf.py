"""The shelf in Redis. Times go as lifetimes, so a sidecar's own clock may be wrong."""

import time
from typing import Any

from proxy.features.approvals.store.base import LEASE
from proxy.storage import ttl_store
from proxy.storage.redis.connection import Command, RedisConnection, Script, milliseconds
from proxy.storage.redis.memory_shares import KEY_OVERHEAD, MemoryShares
from proxy.storage.ttl_store import Item, Kind, TtlStore

_SCRIPT = Script("shelf")
_MOVING = Script("shelf", "moving")


class RedisShelf(TtlStore):
    def __init__(self, link: RedisConnection, shares: MemoryShares) -> None:
        self._link = link
        self._shares = shares
        self._writing: set[int] = set()

    async def put(self, kind: Kind, name: str, scope: str, thing: Item) -> None:
        lifetime = milliseconds(thing.expires_at - time.time())
        if kind in ("page", "cache"):  # The other kinds keep a write from running twice, or correct a bill.
            self._shares.require_room(thing.agent)
        self._shares.note(thing.agent, KEY_OVERHEAD + len(thing.value), lifetime / 1000)
        arguments = f"{kind}:{name}", scope, thing.value, lifetime, ttl_store.MAX_BYTES, thing.agent
        await self._link.run(_SCRIPT, "put", *arguments, keys=_keys(kind, name, thing.agent))

    async def get(self, kind: Kind, name: str, scope: str) -> Item | None:
        found = await self._link.run(_SCRIPT, "get", scope, keys=_keys(kind, name))
        return _thing(found) if found else None

    async def take(self, kind: Kind, name: str, scope: str) -> Item | None:
        async def put_back(found: Any) -> None:
            await self.put(kind, name, scope, _thing(found))

        found = await self._link.run(
            _SCRIPT, "take", f"{kind}:{name}", scope, keys=_keys(kind, name), undo=put_back
        )
        return _thing(found) if found else None

    async def begin_write(self, name: int, seconds: float) -> float | None:
        if name in self._writing:
            return None
        until: int | None = await self._link.run(
            _SCRIPT,
            "begin_write",
            milliseconds(seconds) or 1,
            keys=_marks(name),
            undo=lambda marked: self._link.run(_SCRIPT, "end_write", marked, 0, keys=_marks(name)),
        )
        if until is None:
            return None
        self._writing.add(name)
        return until / 1000

    async def end_write(self, name: int, until: float, seconds: float | None) -> None:
        self._writing.discard(name)
        if seconds is not None:
            await self._link.run(
                _SCRIPT, "end_write", milliseconds(until), milliseconds(seconds), keys=_marks(name)
            )

    async def keep_mark(self, name: int, seconds: float) -> None:
        await self._link.run(_SCRIPT, "keep_mark", milliseconds(seconds) or 1, keys=_marks(name))

    async def maintain(self) -> None:
        """A write that outlasts the window is still one that another sidecar must not repeat."""
        if self._writing:
            await self._link.run(_SCRIPT, "still_writing", milliseconds(LEASE), keys=_marks(*self._writing))


def _keys(kind: Kind, name: str, agent: str = "") -> list[str]:
    suffix = agent and f":{agent}"
    return [f"thing:{kind}:{name}", f"things{suffix}", f"sizes{suffix}"]


def _marks(*names: int) -> list[str]:
    return [f"write:{name}" for name in names]


def _thing(found: Any) -> Item:
    return Item(found[0], time.time() + found[1] / 1000, found[2].decode())


def adopting(kind: Kind, name: str, scope: str, thing: Item) -> Command:
    """Returns the command that adds a thing from `shelf.db`, unless there is one of that name."""
    lifetime = milliseconds(thing.expires_at - time.time())
    arguments = f"{kind}:{name}", scope, thing.value, lifetime, ttl_store.MAX_BYTES, thing.agent
    return Command(_MOVING, ("adopt_thing", *arguments), keys=_keys(kind, name, thing.agent))


def adopting_mark(name: int, seconds: float) -> Command:
    """Returns the command that adds the mark of a recent write from `shelf.db`."""
    return Command(_SCRIPT, ("begin_write", milliseconds(seconds)), keys=_marks(name))
