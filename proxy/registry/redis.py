"""The registry in Redis."""

import json
import os
from collections.abc import AsyncIterator

from proxy.config.overlay import Change
from proxy.registry.base import Registry
from proxy.registry.sqlite import SqliteRegistry
from proxy.storage.losses import Loss
from proxy.storage.redis.backend import RedisStorage
from proxy.storage.redis.backup import FOR_GOOD
from proxy.storage.redis.scripts import Command, Script, lua_of

_SCRIPT = Script(lua_of(__file__))
_KEYS = ("tools", "tools-stamp")


class RedisRegistry(Registry):
    def __init__(self, storage: RedisStorage) -> None:
        self._connection = storage.connection
        self._file = SqliteRegistry(storage)
        """The changes that were made before the sidecar had Redis."""
        self._known: list[Change] | None = None
        self._connection.on_loss.append(self._restore)

    async def changes(self) -> list[Change]:
        """Returns every change, after adding to Redis those that only this sidecar knows.

        A retired tool must not come back when a sidecar moves to Redis, or when Redis loses its data.
        """
        known = await self._file.changes() if self._known is None else self._known
        found = await self._connection.run(_SCRIPT, "changes", keys=_KEYS)
        names = [each.decode() for each in found[::2]]
        changes = {
            name: Change(name, *json.loads(each)) for name, each in zip(names, found[1::2], strict=True)
        }
        for change in [each for each in known if each.name not in changes]:
            await self._put(change, "HSETNX")
            changes[change.name] = change
        for change in changes.values():
            if change not in (self._known or ()):
                self._connection.backup.keep(
                    "tool", change.name, {"change": json.dumps(change[1:])}, FOR_GOOD
                )
        self._known = [changes[name] for name in sorted(changes)]
        return self._known

    async def stamp(self) -> object:
        return await self._connection.run(_SCRIPT, "stamp", keys=_KEYS)

    async def put(self, change: Change) -> None:
        await self._put(change, "HSET")

    async def close(self) -> None:
        await self._file.close()

    async def _restore(self, loss: Loss) -> AsyncIterator[Command]:
        async for page in self._connection.backup.pages("tool"):
            for name, fields, *_ in page:
                yield Command(
                    _SCRIPT, ("put", name, fields["change"], os.urandom(8).hex(), "HSETNX"), keys=_KEYS
                )

    async def _put(self, change: Change, command: str) -> None:
        await self._connection.run(
            _SCRIPT, "put", change.name, json.dumps(change[1:]), os.urandom(8).hex(), command, keys=_KEYS
        )
