"""The histories in `history.db`."""

import asyncio
import json
import time
from collections.abc import Sequence
from functools import partial

from adapters import json_text
from proxy.errors import ProxyError
from proxy.features.history.store import base
from proxy.features.history.store.base import OWNER_LENGTH, Address, HistoryStore
from proxy.policy.history import Change, Entry
from proxy.storage.sqlite.backend import SqliteStorage, SqliteStore
from proxy.storage.sqlite.batches import Batches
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
# A history is read as the members of one JSON object, since each row would take the interpreter's lock.
_READ = (
    "SELECT group_concat(json_quote(name) || ':' || value) FROM entries JOIN histories USING (key)"
    " WHERE key = ? AND expires_at > ?"
)
_NAMED = "FROM entries WHERE key = ? AND name IN (SELECT value FROM json_each(?))"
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
        self._reads, self._changes = Batches(self.database, only_reads=True), Batches(self.database)

    async def read(self, address: Address) -> dict[str, Entry]:
        return _unpacked(await self._reads.submit(partial(self._read, address)))

    async def change(self, address: Address, change: Change) -> dict[str, Entry]:
        def change_and_read() -> str | None:
            self._change(address, change)
            return self._read(address)

        return _unpacked(await self._changes.submit(change_and_read))

    def change_soon(self, address: Address, change: Change) -> asyncio.Future[bool]:
        changed = self._changes.submit(partial(self._change, address, change))

        async def is_made() -> bool:
            try:
                await changed
            except ProxyError:
                return False
            return True

        return self._background.spawn(is_made())

    def _read(self, address: Address) -> str | None:
        members: str | None = self._run(_READ, address.key, time.time())[0][0]
        return members

    def _change(self, address: Address, change: Change) -> None:
        key, now = address.key, time.time()
        self._run("DELETE FROM histories WHERE key = ? AND expires_at <= ?", key, now)
        if change.delete:
            names = json.dumps(change.delete)
            if self._run(f"SELECT count(*) {_NAMED}", key, names)[0][0] < len(set(change.delete)):
                return
            self._run(f"DELETE {_NAMED}", key, names)
        for name, entry in change.put.items():
            self._run("REPLACE INTO entries VALUES (?, ?, ?)", key, name, entry.packed())
        if change.put:
            self._run(_RENEW, key, address.agent, now + address.lifetime)

    async def close(self) -> None:
        await self._changes.finish()
        await super().close()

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


def _unpacked(members: str | None) -> dict[str, Entry]:
    stored = json_text.parse_own(f"{{{members or ''}}}".encode())
    return {name: Entry(*fields) for name, fields in stored.items()}
