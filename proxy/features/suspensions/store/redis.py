"""The suspensions in Redis."""

import os
from collections.abc import AsyncIterator, Collection

import orjson

from proxy.features.suspensions.store.base import Contents, Replica
from proxy.features.suspensions.store.sqlite import SqliteSuspensions
from proxy.features.suspensions.suspension import Suspension
from proxy.storage.losses import Loss
from proxy.storage.redis.backend import RedisStorage
from proxy.storage.redis.connection import RedisConnection
from proxy.storage.redis.scripts import Command, Script, lua_of
from proxy.storage.sqlite.files import is_writable

_SCRIPT = Script(lua_of(__file__))
_KEYS = ("suspensions", "suspensions-ended", "suspensions-stamp")


class RedisSuspensions(SqliteSuspensions):
    def __init__(self, storage: RedisStorage) -> None:
        super().__init__(storage)
        if is_writable(storage.config.state.dir):  # A sidecar with Redis may run on a read-only disk.
            self.backup = self.shared
        self.shared = _RedisReplica(storage.connection)


class _RedisReplica(Replica):
    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._last_read = Contents()
        connection.on_loss.append(self._restore)

    async def stamp(self) -> object:
        return await self._connection.run(_SCRIPT, "stamp", keys=_KEYS)

    async def read(self) -> Contents:
        active, ended = await self._connection.run(_SCRIPT, "read", keys=_KEYS)
        self._last_read = Contents(
            {each.id: each for each in map(Suspension.unpack, active)},
            {name.decode(): float(at) for name, at in zip(ended[::2], ended[1::2], strict=True)},
        )
        return self._last_read

    async def write(self, added: Contents, forgotten: Collection[str] = ()) -> list[str]:
        ended = await self._connection.run(_SCRIPT, *_writing(added, forgotten), keys=_KEYS)
        return [each.decode() for each in ended]

    async def _restore(self, loss: Loss) -> AsyncIterator[Command]:
        """Puts back what Redis had, before a sidecar that is starting can take its absence for the truth."""
        if any(self._last_read):
            yield Command(_SCRIPT, _writing(self._last_read, ()), keys=_KEYS)


def _writing(added: Contents, forgotten: Collection[str]) -> tuple[str | bytes, ...]:
    active = {name: each.packed() for name, each in added.active.items()}
    ended = {name: repr(at) for name, at in added.ended.items()}
    return "write", orjson.dumps([active, ended, list(forgotten)]), os.urandom(8).hex()
