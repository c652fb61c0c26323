"""The runs in Redis."""

from collections.abc import Mapping
from typing import Any

import orjson

from proxy.apps.runner.store.base import Runs, Saved, Slot
from proxy.storage.redis import erasures
from proxy.storage.redis.backend import RedisStorage
from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.memory_shares import KEY_OVERHEAD
from proxy.storage.redis.scripts import Script, lua_of

SCRIPT = Script(lua_of(__file__))
_ERASED_AT_ONCE = 1000
_SEARCHED_AT_ONCE = 20


class RedisRuns(Runs):
    def __init__(self, storage: RedisStorage) -> None:
        super().__init__(storage.cipher)
        self._connection = storage.connection
        self._shares = storage.shares

    def context_of_plain(self, row: Mapping[str, Any], column: str) -> str:
        return _slot_of(row["key"]).context

    async def get(self, slot: Slot) -> Saved | None:
        found = await self._connection.run(SCRIPT, "get", keys=keys_of(slot.owner, name_of(slot)))
        return self._saved(slot, int(found[0]), found[1]) if found else None

    async def save(self, slot: Slot, after: int, value: bytes, lifetime: float) -> bool:
        name, lasts = name_of(slot), milliseconds(lifetime) or 1
        value = self._cipher.encrypt_if_keyed(value, slot.context)
        if not after:
            self._shares.require_room(slot.agent)
        saved = await self._connection.run(
            SCRIPT, "save", name, after, value, lasts, keys=keys_of(slot.owner, name)
        )
        if saved:
            self._shares.note(slot.agent, len(value) - saved[0] + (0 if after else KEY_OVERHEAD), lifetime)
        return bool(saved)

    async def erase(self, owner: str, agent: str | None) -> int:
        await erasures.note(self._connection, erasures.of_owner(owner))
        listed = await self._connection.run(SCRIPT, "names", keys=keys_of(owner))
        names = [each.decode() for each in listed if agent in (None, orjson.loads(each)[0])]
        count = 0
        for start in range(0, len(names), _ERASED_AT_ONCE):
            batch = names[start : start + _ERASED_AT_ONCE]
            count += await self._connection.run(SCRIPT, "erase", *batch, keys=keys_of(owner, *batch))
        return count

    async def slots_containing(self, owner: str | None, marks: list[bytes]) -> list[Slot]:
        if owner is None:
            keys = await self._connection.scan("runs:*:*")
        else:
            names = await self._connection.run(SCRIPT, "names", keys=keys_of(owner))
            keys = keys_of(owner, *(each.decode() for each in names))[1:]
        found, start = [], 0
        while batch := keys[start : start + _SEARCHED_AT_ONCE]:
            rows = await self._connection.run(SCRIPT, "values", keys=batch)
            start += len(rows)
            for slot, (stored,) in zip(map(_slot_of, batch), rows, strict=False):
                if stored and self._may_hold(slot, stored, marks):
                    found.append(slot)
        return found

    async def overwrite(self, slot: Slot, version: int, value: bytes) -> bool:
        value = self._cipher.encrypt_if_keyed(value, slot.context)
        return bool(
            await self._connection.run(
                SCRIPT, "overwrite", version, value, keys=keys_of(slot.owner, name_of(slot))
            )
        )


def name_of(slot: Slot) -> str:
    return orjson.dumps([slot.agent, slot.name]).decode()


def _slot_of(key: str) -> Slot:
    _, owner, name = key.split(":", 2)
    return Slot(owner, *orjson.loads(name))


def keys_of(owner: str, *names: str) -> list[str]:
    """Returns the key of the owner's index, followed by the key of each name."""
    return [f"runs:{owner}", *(f"runs:{owner}:{name}" for name in names)]
