"""The runs in Redis."""

import orjson

from proxy.state.fleet.link import Link, Script, milliseconds
from proxy.state.runs import Runs, Saved, Slot

_SCRIPT = Script("runs")


class RedisRuns(Runs):
    def __init__(self, link: Link) -> None:
        self._link = link

    async def get(self, slot: Slot) -> Saved | None:
        found = await self._link.run(_SCRIPT, "get", slot.owner, orjson.dumps([slot.agent, slot.name]))
        return Saved(int(found[0]), found[1]) if found else None

    async def save(self, slot: Slot, after: int, value: bytes, lifetime: float) -> bool:
        name, lasts = orjson.dumps([slot.agent, slot.name]), milliseconds(lifetime) or 1
        return bool(await self._link.run(_SCRIPT, "save", slot.owner, name, after, value, lasts))

    async def erase(self, owner: str, agent: str | None) -> int:
        return int(await self._link.run(_SCRIPT, "erase", owner, *filter(None, [agent])))
