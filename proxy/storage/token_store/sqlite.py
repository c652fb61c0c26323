"""The tokens in `tokens.db`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from proxy.storage import token_store
from proxy.storage.sqlite.backend import SqliteStorage, SqliteStore
from proxy.storage.sqlite.database import Database
from proxy.storage.token_store import DELETION_KEPT_FOR, Slot, Stored, StoreFull, TokenStore

FORMAT_VERSION = 1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS tokens (
    name TEXT PRIMARY KEY, share TEXT NOT NULL, version INTEGER NOT NULL, expires_at REAL NOT NULL, value BLOB
);
CREATE INDEX IF NOT EXISTS tokens_by_share ON tokens (share, expires_at) WHERE value IS NOT NULL;
CREATE TABLE IF NOT EXISTS leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, expires_at REAL NOT NULL);
"""
_COUNT = "SELECT count(*) FROM tokens WHERE share = ? AND expires_at > ? AND value IS NOT NULL"
_LEASE = (
    "INSERT INTO leases VALUES (?, ?, ?) ON CONFLICT DO UPDATE"
    " SET holder = excluded.holder, expires_at = excluded.expires_at"
    " WHERE holder = excluded.holder OR expires_at <= ?"
)


class SqliteTokenStore(SqliteStore, TokenStore):
    def __init__(self, storage: SqliteStorage) -> None:
        path = storage.folder / "tokens.db"
        self.database = Database(path, _SCHEMA, FORMAT_VERSION, "its OAuth tokens")
        self._run = self.database.run

    async def get(self, slot: Slot) -> Stored:
        return await self.database.in_thread(lambda: self._get(slot)) if self.database.exists else Stored()

    def _get(self, slot: Slot) -> Stored:
        query = "SELECT version, value FROM tokens WHERE name = ? AND expires_at > ?"
        return next(map(Stored._make, self._run(query, slot.name, time.time())), Stored())

    async def put(self, slot: Slot, value: bytes, lifetime: float, after: int | None = None) -> bool:
        def put() -> bool:
            with self._durably():
                found = self._get(slot)
                if after not in (None, found.version):
                    return found.value == value
                if (
                    not found.value
                    and self._run(_COUNT, slot.group, time.time())[0][0] >= token_store.MAX_TOKENS
                ):
                    raise StoreFull
                self._write(slot, found, value, lifetime)
                return True

        return await self.database.change_in_thread(put)

    async def delete(self, slot: Slot, after: int | None = None) -> bytes | None:
        def delete() -> bytes | None:
            with self._durably():
                found = self._get(slot)
                if not found.value or after not in (None, found.version):
                    return None
                self._write(slot, found, None, DELETION_KEPT_FOR)
            self.database.erase_deleted()
            return found.value

        return await self.database.change_in_thread(delete) if self.database.exists else None

    @contextmanager
    def _durably(self) -> Iterator[None]:
        """Runs a transaction that survives a power cut, as a refresh token must. A lease need not."""
        self._run("PRAGMA synchronous = FULL")
        try:
            with self.database.transaction():
                yield
        finally:
            self._run("PRAGMA synchronous = NORMAL")

    def _write(self, slot: Slot, before: Stored, value: bytes | None, lifetime: float) -> None:
        now = time.time()
        version = max(before.version + 1, round(now * 1000))
        row = slot.name, slot.group, version, now + lifetime, value
        self._run("REPLACE INTO tokens VALUES (?, ?, ?, ?, ?)", *row)

    async def all_of(self, kind: str) -> list[tuple[Slot, bytes]]:
        if not self.database.exists:
            return []
        query = "SELECT name, value FROM tokens WHERE name GLOB ? AND expires_at > ? AND value IS NOT NULL"
        rows = await self.database.run_in_thread(query, f"{kind}:*", time.time())
        return [(Slot.named(name), value) for name, value in rows]

    async def lease(self, slot: Slot, holder: str, seconds: float) -> Stored | None:
        def lease() -> Stored | None:
            with self.database.transaction():
                now = time.time()
                is_held = self.database.change(_LEASE, slot.name, holder, now + seconds, now)
                return self._get(slot) if is_held else None

        return await self.database.change_in_thread(lease)

    async def release(self, slot: Slot, holder: str) -> None:
        statement = "DELETE FROM leases WHERE name = ? AND holder = ?"
        await self.database.write_in_thread(statement, slot.name, holder)

    def expire(self) -> None:
        if self.database.exists:
            self.database.in_background(self._expire)

    def _expire(self) -> None:
        self._run("DELETE FROM leases WHERE expires_at <= ?", time.time())
        if self.database.change("DELETE FROM tokens WHERE expires_at <= ?", time.time()):
            self.database.erase_deleted()
