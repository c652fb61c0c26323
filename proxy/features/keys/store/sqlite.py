"""The issued keys in `keys.db`."""

import json
import time
from collections.abc import Mapping, Sequence

from proxy.features.keys.store.base import LISTED_FOR, PAGE, Change, Changes, KeyStore, StoredKey
from proxy.storage.sqlite.backend import SqliteStorage, SqliteStore
from proxy.storage.sqlite.database import Database

FORMAT_VERSION = 1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS keys (
    id TEXT PRIMARY KEY, body TEXT NOT NULL, pool TEXT NOT NULL, owner TEXT NOT NULL,
    kept_until REAL NOT NULL, revoked_at REAL, revoked_by TEXT, last_used_at REAL, change INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS keys_by_change ON keys (change);
CREATE INDEX IF NOT EXISTS keys_by_pool ON keys (pool, kept_until);
CREATE INDEX IF NOT EXISTS keys_by_owner ON keys (owner, kept_until);
"""
_COLUMNS = ", ".join(StoredKey._fields)
# It starts from the clock, so that it does not go back when the newest row is deleted.
_NEXT_CHANGE = "max(coalesce((SELECT max(change) FROM keys), 0) + 1, CAST(?1 * 1000000 AS INTEGER))"
_ADD = (
    f"INSERT INTO keys SELECT ?2, ?3, ?4, ?5, ?6, NULL, NULL, NULL, {_NEXT_CHANGE}"
    " WHERE (SELECT count(*) FROM keys WHERE pool = ?4 AND kept_until > ?1) < ?7"
    " AND (SELECT count(*) FROM keys WHERE owner = ?5 AND kept_until > ?1) < ?8 RETURNING 1"
)
_REVOKE = (
    f"UPDATE keys SET revoked_at = ?1, revoked_by = ?3, kept_until = min(kept_until, ?1 + {LISTED_FOR}),"
    f" change = {_NEXT_CHANGE} WHERE id = ?2 AND revoked_at IS NULL"
)


class SqliteKeys(SqliteStore, KeyStore):
    def __init__(self, storage: SqliteStorage) -> None:
        self.database = Database(
            storage.folder / "keys.db", _SCHEMA, FORMAT_VERSION, "its issued keys", is_durable=True
        )

    async def add(self, key: StoredKey, most_in_pool: int, most_of_owner: int) -> bool:
        return bool(
            await self.database.write_in_thread(_ADD, time.time(), *key[:5], most_in_pool, most_of_owner)
        )

    async def get(self, ids: Sequence[str]) -> dict[str, StoredKey]:
        if not self.database.exists:
            return {}
        query = f"SELECT {_COLUMNS} FROM keys WHERE id IN (SELECT value FROM json_each(?)) AND kept_until > ?"
        rows = await self.database.run_in_thread(query, json.dumps(list(ids)), time.time())
        return {row[0]: StoredKey(*row) for row in rows}

    async def revoke(self, key_id: str, by: str) -> StoredKey | None:
        if self.database.exists:
            await self.database.write_in_thread(_REVOKE, time.time(), key_id, by)
        return (await self.get([key_id])).get(key_id)

    async def changes(self, after: str) -> Changes:
        if not self.database.exists:
            return Changes([], after)
        query = (
            "SELECT id, kept_until, revoked_at IS NOT NULL, change FROM keys"
            " WHERE change > ? ORDER BY change LIMIT ?"
        )
        rows = await self.database.run_in_thread(query, int(after or 0), PAGE)
        changes = [Change(key_id, kept_until, bool(is_revoked)) for key_id, kept_until, is_revoked, _ in rows]
        return Changes(changes, str(rows[-1][3]) if rows else after)

    async def note_uses(self, times: Mapping[str, float]) -> None:
        await self.database.write_in_thread(
            "UPDATE keys SET last_used_at = max(coalesce(last_used_at, 0), used.value)"
            " FROM json_each(?) AS used WHERE keys.id = used.key",
            json.dumps(dict(times)),
        )

    def expire(self) -> None:
        if self.database.path.exists():
            self.database.in_background(
                lambda: self.database.run("DELETE FROM keys WHERE kept_until <= ?", time.time())
            )
