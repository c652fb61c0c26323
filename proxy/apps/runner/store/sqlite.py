"""The runs in `runs.db`."""

import sys
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from proxy.apps.runner.store.base import Runs, Saved, Slot
from proxy.errors import ProxyError
from proxy.storage.sqlite.backend import SqliteStorage, SqliteStore
from proxy.storage.sqlite.bytes_by_agent import BytesByAgent
from proxy.storage.sqlite.database import Database

FORMAT_VERSION = 1
MAX_BYTES = 4 * 1024**3
_SEARCHED_AT_ONCE = 50
_SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (
    owner TEXT NOT NULL, agent TEXT NOT NULL, name TEXT NOT NULL, version INTEGER NOT NULL,
    expires_at REAL NOT NULL, value BLOB NOT NULL, UNIQUE (owner, agent, name)
);
CREATE INDEX IF NOT EXISTS runs_by_expiry ON runs (expires_at);
"""
_IN_SLOT = "FROM runs WHERE expires_at > ?1 AND owner = ?2 AND agent = ?3 AND name = ?4"


class SqliteRuns(SqliteStore, Runs):
    is_erasable = True

    def __init__(self, storage: SqliteStorage) -> None:
        super().__init__(storage.cipher)
        self.database = Database(
            storage.folder / "runs.db", _SCHEMA, FORMAT_VERSION, "its runs", is_durable=True
        )
        self._bytes = BytesByAgent(self.database, "runs", "256 + length(value)")

    def context_of_plain(self, row: Mapping[str, Any], column: str) -> str:
        return Slot(row["owner"], row["agent"], row["name"]).context

    async def get(self, slot: Slot) -> Saved | None:
        rows = await self.database.run_in_thread(f"SELECT version, value {_IN_SLOT}", time.time(), *slot)
        return self._saved(slot, *rows[0]) if rows else None

    async def save(self, slot: Slot, after: int, value: bytes, lifetime: float) -> bool:
        await self._cipher.prepare()
        value = self._cipher.encrypt_if_keyed(value, slot.context)
        has_room = partial(self._bytes.has_room, slot.agent, len(value), MAX_BYTES)
        if not after and not await self.database.in_thread(has_room):
            raise ProxyError("STATE_UNAVAILABLE", "The store of runs is full.")
        statement = (
            "REPLACE INTO runs SELECT ?2, ?3, ?4, ?5 + 1, ?1 + ?6, ?7"
            f" WHERE coalesce((SELECT version {_IN_SLOT}), 0) = ?5 RETURNING 1"
        )
        return bool(await self.database.run_in_thread(statement, time.time(), *slot, after, lifetime, value))

    async def erase(self, owner: str, agent: str | None) -> int:
        if not self.database.path.exists():
            return 0
        condition = "owner = ?2 AND agent = coalesce(?3, agent)"
        count = await self.database.in_thread(lambda: self._delete(condition, owner, agent))
        self.database.has_remnants |= count > 0
        return count

    async def slots_containing(self, owner: str | None, marks: list[bytes]) -> list[Slot]:
        query = (
            "SELECT owner, agent, name, value FROM runs WHERE (owner, agent, name) > (?, ?, ?)"
            " AND owner <= ? ORDER BY owner, agent, name LIMIT ?"
        )
        found, after, last_owner = list[Slot](), Slot(owner or "", "", ""), owner or chr(sys.maxunicode)

        def search_page() -> list[tuple[Slot, bool]]:
            rows = self.database.each(query, *after, last_owner, _SEARCHED_AT_ONCE)
            return [(slot := Slot(*row[:3]), self._may_hold(slot, row[3], marks)) for row in rows]

        while self.database.exists and (page := await self.database.in_thread(search_page)):
            found += [slot for slot, has_mark in page if has_mark]
            after = page[-1][0]
        return found

    async def overwrite(self, slot: Slot, version: int, value: bytes) -> bool:
        statement = (
            "UPDATE runs SET value = ?, version = version + 1"
            " WHERE (owner, agent, name, version) = (?, ?, ?, ?) RETURNING 1"
        )
        stored = self._cipher.encrypt_if_keyed(value, slot.context)
        rows = await self.database.write_in_thread(statement, stored, *slot, version)
        self.database.has_remnants = True
        return bool(rows)

    def expire(self) -> None:
        if self.database.path.exists():
            self.database.in_background(lambda: self._delete("expires_at <= ?1"))

    def _delete(self, condition: str, *values: object) -> int:
        """Deletes the matching rows, and returns how many of them had not expired. It blocks."""
        rows = self.database.run(
            f"DELETE FROM runs WHERE {condition} RETURNING expires_at > ?1", time.time(), *values
        )
        if rows:
            self.database.erase_deleted()
        return sum(is_live for (is_live,) in rows)
