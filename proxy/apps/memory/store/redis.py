"""The memories in Redis."""

from typing import Any

import orjson

from proxy.apps.memory.store import base
from proxy.apps.memory.store.base import Memories, Remembered, Space
from proxy.storage.redis import erasures
from proxy.storage.redis.backend import RedisStorage
from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.memory_shares import KEY_OVERHEAD
from proxy.storage.redis.scripts import Script, lua_of

SCRIPT = Script(lua_of(__file__))


class RedisMemories(Memories):
    def __init__(self, storage: RedisStorage) -> None:
        self._connection = storage.connection
        self._shares = storage.shares

    async def put(self, space: Space, key: str, value: str, lifetime: float | None) -> bool:
        self._shares.require_room(space.agent)
        self._shares.note(space.agent, KEY_OVERHEAD + len(value.encode(errors="replace")), lifetime)
        lasts = "" if lifetime is None else milliseconds(lifetime) or 1
        return bool(await self._at("put", space, field_name(space, key), value, lasts, base.MAX_ENTRIES))

    async def get(self, space: Space, key: str) -> Remembered | None:
        found = await self._at("get", space, field_name(space, key))
        return Remembered(space, key, found[0].decode(), float(found[1]) / 1000) if found else None

    async def keys(self, space: Space) -> dict[str, float]:
        found = ((orjson.loads(name), float(at) / 1000) for name, at in await self._at("names", space))
        return {key: at for (session, key), at in found if session == space.session}

    async def delete(self, space: Space, key: str) -> bool:
        await erasures.note(self._connection, erasure_of_key(space, key), erasures.of_owner(space.owner))
        return bool(await self._at("delete", space, field_name(space, key)))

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
        await erasures.note(self._connection, erasure_of_memories(owner, agent))
        spaces = [each for each in await self._spaces_of(owner) if agent in (None, each.agent)]
        return sum([await self._at("erase", space) for space in spaces])

    async def _spaces_of(self, owner: str) -> list[Space]:
        """Returns one space, without a session, for each agent and kind that holds something."""
        partitions = await self._connection.run(SCRIPT, "partitions", keys=[f"memory:{owner}"])
        return [Space(owner, *orjson.loads(each)) for each in partitions]

    async def _at(self, operation: str, space: Space, *more: str | bytes | int) -> Any:
        """Runs an operation on the space's partition."""
        partition, keys = partition_of(space)
        return await self._connection.run(SCRIPT, operation, partition, *more, keys=keys)


def field_name(space: Space, key: str) -> bytes:
    """Returns the name of a value within its partition."""
    return orjson.dumps([space.session, key])


def partition_of(space: Space) -> tuple[str, list[str]]:
    """Returns the name and the keys of a space's partition, which holds one agent's values of one kind."""
    index, partition = f"memory:{space.owner}", orjson.dumps([space.agent, space.kind]).decode()
    return partition, [index, *(f"{index}:{part}:{partition}" for part in ("values", "changed", "expiry"))]


def erasure_of_memories(owner: str, agent: str | None) -> str:
    """Returns the digest for erasing all that one agent, or every agent, remembers of an owner."""
    return erasures.digest_of("memories", owner, agent)


def erasure_of_key(space: Space, key: str) -> str:
    """Returns the digest for erasing one value."""
    return erasures.digest_of("key", *space, key)
