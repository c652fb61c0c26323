"""The ownership store in Redis.

A write that fails is sent again later, so a response that is paid for is not withheld because Redis is down.
"""

import asyncio
import json
from functools import partial

from adapters.json_text import JsonObject
from proxy.storage import ownership_store
from proxy.storage.ownership_store import Ownership, OwnershipStore, plain
from proxy.storage.redis.backend import RedisStorage
from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.scripts import Argument, Script, lua_of

SCRIPT = Script(lua_of(__file__))
_LOOKED_UP_AT_ONCE = 1000


class RedisOwnershipStore(OwnershipStore):
    def __init__(self, storage: RedisStorage) -> None:
        self._connection = storage.connection

    async def look_up(self, ids: list[str], agent: str = "") -> dict[str, Ownership]:
        rows = []
        for start in range(0, len(ids), _LOOKED_UP_AT_ONCE):  # Redis serves nobody else while a script runs.
            keys = keys_of(agent, *ids[start : start + _LOOKED_UP_AT_ONCE])
            rows += await self._connection.run(SCRIPT, "look_up", *bounds(), agent, keys=keys)
        return {
            stored_id: Ownership._make(
                [*(each.decode() for each in row[:4]), json.loads(row[4]), (row[5] or b"").decode()]
            )
            for stored_id, row in zip(ids, rows, strict=True)
            if row[0] is not None
        }

    async def keep(
        self, stored_id: str, ownership: Ownership, pending_items: list[JsonObject] | None = None
    ) -> None:
        given = [] if pending_items is None else [json.dumps(pending_items)]
        await self._deliver(
            stored_id, "keep", *bounds(), ownership.agent, *ownership[:4], *given, agent=ownership.agent
        )

    async def forget(self, stored_id: str) -> None:
        await self._deliver(stored_id, "forget")

    async def note_estimate(self, stored_id: str, input_tokens: int, output_tokens: int) -> None:
        await self._deliver(stored_id, "note_estimate", json.dumps([input_tokens, output_tokens]))

    async def take_estimate(self, stored_id: str) -> tuple[int, int] | None:
        estimate = await self._connection.run(
            SCRIPT,
            "take_estimate",
            keys=keys_of("", stored_id),
            undo=partial(self._deliver, stored_id, "note_estimate"),
        )
        return tuple(json.loads(estimate)) if estimate else None

    async def _deliver(self, stored_id: str, *arguments: Argument, agent: str = "") -> None:
        await asyncio.shield(
            self._connection.deliver(SCRIPT, *arguments, keys=keys_of(agent, stored_id), agent=agent)
        )


def keys_of(agent: str, *ids: str) -> list[str]:
    """Returns the key of the agent's index, followed by the key of each id."""
    return [f"owners:{agent}" if agent else "owners", *(f"owner:{plain(each)}" for each in ids)]


def bounds() -> tuple[int, int]:
    """Returns the number of ids that an agent may have, and their lifetime in milliseconds."""
    return ownership_store.MAX_IDS, milliseconds(ownership_store.RETENTION)
