"""Tells the fleet the ids of this sidecar's keys, so that an operator can see how far a rotation has come."""

import os
import time
from collections.abc import Sequence

from proxy.storage.redis.connection import RedisConnection, milliseconds
from proxy.storage.redis.scripts import Script, lua_of

KEY = "key-holders"
ANNOUNCED_FOR = 15.0
_SCRIPT = Script(lua_of(__file__))


class KeyHolders:
    """The announcements of the sidecars that have `state.key`. One without it sends nothing."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._id = os.urandom(8).hex()
        self._announced, self._due = "", 0.0

    async def announce(self, key_ids: Sequence[str]) -> None:
        """Announces the keys, first the one that encrypts, if they have changed or it is time to."""
        member = " ".join([self._id, *key_ids]) if key_ids else ""
        if member != self._announced or (member and time.monotonic() >= self._due):
            arguments = "announce", self._announced, member, milliseconds(ANNOUNCED_FOR)
            await self._connection.run(_SCRIPT, *arguments, keys=[KEY])
            self._announced, self._due = member, time.monotonic() + ANNOUNCED_FOR / 3

    async def of_others(self) -> list[list[str]]:
        """Returns the ids of the keys of each other sidecar."""
        members = (each.decode().split() for each in await self._connection.run(_SCRIPT, "all", keys=[KEY]))
        return [key_ids for sidecar, *key_ids in members if sidecar != self._id]
