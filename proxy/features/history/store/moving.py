"""Moves the histories in `history.db` to Redis."""

from typing import Any

from proxy.features.history.store.base import Address, HistoryStore
from proxy.features.history.store.redis import RedisHistoryStore, erasure_digest, restoring
from proxy.policy.history import Entry
from proxy.storage.redis import erasures
from proxy.storage.redis.moving.mover import FileMover, Transfer, lifetime_until

_ENTRIES_AT_ONCE = 200
_LIVE_ENTRIES = "SELECT * FROM entries JOIN histories USING (key) WHERE expires_at > ?1"


class HistoryMover(FileMover):
    """Adds the entries that Redis lacks, unless their user has been erased there."""

    erase_statement = "DELETE FROM histories WHERE was_erased(key)"

    def erasure_digests(self, *columns: Any) -> list[str]:
        return [erasure_digest(columns[0])]

    async def copy(self, transfer: Transfer) -> None:
        store = self.storage.get(HistoryStore)
        assert isinstance(store, RedisHistoryStore)
        erased = {each.decode() for each in await transfer.send(erasures.all_noted())}
        async for rows in transfer.pages(_LIVE_ENTRIES, _ENTRIES_AT_ONCE):
            entries = []
            for row in [each for each in rows if erasure_digest(each["key"]) not in erased]:
                address = Address(row["key"], row["agent"], lifetime_until(row["expires_at"]))
                store.back_up(address, row["name"], Entry.unpack(row["value"]))
                entries.append((address.key, row["name"], row["value"], address.lifetime))
            await transfer.send(restoring(entries))
