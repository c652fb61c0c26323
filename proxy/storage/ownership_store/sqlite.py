"""The ownership store in `state.db`."""

import json
import time
from functools import partial

from adapters.json_text import JsonObject
from proxy.storage import ownership_store
from proxy.storage.ownership_store import UNCLAIMED, Ownership, OwnershipStore, plain
from proxy.storage.sqlite.backend import SqliteStorage, SqliteStore
from proxy.storage.sqlite.database import Database

FORMAT_VERSION = 2
_MIGRATIONS = {1: "ALTER TABLE owners ADD agent TEXT NOT NULL DEFAULT ''"}
_SCHEMA = """
CREATE TABLE IF NOT EXISTS owners (
    id TEXT PRIMARY KEY, owner TEXT NOT NULL, reader TEXT NOT NULL, upstream TEXT NOT NULL,
    model TEXT NOT NULL, owed TEXT NOT NULL, estimate TEXT, used_at REAL NOT NULL,
    agent TEXT NOT NULL DEFAULT ''
);
CREATE INDEX IF NOT EXISTS owners_by_age ON owners (used_at);
"""


class SqliteOwnershipStore(SqliteStore, OwnershipStore):
    def __init__(self, storage: SqliteStorage) -> None:
        self.database = Database(
            storage.folder / "state.db",
            _SCHEMA,
            FORMAT_VERSION,
            "who owns a stored id",
            migrations=_MIGRATIONS,
        )
        self._run = self.database.run

    async def look_up(self, ids: list[str], agent: str = "") -> dict[str, Ownership]:
        rows = await self.database.run_in_thread(
            "UPDATE owners SET used_at = ? WHERE id IN (SELECT value FROM json_each(?))"
            " RETURNING id, owner, reader, upstream, model, owed, agent",
            time.time(),
            json.dumps([plain(each) for each in ids]),
        )
        found = {row[0]: Ownership._make([*row[1:5], json.loads(row[5]), row[6]]) for row in rows}
        return {each: found[plain(each)] for each in ids if plain(each) in found}

    async def keep(
        self, stored_id: str, ownership: Ownership, pending_items: list[JsonObject] | None = None
    ) -> None:
        await self.database.write_in_thread(
            "INSERT INTO owners (id, owner, reader, upstream, model, owed, used_at, agent)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE"
            " SET owner = excluded.owner, model = excluded.model, owed = iif(?, excluded.owed, owed)"
            " WHERE owner IN (excluded.owner, ?)",
            plain(stored_id),
            *ownership[:4],
            json.dumps(pending_items or []),
            time.time(),
            ownership.agent,
            pending_items is not None,
            UNCLAIMED,
        )

    async def forget(self, stored_id: str) -> None:
        await self.database.write_in_thread("DELETE FROM owners WHERE id = ?", plain(stored_id))

    async def note_estimate(self, stored_id: str, input_tokens: int, output_tokens: int) -> None:
        await self.database.change_in_thread(
            lambda: self._note_estimate(stored_id, (input_tokens, output_tokens))
        )

    def _note_estimate(self, stored_id: str, estimate: tuple[int, int]) -> None:
        self._run("UPDATE owners SET estimate = ? WHERE id = ?", json.dumps(estimate), plain(stored_id))

    async def take_estimate(self, stored_id: str) -> tuple[int, int] | None:
        return await self.database.change_in_thread(
            lambda: self._take_estimate(stored_id), undo=partial(self._note_estimate, stored_id)
        )

    def _take_estimate(self, stored_id: str) -> tuple[int, int] | None:
        rows = self._run("SELECT estimate FROM owners WHERE id = ? AND estimate NOT NULL", plain(stored_id))
        take = "UPDATE owners SET estimate = NULL WHERE id = ? AND estimate NOT NULL RETURNING 1"
        return tuple(json.loads(rows[0][0])) if rows and self._run(take, plain(stored_id)) else None

    def expire(self) -> None:
        if self.database.path.exists():
            self.database.in_background(self._expire)

    def _expire(self) -> None:
        self._run("DELETE FROM owners WHERE used_at <= ?", time.time() - ownership_store.RETENTION)
        for (agent,) in self._run(
            "SELECT agent FROM owners GROUP BY agent HAVING count(*) > ?", ownership_store.MAX_IDS
        ):
            self._run(
                "DELETE FROM owners WHERE agent = ?1 AND used_at <="
                " (SELECT used_at FROM owners WHERE agent = ?1 ORDER BY used_at DESC LIMIT 1 OFFSET ?2)",
                *(agent, ownership_store.MAX_IDS),
            )
