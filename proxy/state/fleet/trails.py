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
            rows += await self._link.run(_SCRIPT, "read", json.dumps(keys[start : start + _READ_AT_ONCE]))
        return [{row[i].decode(): row[i + 1].decode() for i in range(0, len(row), 2)} for row in rows]

    async def add(self, trails: Mapping[str, Trail], lifetime: float) -> None:
        arguments = json.dumps(trails), limits.MAX_TRAILS, milliseconds(lifetime)
        await asyncio.shield(self._link.deliver(_SCRIPT, "add", *arguments))

    async def _first_secret(self) -> bytes:
        return bytes(await self._link.run(_SCRIPT, "secret", os.urandom(32)))
