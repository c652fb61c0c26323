"""The running totals in Redis. What cannot be given back while Redis is down is given back later."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Any

import orjson

from proxy.errors import ProxyError
from proxy.features.totals.store.base import MAX_PROPOSALS, Reading, Stage, TotalStore
from proxy.storage.ids import new_id
from proxy.storage.losses import Loss
from proxy.storage.redis.backend import RedisStorage
from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.scripts import Command, Script, lua_of

if TYPE_CHECKING:
    from proxy.policy.totals import Charge

SCRIPT = Script(lua_of(__file__))
_NEVER = "none"
"""An expected sum that no counter has, so that nothing is added."""


class RedisTotalStore(TotalStore):
    def __init__(self, storage: RedisStorage) -> None:
        self._connection = storage.connection
        self._connection.on_loss.append(self._restore)

    async def read(self, charges: Sequence[Charge], stage: Stage) -> Reading:
        return await self._add(charges, stage, [_NEVER] * len(charges))

    async def add(self, charges: Sequence[Charge], stage: Stage, expected: Sequence[int] | None) -> Reading:
        return await self._add(charges, stage, [*map(str, expected)] if expected else [""] * len(charges))

    async def _add(self, charges: Sequence[Charge], stage: Stage, expected: list[str]) -> Reading:
        async def undo(reply: Any) -> None:
            if (slots := self._reading(reply).slots) is not None:
                await self.undo(charges, stage, slots)

        given = [
            _described(
                each, expected=total, lifetime=milliseconds(each.lifetime), slot_length=each.slot_length
            )
            for each, total in zip(charges, expected, strict=True)
        ]
        arguments = "add", orjson.dumps(given), stage, MAX_PROPOSALS
        return self._reading(await self._connection.run(SCRIPT, *arguments, keys=_keys(charges), undo=undo))

    def _reading(self, reply: Any) -> Reading:
        sums, was_proposed, slots, changed = reply
        self._back_up(changed)
        return Reading([*map(int, sums)], bool(was_proposed), [each.decode() for each in slots] or None)

    def give_back(self, charges: Sequence[Charge], slots: Sequence[str]) -> asyncio.Future[Any]:
        given = [_described(each, slot=slot) for each, slot in zip(charges, slots, strict=True)]
        return self._connection.spawn(self._take_out(charges, given))

    def withdraw_proposal(self, charges: Sequence[Charge]) -> asyncio.Future[Any]:
        return self._connection.spawn(self._take_out(charges, [*map(_described, charges)]))

    async def _take_out(self, charges: Sequence[Charge], given: list[dict[str, object]]) -> None:
        keys = [*_keys(charges), f"total-undone:{new_id('undo')}"]
        command = Command(SCRIPT, ("take_out", orjson.dumps(given)), keys=keys)
        try:
            self._back_up(await self._connection.send(command))
        except ProxyError:
            await self._connection.send_or_keep(command)

    def _back_up(self, changed: list[list[bytes]]) -> None:
        for each in changed:
            self.back_up(*map(bytes.decode, each))

    def back_up(self, key: str, slot: str, value: str) -> None:
        """Keeps this sidecar's copy of a slot until the slot expires."""
        lifetime = int(slot.split(":")[1]) / 1000 - self._connection.now()
        self._connection.backup.keep("total", f"{key} {slot}", {"value": value}, lifetime)

    async def _restore(self, loss: Loss) -> AsyncIterator[Command]:
        async for page in self._connection.backup.pages("total"):
            fields = [(each.name.split()[1], each.fields["value"]) for each in page]
            keys = [each.name.split()[0] for each in page]
            yield Command(SCRIPT, ("restore", orjson.dumps(fields), 0), keys=keys)


def _keys(charges: Sequence[Charge]) -> list[str]:
    return [f"total:{each.counter}" for each in charges]


def _described(charge: Charge, **more: object) -> dict[str, object]:
    return {"amount": str(charge.amount), "proposal": charge.proposal, **more}
