"""The owners of stored ids, in Redis. An answer that is paid for is not withheld because Redis is down."""

import asyncio
import json
from functools import partial

from adapters.json_text import JsonObject
from proxy.storage import ownership_store
from proxy.storage.ownership_store import Ownership, OwnershipStore, plain
from proxy.storage.redis.connection import Argument, Command, RedisConnection, Script, milliseconds

_SCRIPT = Script("owners")
_MOVING = Script("owners", "moving")
_LOOKED_UP_AT_ONCE = 1000


class RedisOwners(OwnershipStore):
    def __init__(self, link: RedisConnection) -> None:
        self._link = link

    async def look_up(self, ids: list[str], agent: str = "") -> dict[str, Ownership]:
        rows = []
        for start in range(0, len(ids), _LOOKED_UP_AT_ONCE):  # Redis serves nobody else while a script runs.
            keys = _keys(agent, *ids[start : start + _LOOKED_UP_AT_ONCE])
            rows += await self._link.run(_SCRIPT, "look_up", *_bounds(), agent, keys=keys)
        return {
            stored_id: Ownership._make(
                [*(each.decode() for each in row[:4]), json.loads(row[4]), (row[5] or b"").decode()]
            )
            for stored_id, row in zip(ids, rows, strict=True)
            if row[0] is not None
        }

    async def keep(self, stored_id: str, holding: Ownership, owed: list[JsonObject] | None = None) -> None:
        given = [] if owed is None else [json.dumps(owed)]
        await self._deliver(
            stored_id, "keep", *_bounds(), holding.agent, *holding[:4], *given, agent=holding.agent
        )

    async def forget(self, stored_id: str) -> None:
        await self._deliver(stored_id, "forget")

    async def note_estimate(self, stored_id: str, input_tokens: int, output_tokens: int) -> None:
        await self._deliver(stored_id, "note_estimate", json.dumps([input_tokens, output_tokens]))

    async def take_estimate(self, stored_id: str) -> tuple[int, int] | None:
        estimate = await self._link.run(
            _SCRIPT,
            "take_estimate",
            keys=_keys("", stored_id),
            undo=partial(self._deliver, stored_id, "note_estimate"),
        )
        return tuple(json.loads(estimate)) if estimate else None

    async def _deliver(self, stored_id: str, *arguments: Argument, agent: str = "") -> None:
        await asyncio.shield(
            self._link.deliver(_SCRIPT, *arguments, keys=_keys(agent, stored_id), agent=agent)
        )


def _keys(agent: str, *ids: str) -> list[str]:
    return [f"owners:{agent}" if agent else "owners", *(f"owner:{plain(each)}" for each in ids)]


def _bounds() -> tuple[int, int]:
    return ownership_store.MAX_IDS, milliseconds(ownership_store.RETENTION)


def adopting(stored_id: str, holding: Ownership, estimate: str | None) -> Command:
    """Returns the command that adds a holding from `state.db`, unless the id has one."""
    arguments = estimate or "", *_bounds(), holding.agent, *holding[:4], json.dumps(holding.owed)
    return Command(_MOVING, ("adopt_owner", *arguments), keys=_keys(holding.agent, stored_id))
