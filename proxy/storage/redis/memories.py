"""The memories in Redis."""

from typing import Any

import orjson

from proxy.apps.memory.store import base
from proxy.apps.memory.store.base import Memories, Remembered, Space
from proxy.storage.redis import erasures
from proxy.storage.redis.connection import Command, RedisConnection, Script, milliseconds
from proxy.storage.redis.memory_shares import KEY_OVERHEAD, MemoryShares

_SCRIPT = Script("memories")
_MOVING = Script("erasures", "memories", "moving")


class RedisMemories(Memories):
    def __init__(self, link: RedisConnection, shares: MemoryShares) -> None:
        self._link = link
        self._shares = shares

    async def put(self, space: Space, key: str, value: str, lifetime: float | None) -> bool:
        self._shares.require_room(space.agent)
        self._shares.note(space.agent, KEY_OVERHEAD + len(value.encode(errors="replace")), lifetime)
        lasts = "" if lifetime is None else milliseconds(lifetime) or 1
        return bool(await self._at("put", space, _name(space, key), value, lasts, base.MAX_ENTRIES))

    async def get(self, space: Space, key: str) -> Remembered | None:
        found = await self._at("get", space, _name(space, key))
        return Remembered(space, key, found[0].decode(), float(found[1]) / 1000) if found else None

    async def keys(self, space: Space) -> dict[str, float]:
        found = ((orjson.loads(name), float(at) / 1000) for name, at in await self._at("names", space))
        return {key: at for (session, key), at in found if session == space.session}

    async def delete(self, space: Space, key: str) -> bool:
        await erasures.note(self._link, erasures.of_key(space, key), erasures.of_runs(space.owner))
        return bool(await self._at("delete", space, _name(space, key)))

    async def all_of(self, owner: str) -> list[Remembered]:
        found = []
        for space in await self._spaces_of(owner):
            for name, at, value in await self._at("all_on", space):
                session, key = orjson.loads(name)
                found.append(
                    Remembered(space._replace(session=session), key, value.decode(), float(at) / 1000)
                )
        return found

    async def erase(self, owner: str, agent: str | None) -> int:
        await erasures.note(self._link, erasures.of_memories(owner, agent))
        spaces = [each for each in await self._spaces_of(owner) if agent in (None, each.agent)]
        return sum([await self._at("erase", space) for space in spaces])

    async def _spaces_of(self, owner: str) -> list[Space]:
        """Returns one space, without a session, for each agent and kind that holds something."""
        shelves = await self._link.run(_SCRIPT, "shelves", keys=[f"memory:{owner}"])
        return [Space(owner, *orjson.loads(each)) for each in shelves]

    async def _at(self, operation: str, space: Space, *more: str | bytes | int) -> Any:
        shelf, keys = _place(space)
        return await self._link.run(_SCRIPT, operation, shelf, *more, keys=keys)


def _name(space: Space, key: str) -> bytes:
    return orjson.dumps([space.session, key])


def _place(space: Space) -> tuple[str, list[str]]:
    """Returns the name of the space's shelf, and its keys."""
    index, shelf = f"memory:{space.owner}", orjson.dumps([space.agent, space.kind]).decode()
    return shelf, [index, *(f"{index}:{part}:{shelf}" for part in ("values", "changed", "expiry"))]


def adopting(found: Remembered, lifetime: float | None, replaced_at: float) -> Command:
    """Returns the command that adds a value from `memory.db`, unless it has been erased since."""
    space, key, value, updated_at = found
    shelf, keys = _place(space)
    digests = erasures.of_value(space, key)
    times = "" if lifetime is None else milliseconds(lifetime), updated_at * 1000, replaced_at * 1000
    arguments = "adopt_memory", shelf, _name(space, key), value, *times, orjson.dumps(digests)
    return Command(_MOVING, arguments, keys=[*keys, erasures.KEY])
