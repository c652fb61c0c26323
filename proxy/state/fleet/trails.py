"""The trails in Redis. What cannot be added while it is down is added when it is back."""

import asyncio
import json
import os
from collections.abc import Mapping

from proxy.state import trails as limits
from proxy.state.fleet.link import Link, Script, milliseconds
from proxy.state.trails import Trail, Trails

_SCRIPT = Script("trails")
_READ_AT_ONCE = 1000


class RedisTrails(Trails):
    def __init__(self, link: Link) -> None:
        self._link = link

    async def read(self, keys: list[str]) -> list[Trail]:
        rows = []
        for start in range(0, len(keys), _READ_AT_ONCE):
            names = [f"trail:{key}" for key in keys[start : start + _READ_AT_ONCE]]
            rows += await self._link.run(_SCRIPT, "read", keys=names)
        return [{row[i].decode(): row[i + 1].decode() for i in range(0, len(row), 2)} for row in rows]

    async def add(self, trails: Mapping[str, Trail], lifetime: float) -> None:
        arguments = json.dumps(list(trails.values())), limits.MAX_TRAILS, milliseconds(lifetime)
        names = [name for key in trails for name in (f"trail:{key}", f"trails:{key.partition(':')[0]}")]
        await asyncio.shield(self._link.deliver(_SCRIPT, "add", *arguments, keys=names))

    async def _first_secret(self) -> bytes:
        return bytes(await self._link.run(_SCRIPT, "secret", os.urandom(32), keys=["secret"]))
