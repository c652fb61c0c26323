"""Moves the running totals in `totals.db` to Redis."""

import orjson

from proxy.features.totals.store.base import TotalStore
from proxy.features.totals.store.redis import SCRIPT, RedisTotalStore
from proxy.storage.redis.moving.mover import FileMover, Transfer
from proxy.storage.redis.scripts import Command

_FIELDS_AT_ONCE = 500
_LIVE_FIELDS = "SELECT * FROM fields WHERE expiry > ?1 * 1000 AND name != 'sum'"


class TotalMover(FileMover):
    """Adds the file's slots under names of their own, so that several files add up and a repeat does not."""

    async def copy(self, transfer: Transfer) -> None:
        store = self.storage.get(TotalStore)
        assert isinstance(store, RedisTotalStore)
        ((origin,),) = await transfer.fetch("SELECT id FROM origin")
        async for rows in transfer.pages(_LIVE_FIELDS, _FIELDS_AT_ONCE):
            keys, fields = [f"total:{row['counter']}" for row in rows], []
            for key, row in zip(keys, rows, strict=True):
                if row["name"].startswith("slot:"):
                    fields.append((f"{row['name']}:{origin}", row["value"]))
                    store.back_up(key, *fields[-1])
                else:
                    fields.append(
                        (row["name"], " ".join(f"{each}:{origin}" for each in row["value"].split()))
                    )
            await transfer.send(Command(SCRIPT, ("restore", orjson.dumps(fields), 1), keys=keys))
