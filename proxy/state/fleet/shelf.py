"""The shelf in Redis. Times go as lifetimes, so a sidecar's own clock may be wrong."""

import time
from typing import Any

import orjson

from proxy.state import shelf
from proxy.state.fleet.link import Link, Script, milliseconds
from proxy.state.ledger import LEASE
from proxy.state.shelf import Kind, Shelf, Thing

_SCRIPT = Script("shelf")


class RedisShelf(Shelf):
    def __init__(self, link: Link) -> None:
        self._link = link
        self._writing: set[int] = set()

    async def put(self, kind: Kind, name: str, scope: str, thing: Thing) -> None:
        lifetime = milliseconds(thing.expires_at - time.time())
        await self._link.run(_SCRIPT, "put", f"{kind}:{name}", scope, thing.value, lifetime, shelf.MAX_BYTES)

    async def get(self, kind: Kind, name: str, scope: str) -> Thing | None:
        found = await self._link.run(_SCRIPT, "get", f"{kind}:{name}", scope)
        return _thing(found) if found else None

    async def take(self, kind: Kind, name: str, scope: str) -> Thing | None:
        async def put_back(found: Any) -> None:
            await self.put(kind, name, scope, _thing(found))

        found = await self._link.run(_SCRIPT, "take", f"{kind}:{name}", scope, undo=put_back)
        return _thing(found) if found else None

    async def begin_write(self, name: int, seconds: float) -> float | None:
        if name in self._writing:
            return None
        until: int | None = await self._link.run(
            _SCRIPT,
            "begin_write",
            name,
            milliseconds(seconds) or 1,
            undo=lambda marked: self._link.run(_SCRIPT, "end_write", name, marked, 0),
        )
        if until is None:
            return None
        self._writing.add(name)
        return until / 1000

    async def end_write(self, name: int, until: float, seconds: float | None) -> None:
        self._writing.discard(name)
        if seconds is not None:
            await self._link.run(_SCRIPT, "end_write", name, milliseconds(until), milliseconds(seconds))

    async def keep_mark(self, name: int, seconds: float) -> None:
        await self._link.run(_SCRIPT, "keep_mark", name, milliseconds(seconds) or 1)

    async def maintain(self) -> None:
        """A write that outlasts the window is still one that another sidecar must not repeat."""
        if self._writing:
            names = orjson.dumps(list(map(str, self._writing)))
            await self._link.run(_SCRIPT, "still_writing", names, milliseconds(LEASE))


def _thing(found: Any) -> Thing:
    return Thing(found[0], time.time() + found[1] / 1000)
