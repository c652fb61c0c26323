"""The TTL store in `shelf.db`."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from proxy.storage import ttl_store
from proxy.storage.sqlite.backend import SqliteStorage, SqliteStore
from proxy.storage.sqlite.bytes_by_agent import BytesByAgent
from proxy.storage.sqlite.database import Database
from proxy.storage.ttl_store import Count, Item, TtlStore

FORMAT_VERSION = 2
_MIGRATIONS = {1: "ALTER TABLE things ADD agent TEXT NOT NULL DEFAULT ''"}
_SCHEMA = """
CREATE TABLE IF NOT EXISTS things (
    kind TEXT NOT NULL, id TEXT NOT NULL, scope TEXT NOT NULL, expires_at REAL NOT NULL, value BLOB NOT NULL,
    agent TEXT NOT NULL DEFAULT '', UNIQUE (kind, id)
);
CREATE INDEX IF NOT EXISTS things_by_expiry ON things (expires_at);
CREATE TABLE IF NOT EXISTS writes (id INTEGER PRIMARY KEY, expires_at REAL NOT NULL);
"""
_ROW_OVERHEAD = 256
_SIZE = f"{_ROW_OVERHEAD} + length(value)"
_EVICT = f"DELETE FROM things WHERE rowid = (SELECT min(rowid) FROM things WHERE agent = ?) RETURNING {_SIZE}"
_INCREMENT = (
    "UPDATE things SET value = CAST(CAST(value AS INTEGER) + ? AS BLOB)"
    " WHERE kind = ? AND id = ? AND expires_at > ? RETURNING CAST(value AS INTEGER), expires_at"
)


class SqliteTtlStore(SqliteStore, TtlStore):
    def __init__(self, storage: SqliteStorage) -> None:
        super().__init__(storage.cipher)
        self.database = Database(
            storage.folder / "shelf.db",
            _SCHEMA,
            FORMAT_VERSION,
            "its record of recent calls",
            migrations=_MIGRATIONS,
        )
        self._bytes = BytesByAgent(self.database, "things", _SIZE)
        self._run = self.database.run
        self._writing: set[int] = set()
        """The writes that are running in this process, which stay marked however long they take."""

    def context_of_plain(self, row: Mapping[str, Any], column: str) -> str | None:
        kind, name = row["kind"], row["id"]
        return ttl_store.context_of(kind, name) if kind in ttl_store.KINDS_OF_CALLS else None

    async def _put_stored(self, kind: str, name: str, scope: str, item: Item) -> None:
        await self.database.change_in_thread(lambda: self._put(kind, name, scope, item))

    def _put(self, kind: str, name: str, scope: str, item: Item) -> None:
        while self.database.bytes_used() + len(item.value) > ttl_store.MAX_BYTES:
            if (largest := self._bytes.largest()) is None:
                break
            if evicted := self._run(_EVICT, largest):
                self._bytes.add(largest, -evicted[0][0])
            else:  # The agent's items have expired or been taken since the last count.
                self._bytes.count()
        row = kind, name, scope, item.expires_at, item.value, item.agent
        self._run("REPLACE INTO things VALUES (?, ?, ?, ?, ?, ?)", *row)
        self._bytes.add(item.agent, _ROW_OVERHEAD + len(item.value))

    async def _get_stored(self, kind: str, name: str, scope: str) -> Item | None:
        query = "SELECT value, expires_at, agent FROM things WHERE {}"
        return await self.database.in_thread(lambda: self._one(query, kind, name, scope))

    async def _take_stored(self, kind: str, name: str, scope: str) -> Item | None:
        statement = "DELETE FROM things WHERE {} RETURNING value, expires_at, agent"
        return await self.database.change_in_thread(
            lambda: self._one(statement, kind, name, scope), undo=partial(self._put, kind, name, scope)
        )

    def _one(self, statement: str, kind: str, name: str, scope: str) -> Item | None:
        condition = "kind = ? AND id = ? AND scope = ? AND expires_at > ?"
        rows = self._run(statement.format(condition), kind, name, scope, time.time())
        return Item._make(rows[0]) if rows else None

    async def increment(
        self, kind: str, name: str, seconds: float, agent: str = "", amount: int = 1
    ) -> Count:
        return await self.database.change_in_thread(
            lambda: self._increment(kind, name, seconds, agent, amount)
        )

    def _increment(self, kind: str, name: str, seconds: float, agent: str, amount: int) -> Count:
        with self.database.transaction():  # Other processes may count in the same file.
            now = time.time()
            if rows := self._run(_INCREMENT, amount, kind, name, now):
                return Count._make(rows[0])
            self._put(kind, name, "", Item(b"%d" % amount, now + seconds, agent))
            return Count(amount, now + seconds)

    async def begin_write(self, name: int, seconds: float) -> float | None:
        if name in self._writing:
            return None
        now = time.time()
        statement = (
            "INSERT INTO writes VALUES (?, ?) ON CONFLICT DO UPDATE SET expires_at = excluded.expires_at"
            " WHERE expires_at <= ?"
        )
        is_marked = await self.database.change_in_thread(
            lambda: self.database.change(statement, name, now + seconds, now),
            undo=lambda _: self._run(
                "DELETE FROM writes WHERE id = ? AND expires_at = ?", name, now + seconds
            ),
        )
        if not is_marked:
            return None
        self._writing.add(name)
        return now + seconds

    async def end_write(self, name: int, until: float, seconds: float | None) -> None:
        self._writing.discard(name)
        if seconds is not None:
            statement = (
                "INSERT INTO writes VALUES (?, ?) ON CONFLICT DO UPDATE SET expires_at ="
                " iif(expires_at = ?, excluded.expires_at, max(expires_at, excluded.expires_at))"
            )
            await self.database.write_in_thread(statement, name, time.time() + seconds, until)

    async def keep_mark(self, name: int, seconds: float) -> None:
        await self.database.write_in_thread("REPLACE INTO writes VALUES (?, ?)", name, time.time() + seconds)

    async def maintain(self) -> None:
        if self.database.path.exists():
            await self.database.in_thread(self._purge)

    def _purge(self) -> None:
        self._run("DELETE FROM writes WHERE expires_at <= ?", time.time())
        if self._run("DELETE FROM things WHERE expires_at <= ? RETURNING 1", time.time()):
            self.database.erase_deleted()
