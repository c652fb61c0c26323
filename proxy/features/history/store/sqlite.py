"""The histories in `history.db`."""

import asyncio
import time
from collections.abc import Sequence

from proxy.errors import ProxyError
from proxy.features.history.store import base
from proxy.features.history.store.base import OWNER_LENGTH, Address, HistoryStore
from proxy.policy.history import Change, Entry
from proxy.storage.sqlite.backend import SqliteStorage, SqliteStore
from proxy.storage.sqlite.database import Database

FORMAT_VERSION = 1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS histories (
    key TEXT PRIMARY KEY, agent TEXT NOT NULL, expires_at REAL NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS entries (
    key TEXT, name TEXT, value BLOB NOT NULL, PRIMARY KEY (key, name)
) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS entries_go_too AFTER DELETE ON histories BEGIN
    DELETE FROM entries WHERE key = old.key;
END;
"""
_READ = "SELECT name, value FROM entries JOIN histories USING (key) WHERE key = ? AND expires_at > ?"
_RENEW = "INSERT INTO histories VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET expires_at = excluded.expires_at"
_DROP_SURPLUS = (
    "DELETE FROM histories WHERE key IN (SELECT key FROM (SELECT key, row_number()"
    " OVER (PARTITION BY agent ORDER BY expires_at DESC) AS place FROM histories) WHERE place > ?)"
)


class SqliteHistoryStore(SqliteStore, HistoryStore):
    is_erasable = is_busy = True

    def __init__(self, storage: SqliteStorage) -> None:
        self.database = Database(
            storage.folder / "history.db", _SCHEMA, FORMAT_VERSION, "the history of calls"
        )
        self._run, self._background = self.database.run, storage.background

    async def read(self, address: Address) -> dict[str, Entry]:
        return _unpacked(await self.database.in_thread(lambda: self._run(_READ, address.key, time.time())))

    async def change(self, address: Address, change: Change) -> dict[str, Entry]:
        return _unpacked(await self.database.change_in_thread(lambda: self._change(address, change)))

    def change_soon(self, address: Address, change: Change) -> asyncio.Future[bool]:
        async def write() -> bool:
            try:
                await self.database.change_in_thread(lambda: self._change(address, change))
            except ProxyError:
                return False
            return True

        return self._background.spawn(write())

    def _change(self, address: Address, change: Change) -> list[tuple[str, bytes]]:
        key, now = address.key, time.time()
        with self.database.transaction():
            self._run("DELETE FROM histories WHERE key = ? AND expires_at <= ?", key, now)
            stored = dict(self._run(_READ, key, now))
            if stored.keys() >= set(change.delete):
                for name in change.delete:
                    self._run("DELETE FROM entries WHERE key = ? AND name = ?", key, name)
                    del stored[name]
                for name, entry in change.put.items():
                    stored[name] = entry.packed()
                    self._run("REPLACE INTO entries VALUES (?, ?, ?)", key, name, stored[name])
                if change.put:
                    self._run(_RENEW, key, address.agent, now + address.lifetime)
        return list(stored.items())

    async def erase(self, callers: Sequence[str]) -> None:
        statement = "DELETE FROM histories WHERE key > ?1 AND key < ?1 || '~' RETURNING 1"
        for caller in callers if self.database.exists else ():
            if await self.database.write_in_thread(statement, caller[:OWNER_LENGTH]):
                self.database.has_remnants = True

    def expire(self) -> None:
        if self.database.exists:
            self.database.in_background(self._expire)

    def _expire(self) -> None:
        self._run("DELETE FROM histories WHERE expires_at <= ?", time.time())
        self._run(_DROP_SURPLUS, base.MAX_HISTORIES)
        self.database.erase_deleted()


def _unpacked(rows: list[tuple[str, bytes]]) -> dict[str, Entry]:
    return {name: Entry.unpack(value) for name, value in rows}
