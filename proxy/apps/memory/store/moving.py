"""Moves the memories in `memory.db` to Redis."""

from pathlib import Path
from typing import Any

import orjson

from proxy.apps.memory.store.base import Memories, Space
from proxy.apps.memory.store.redis import (
    SCRIPT,
    erasure_of_key,
    erasure_of_memories,
    field_name,
    partition_of,
)
from proxy.storage.redis import erasures
from proxy.storage.redis.backend import RedisStorage
from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.moving.mover import (
    FileMover,
    Row,
    Transfer,
    lifetime_until,
)
from proxy.storage.redis.scripts import Command, Script, lua_of

_SCRIPT = Script(erasures.LUA, *SCRIPT.files, lua_of(__file__))


class MemoryMover(FileMover):
    """Adds each value that Redis lacks, unless it has been erased there since it was written."""

    erase_statement = "DELETE FROM memories WHERE was_erased(key, owner, agent, kind, session)"

    def __init__(self, storage: RedisStorage, path: Path) -> None:
        super().__init__(storage, path)
        self._copied: dict[tuple[Space, str], float] = {}
        """The time of each value that was copied while calls in flight could still change it."""

    def erasure_digests(self, *columns: Any) -> list[str]:
        key, *space = columns
        return _erasure_digests(Space(*space), key)

    async def copy(self, transfer: Transfer) -> None:
        earlier, copied = dict(self._copied), {}
        async for rows in transfer.pages("SELECT * FROM memories WHERE coalesce(expires_at > ?1, TRUE)"):
            commands = []
            for row in rows:
                name = Space(row["owner"], row["agent"], row["kind"], row["session"]), row["key"]
                commands.append(_adopt_command(*name, row, earlier.pop(name, 0)))
                if not transfer.is_last:
                    copied[name] = row["updated_at"]
            await transfer.send_all(commands)
        memories = self.storage.get(Memories)
        for name, updated_at in earlier.items():  # A call in flight has deleted these since the first copy.
            if (found := await memories.get(*name)) and abs(found.updated_at - updated_at) < 0.001:
                await memories.delete(*name)
        self._copied = copied


def _adopt_command(space: Space, key: str, row: Row, replaced_at: float) -> Command:
    partition, keys = partition_of(space)
    lifetime = "" if row["expires_at"] is None else milliseconds(lifetime_until(row["expires_at"]))
    times = lifetime, row["updated_at"] * 1000, replaced_at * 1000
    digests = orjson.dumps(_erasure_digests(space, key))
    arguments = "adopt_memory", partition, field_name(space, key), row["value"], *times, digests
    return Command(_SCRIPT, arguments, keys=[*keys, erasures.KEY])


def _erasure_digests(space: Space, key: str) -> list[str]:
    """Returns the digests of the erasures that would have removed this value."""
    return [
        erasure_of_key(space, key),
        *(erasure_of_memories(space.owner, each) for each in (None, space.agent)),
    ]
