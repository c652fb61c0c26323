"""The runs in Redis."""

import orjson

from proxy.apps.runner.store.base import Runs, Saved, Slot
from proxy.storage.redis import erasures
from proxy.storage.redis.connection import Command, RedisConnection, Script, milliseconds
from proxy.storage.redis.memory_shares import KEY_OVERHEAD, MemoryShares

_SCRIPT = Script("runs")
_MOVING = Script("erasures", "runs", "moving")
_ERASED_AT_ONCE = 1000
_SEARCHED_AT_ONCE = 20


class RedisRuns(Runs):
    def __init__(self, link: RedisConnection, shares: MemoryShares) -> None:
        self._link = link
        self._shares = shares

    async def get(self, slot: Slot) -> Saved | None:
        found = await self._link.run(_SCRIPT, "get", keys=_keys(slot.owner, _name(slot)))
        return Saved(int(found[0]), found[1]) if found else None

    async def save(self, slot: Slot, after: int, value: bytes, lifetime: float) -> bool:
        name, lasts = _name(slot), milliseconds(lifetime) or 1
        if not after:
            self._shares.require_room(slot.agent)
        saved = await self._link.run(_SCRIPT, "save", name, after, value, lasts, keys=_keys(slot.owner, name))
        if saved:
            self._shares.note(slot.agent, len(value) - saved[0] + (0 if after else KEY_OVERHEAD), lifetime)
        return bool(saved)

    async def erase(self, owner: str, agent: str | None) -> int:
        await erasures.note(self._link, erasures.of_runs(owner))
        listed = await self._link.run(_SCRIPT, "names", keys=_keys(owner))
        names = [each.decode() for each in listed if agent in (None, orjson.loads(each)[0])]
        count = 0
        for start in range(0, len(names), _ERASED_AT_ONCE):
            batch = names[start : start + _ERASED_AT_ONCE]
            count += await self._link.run(_SCRIPT, "erase", *batch, keys=_keys(owner, *batch))
        return count

    async def slots_containing(self, owner: str | None, marks: list[bytes]) -> list[Slot]:
        if owner is None:
            keys = await self._link.scan("runs:*:*")
        else:
            names = await self._link.run(_SCRIPT, "names", keys=_keys(owner))
            keys = _keys(owner, *(each.decode() for each in names))[1:]
        found = []
        for start in range(0, len(keys), _SEARCHED_AT_ONCE):
            batch = keys[start : start + _SEARCHED_AT_ONCE]
            for position in await self._link.run(_SCRIPT, "containing", *marks, keys=batch):
                _, its_owner, name = batch[position - 1].split(":", 2)
                found.append(Slot(its_owner, *orjson.loads(name)))
        return found

    async def overwrite(self, slot: Slot, version: int, value: bytes) -> bool:
        return bool(
            await self._link.run(_SCRIPT, "overwrite", version, value, keys=_keys(slot.owner, _name(slot)))
        )


def _name(slot: Slot) -> str:
    return orjson.dumps([slot.agent, slot.name]).decode()


def _keys(owner: str, *names: str) -> list[str]:
    return [f"runs:{owner}", *(f"runs:{owner}:{name}" for name in names)]


def adopting(slot: Slot, run: Saved, lifetime: float, replaced: int) -> Command:
    """Returns the command that adds a run from `runs.db`, unless it may hold what has been erased since."""
    digests = erasures.of_run(slot.owner, run.value)
    arguments = _name(slot), replaced, run.value, milliseconds(lifetime), run.version, orjson.dumps(digests)
    return Command(_MOVING, ("adopt_run", *arguments), keys=[*_keys(slot.owner, _name(slot)), erasures.KEY])
