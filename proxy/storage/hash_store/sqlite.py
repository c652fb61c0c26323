"""The hash store in `trails.db`."""

import json
import os
import time
from collections.abc import Mapping

from proxy.storage import hash_store
from proxy.storage.hash_store import HashFields, HashStore
from proxy.storage.sqlite.backend import SqliteStorage, SqliteStore
from proxy.storage.sqlite.database import Database

FORMAT_VERSION = 1
# The column `kind` is a key's kind and its agent. Each value in it has a bound of its own.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS trails (
    key TEXT PRIMARY KEY, kind TEXT NOT NULL, fields TEXT NOT NULL, expires_at REAL NOT NULL
);
CREATE INDEX IF NOT EXISTS trails_by_expiry ON trails (kind, expires_at);
CREATE TABLE IF NOT EXISTS secret (id INTEGER PRIMARY KEY, value BLOB NOT NULL);
"""
_ADD = (
    "INSERT INTO trails VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET expires_at = excluded.expires_at,"
    " fields = iif(expires_at > ?, json_patch(fields, excluded.fields), excluded.fields)"
)


class SqliteHashStore(SqliteStore, HashStore):
    is_erasable = is_busy = True

    def __init__(self, storage: SqliteStorage) -> None:
        self.database = Database(
            storage.folder / "trails.db", _SCHEMA, FORMAT_VERSION, "what conversations have held"
        )
        self._run = self.database.run
        self._exists = os.access(self.database.path, os.F_OK)

    @property
    def is_surely_empty(self) -> bool:
        self._exists = self._exists or os.access(self.database.path, os.F_OK)
        return not self._exists

    async def read(self, keys: list[str]) -> list[HashFields]:
        query = (
            "SELECT key, fields FROM trails WHERE key IN (SELECT value FROM json_each(?)) AND expires_at > ?"
        )
        rows = (
            []
            if self.is_surely_empty
            else await self.database.run_in_thread(query, json.dumps(keys), time.time())
        )
        found = dict(rows)
        return [json.loads(found[key]) if key in found else {} for key in keys]

    async def add(self, hashes: Mapping[str, HashFields], lifetime: float, agent: str = "") -> None:
        now = time.time()
        rows = [
            (key, f"{key.partition(':')[0]}:{agent}", json.dumps(each), now + lifetime, now)
            for key, each in hashes.items()
        ]
        self._exists = True  # A read that follows must wait for this, although the file is not there yet.
        await self.database.change_in_thread(lambda: self._add(rows))

    def _add(self, rows: list[tuple[str, str, str, float, float]]) -> None:
        with self.database.transaction():
            self.database.run_for_each(_ADD, rows)

    async def erase_reasoning(self, callers: list[str]) -> None:
        statement = "DELETE FROM trails WHERE key > ?1 AND key < ?1 || '~' RETURNING 1"
        for caller in () if self.is_surely_empty else callers:
            if await self.database.write_in_thread(statement, hash_store.reasoning_prefix(caller)):
                self.database.has_remnants = True

    async def _first_secret(self) -> bytes:
        await self.database.run_in_thread("INSERT OR IGNORE INTO secret VALUES (1, ?)", os.urandom(32))
        return bytes((await self.database.run_in_thread("SELECT value FROM secret"))[0][0])

    def expire(self) -> None:
        if not self.is_surely_empty:
            self.database.in_background(self._expire)

    def _expire(self) -> None:
        for (kind,) in self._run("SELECT DISTINCT kind FROM trails"):
            self._run(
                "DELETE FROM trails WHERE kind = ?1 AND expires_at <= max(?2, coalesce("
                "(SELECT expires_at FROM trails WHERE kind = ?1 ORDER BY expires_at DESC"
                " LIMIT 1 OFFSET ?3), 0))",
                kind,
                time.time(),
                hash_store.bound_of(kind),
            )
