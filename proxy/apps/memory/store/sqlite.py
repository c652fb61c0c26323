"""The memories in `memory.db`."""

import time
from typing import Any

from proxy.apps.memory.store import base
from proxy.apps.memory.store.base import Memories, Remembered, Space
from proxy.errors import ProxyError
from proxy.storage.sqlite.backend import SqliteStorage, SqliteStore
from proxy.storage.sqlite.bytes_by_agent import BytesByAgent
from proxy.storage.sqlite.database import Database

FORMAT_VERSION = 1
MAX_BYTES = 4 * 1024**3
_SCHEMA = """
CREATE TABLE IF NOT EXISTS memories (
    owner TEXT NOT NULL, agent TEXT NOT NULL, kind TEXT NOT NULL, session TEXT NOT NULL, key TEXT NOT NULL,
    updated_at REAL NOT NULL, expires_at REAL, value TEXT NOT NULL,
    UNIQUE (owner, agent, kind, session, key)
);
CREATE INDEX IF NOT EXISTS memories_by_expiry ON memories (expires_at) WHERE expires_at IS NOT NULL;
"""
_LIVE = "coalesce(expires_at > ?1, TRUE)"
_OF_KIND = f"{_LIVE} AND owner = ?2 AND agent = ?3 AND kind = ?4"
_IN_SPACE = f"{_OF_KIND} AND session = ?5"


class SqliteMemories(SqliteStore, Memories):
    is_erasable = True

    def __init__(self, storage: SqliteStorage) -> None:
        self.database = Database(
            storage.folder / "memory.db", _SCHEMA, FORMAT_VERSION, "its memory", is_durable=True
        )
        self._bytes = BytesByAgent(self.database, "memories", "256 + length(CAST(value AS BLOB))")

    async def put(self, space: Space, key: str, value: str, lifetime: float | None) -> bool:
        if not await self.database.in_thread(
            lambda: self._bytes.has_room(space.agent, len(value), MAX_BYTES)
        ):
            raise ProxyError("STATE_UNAVAILABLE", "The store of memories is full.")
        statement = (
            "REPLACE INTO memories SELECT ?2, ?3, ?4, ?5, ?6, ?1, ?1 + ?7, ?8"
            f" WHERE (SELECT count(*) FROM memories WHERE {_OF_KIND} AND (session, key) != (?5, ?6)) < ?9"
            " RETURNING 1"
        )
        return bool(await self._run(statement, *space, key, lifetime, value, base.MAX_ENTRIES))

    async def get(self, space: Space, key: str) -> Remembered | None:
        rows = await self._run(
            f"SELECT value, updated_at FROM memories WHERE {_IN_SPACE} AND key = ?6", *space, key
        )
        return Remembered(space, key, *rows[0]) if rows else None

    async def keys(self, space: Space) -> dict[str, float]:
        return dict(await self._run(f"SELECT key, updated_at FROM memories WHERE {_IN_SPACE}", *space))

    async def delete(self, space: Space, key: str) -> bool:
        return bool(await self._remove(f"{_IN_SPACE} AND key = ?6", *space, key))

    async def all_of(self, owner: str) -> list[Remembered]:
        columns = "agent, kind, session, key, value, updated_at"
        rows = await self._run(f"SELECT {columns} FROM memories WHERE {_LIVE} AND owner = ?2", owner)
        return [Remembered(Space(owner, *row[:3]), *row[3:]) for row in rows]

    async def erase(self, owner: str, agent: str | None) -> int:
        return await self._remove("owner = ?2 AND agent = coalesce(?3, agent)", owner, agent)

    def expire(self) -> None:
        if self.database.path.exists():
            self.database.in_background(lambda: self._delete("expires_at <= ?1"))

    async def _remove(self, condition: str, *values: object) -> int:
        return await self.database.in_thread(lambda: self._delete(condition, *values))

    def _delete(self, condition: str, *values: object) -> int:
        """Deletes the matching rows, and returns how many of them had not expired. It blocks."""
        statement = f"DELETE FROM memories WHERE {condition} RETURNING {_LIVE}"
        count: int = sum(is_live for (is_live,) in self.database.run(statement, time.time(), *values))
        self.database.has_remnants |= count > 0
        self.database.erase_deleted()
        return count

    async def _run(self, statement: str, *values: object) -> list[Any]:
        return await self.database.in_thread(lambda: self.database.run(statement, time.time(), *values))
