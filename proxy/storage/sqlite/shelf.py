"""The shelf in SQLite."""

import time
from functools import partial
from pathlib import Path

from proxy.storage import ttl_store
from proxy.storage.sqlite.bytes_by_agent import BytesByAgent
from proxy.storage.sqlite.database import Database
from proxy.storage.ttl_store import Item, Kind, TtlStore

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


class SqliteShelf(TtlStore):
    def __init__(self, folder: Path) -> None:
        self._database = Database(
            folder / "shelf.db", _SCHEMA, FORMAT_VERSION, "its record of recent calls", migrations=_MIGRATIONS
        )
        self._bytes = BytesByAgent(self._database, "things", _SIZE)
        self._run = self._database.run
        self._writing: set[int] = set()

    async def put(self, kind: Kind, name: str, scope: str, thing: Item) -> None:
        await self._database.change_aside(lambda: self._put(kind, name, scope, thing))

    def _put(self, kind: Kind, name: str, scope: str, thing: Item) -> None:
        while self._database.bytes_used() + len(thing.value) > ttl_store.MAX_BYTES:
            if (largest := self._bytes.largest()) is None:
                break
            if evicted := self._run(_EVICT, largest):
                self._bytes.add(largest, -evicted[0][0])
            else:  # Its things have expired or been taken since the last count.
                self._bytes.count()
        row = kind, name, scope, thing.expires_at, thing.value, thing.agent
        self._run("REPLACE INTO things VALUES (?, ?, ?, ?, ?, ?)", *row)
        self._bytes.add(thing.agent, _ROW_OVERHEAD + len(thing.value))

    async def get(self, kind: Kind, name: str, scope: str) -> Item | None:
        query = "SELECT value, expires_at, agent FROM things WHERE {}"
        return await self._database.aside(lambda: self._one(query, kind, name, scope))

    async def take(self, kind: Kind, name: str, scope: str) -> Item | None:
        statement = "DELETE FROM things WHERE {} RETURNING value, expires_at, agent"
        return await self._database.change_aside(
            lambda: self._one(statement, kind, name, scope), undo=partial(self._put, kind, name, scope)
        )

    def _one(self, statement: str, kind: Kind, name: str, scope: str) -> Item | None:
        condition = "kind = ? AND id = ? AND scope = ? AND expires_at > ?"
        rows = self._run(statement.format(condition), kind, name, scope, time.time())
        return Item._make(rows[0]) if rows else None

    async def begin_write(self, name: int, seconds: float) -> float | None:
        if name in self._writing:
            return None
        now = time.time()
        statement = (
            "INSERT INTO writes VALUES (?, ?) ON CONFLICT DO UPDATE SET expires_at = excluded.expires_at"
            " WHERE expires_at <= ?"
        )
        is_marked = await self._database.change_aside(
            lambda: self._database.change(statement, name, now + seconds, now),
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
            await self._database.write_aside(statement, name, time.time() + seconds, until)

    async def keep_mark(self, name: int, seconds: float) -> None:
        await self._database.write_aside("REPLACE INTO writes VALUES (?, ?)", name, time.time() + seconds)

    async def maintain(self) -> None:
        if self._database.path.exists():
            await self._database.aside(self._purge)

    def _purge(self) -> None:
        self._run("DELETE FROM writes WHERE expires_at <= ?", time.time())
        if self._run("DELETE FROM things WHERE expires_at <= ? RETURNING 1", time.time()):
            self._database.erase_deleted()

    async def close(self) -> None:
        await self._database.close_aside()
