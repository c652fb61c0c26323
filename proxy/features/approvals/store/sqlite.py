"""The ledger in `ledger.db`. Each write is on disk before it counts."""

import json
import time
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import Any

import orjson

from proxy.errors import ProxyError
from proxy.features.approvals.store import base
from proxy.features.approvals.store.base import Entry, Ledger, State
from proxy.features.approvals.store.contents import PARTS, context_of
from proxy.shares import share_of
from proxy.storage.ids import new_id
from proxy.storage.sqlite.backend import SqliteStorage, SqliteStore
from proxy.storage.sqlite.batches import Batches
from proxy.storage.sqlite.bytes_by_agent import BytesByAgent
from proxy.storage.sqlite.database import Database

FORMAT_VERSION = 3
_MIGRATIONS = {
    1: "ALTER TABLE entries ADD agent TEXT NOT NULL DEFAULT ''",
    2: "ALTER TABLE entries ADD tenant TEXT",
}
MAX_BYTES = 1024**3
_SEARCHED_AT_ONCE = 200
"""The number of entries that a search reads at a time, so that calls can use the ledger in between."""
_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (
    id TEXT PRIMARY KEY, kind TEXT NOT NULL, scope TEXT NOT NULL, key TEXT, fingerprint TEXT NOT NULL,
    state TEXT NOT NULL, is_detached INTEGER NOT NULL, created_at REAL NOT NULL, expires_at REAL NOT NULL,
    keep_for REAL NOT NULL, purge_at REAL NOT NULL, not_before REAL NOT NULL DEFAULT 0, announce_at REAL,
    decided_by TEXT, reason TEXT, delivered_at REAL, outcome TEXT,
    summary BLOB NOT NULL, snapshot BLOB NOT NULL, ending BLOB, agent TEXT NOT NULL DEFAULT '',
    tenant TEXT, UNIQUE (scope, key)
);
CREATE INDEX IF NOT EXISTS entries_by_call ON entries (scope, fingerprint);
CREATE INDEX IF NOT EXISTS entries_by_state ON entries (state);
CREATE INDEX IF NOT EXISTS entries_by_age ON entries (purge_at);
"""
# `?1` is always the time. While an entry runs, `not_before` is the end of its lease.
_STATE = (
    "CASE WHEN state = 'running' AND not_before < ?1 THEN 'unknown'"
    " WHEN state IN ('pending', 'ready') AND expires_at <= ?1 THEN 'expired' ELSE state END"
)
_COLUMNS = (
    f"kind, scope, key, fingerprint, snapshot, is_detached, id, {_STATE},"
    " created_at, expires_at, decided_by, reason, outcome, tenant"
)
_IN_BRIEF = _COLUMNS.replace("snapshot", "summary")
_ROW_OVERHEAD = 512
_SIZE = f"{_ROW_OVERHEAD} + length(summary) + length(snapshot) + coalesce(length(ending), 0)"


class SqliteLedger(SqliteStore, Ledger):
    """The ledger of the sidecars on one state folder. Each change of state is one conditional statement."""

    is_erasable = is_busy = True

    def __init__(self, storage: SqliteStorage) -> None:
        super().__init__(storage.cipher)
        holds = "its record of approvals and keyed calls"
        self.database = Database(
            storage.folder / "ledger.db",
            _SCHEMA,
            FORMAT_VERSION,
            holds,
            is_durable=True,
            migrations=_MIGRATIONS,
        )
        self._bytes = BytesByAgent(self.database, "entries", _SIZE)
        self._look_ups = Batches(self.database, only_reads=True)

    @property
    def exists(self) -> bool:
        return self.database.exists

    def context_of_plain(self, row: Mapping[str, Any], column: str) -> str:
        return context_of(row["id"], column)

    async def open(
        self, draft: Entry, *, expires: float, keep_for: float, rejoin: float
    ) -> tuple[Entry, bool]:
        if draft.snapshot:
            await self._contents.prepare()
        entry, is_new = await self.database.in_thread(lambda: self._open(draft, expires, keep_for, rejoin))
        if is_new:
            self._wake(entry.id)
        return entry, is_new

    def _open(self, draft: Entry, expires: float, keep_for: float, rejoin: float) -> tuple[Entry, bool]:
        with self.database.transaction():
            if draft.key:
                self._run(
                    "UPDATE entries SET key = NULL, expires_at = min(expires_at, ?1)"
                    f" WHERE scope = ?2 AND key = ?3 AND ({_STATE} = 'expired'"
                    " OR (?4 != 'keyed' AND kind = 'keyed' AND state = 'ready'))",
                    *(draft.scope, draft.key, draft.kind),
                )
            found = self._select(*_joined_by(draft, rejoin))
            entry = found[0] if found else self._insert(draft, expires, keep_for)
        return self._decrypted(entry), not found

    async def find(self, draft: Entry, *, rejoin: float) -> Entry | None:
        work = partial(self._select, *_joined_by(draft, rejoin), columns=_IN_BRIEF)
        return next(map(self._decrypted, await self._look_ups.submit(work)), None) if self.exists else None

    def _insert(self, draft: Entry, expires: float, keep_for: float) -> Entry:
        entry_id = new_id("apr")
        draft = draft._replace(
            snapshot=self._contents.encrypted(entry_id, "snapshot", draft.snapshot),
            summary=self._contents.encrypted(entry_id, "summary", draft.summary),
        )
        if not self._bytes.has_room(draft.agent, _ROW_OVERHEAD + len(draft.snapshot), MAX_BYTES):
            raise ProxyError(
                "STATE_UNAVAILABLE", "The store of results is full; shorten idempotency.retention."
            )
        if draft.kind != "keyed":
            ((waiting, own, of_agent),) = self._run(
                "SELECT count(*), total(scope = ?2), total(agent = ?3) FROM entries"
                " WHERE state = 'pending' AND expires_at > ?1",
                *(draft.scope, draft.agent),
            )
            is_full = waiting >= base.MAX_PENDING and of_agent >= share_of(base.MAX_PENDING)
            if is_full or own >= base.MAX_PENDING_PER_CALLER:
                raise base.too_many_pending()
        (row,) = self._run(
            "INSERT INTO entries (kind, scope, key, fingerprint, snapshot, is_detached, id, state,"
            " created_at, expires_at, keep_for, purge_at, announce_at, summary, agent, tenant)"
            " VALUES (?2, ?3, ?4, ?5, ?6, ?7, ?8,"
            " iif(?2 = 'keyed', 'ready', 'pending'), ?1, ?1 + ?9, ?10, ?1 + ?9 + ?11, ?1, ?12, ?13, ?14)"
            f" RETURNING {_COLUMNS}",
            *(*draft[:6], entry_id, expires, keep_for, base.EXPIRED_SHOWN_FOR),
            *(draft.summary, draft.agent, draft.tenant),
        )
        return Entry(*row)

    async def _stored(self, entry_id: str) -> Entry | None:
        return next(iter(await self._find("id = ?2", entry_id)), None)

    async def states(self, entry_ids: Sequence[str]) -> Sequence[str]:
        query = f"SELECT id, {_STATE} FROM entries WHERE id IN (SELECT value FROM json_each(?2))"
        found = dict(
            await self.database.in_thread(lambda: self._run(query, orjson.dumps(entry_ids).decode()))
        )
        return [found.get(each, "expired") for each in entry_ids]

    async def _stored_ending(self, entry_id: str) -> bytes | None:
        rows = await self.database.in_thread(
            lambda: self._run("SELECT ending FROM entries WHERE id = ?2", entry_id)
        )
        return rows[0][0] if rows else None

    async def approvals(self, state: State | None, tenant: str | None = None) -> list[Entry]:
        condition = (
            f"kind != 'keyed' AND coalesce({_STATE} = ?2, TRUE) AND coalesce(tenant = ?3, TRUE)"
            " ORDER BY created_at DESC LIMIT ?4"
        )
        found = await self._find(condition, state, tenant, base.most_listed(state), columns=_IN_BRIEF)
        return await self.database.in_thread(lambda: list(map(self._listed, found))) if found else []

    async def count_pending(self) -> int:
        query = "SELECT count(*) FROM entries WHERE state = 'pending' AND expires_at > ?1"
        return int((await self.database.in_thread(lambda: self._run(query)))[0][0]) if self.exists else 0

    async def has_sent(self, draft: Entry) -> bool:
        condition = "scope = ?2 AND fingerprint = ?3 AND state IN ('running', 'done', 'unknown') LIMIT 1"
        return bool(await self._find(condition, draft.scope, draft.fingerprint, columns=_IN_BRIEF))

    async def _decide(
        self, entry_id: str, state: State, by: str, reason: str | None, stored_snapshot: bytes
    ) -> Entry | None:
        before = "'pending'" if state == "ready" else "'pending', 'ready'"
        changes = (
            "state = ?3, decided_by = ?4, reason = ?5, purge_at = iif(?3 = 'rejected', expires_at, purge_at)"
        )
        condition = f"{_STATE} IN ({before}) AND coalesce(snapshot = ?6, TRUE)"
        return await self._transition(
            entry_id, condition, changes, state, by, reason, stored_snapshot or None
        )

    async def claim(self, entry_id: str) -> bool:
        await self._contents.prepare()
        self._refuse_if_being_moved()
        changes = "state = 'running', not_before = ?1 + ?3, purge_at = ?1 + keep_for"
        if is_ours := bool(await self._transition(entry_id, f"{_STATE} = 'ready'", changes, base.LEASE)):
            self._running.add(entry_id)
        return is_ours

    async def use_up(self, entry_id: str, ending: bytes) -> bool:
        self._refuse_if_being_moved()
        changes = "state = 'done', outcome = 'ok', ending = ?3, delivered_at = ?1, purge_at = ?1 + keep_for"
        stored = self._contents.encrypted(entry_id, "ending", ending)
        return bool(await self._transition(entry_id, f"{_STATE} = 'ready'", changes, stored))

    def _refuse_if_being_moved(self) -> None:
        """Raises ProxyError during a move, since Redis would miss the claim and let a retry pass."""
        if self.database.is_being_moved:
            message = "Sidegate is moving its state to Redis, so this call was not sent. Try again."
            raise ProxyError("STATE_UNAVAILABLE", message, retry_after=1)

    async def release(self, entry_id: str, *, retry_in: float | None) -> None:
        self._running.discard(entry_id)
        changes = (
            "state = 'ready', is_detached = ?3 NOT NULL, not_before = ?1 + coalesce(?3, 0),"
            " purge_at = expires_at + ?4"
        )
        await self._transition(entry_id, "state = 'running'", changes, retry_in, base.EXPIRED_SHOWN_FOR)

    async def reopen(self, entry_id: str, snapshot: bytes, summary: bytes) -> None:
        self._running.discard(entry_id)
        changes = (
            "state = 'pending', snapshot = ?3, summary = ?4, decided_by = NULL, reason = NULL,"
            " not_before = 0, announce_at = ?1, purge_at = expires_at + ?5"
        )
        stored = (
            self._encrypted(entry_id, "snapshot", snapshot),
            self._encrypted(entry_id, "summary", summary),
        )
        await self._transition(
            entry_id, "state IN ('ready', 'running')", changes, *stored, base.EXPIRED_SHOWN_FOR
        )

    async def finish(self, entry_id: str, ending: bytes | None, outcome: str, *, is_delivered: bool) -> None:
        self._running.discard(entry_id)
        changes = (
            "state = iif(?3 IS NULL, 'unknown', iif(?5 = 'refused', ?5, 'done')), ending = ?3, outcome = ?5,"
            " purge_at = ?1 + keep_for, delivered_at = iif(?4, ?1, NULL)"
        )
        stored = self._encrypted(entry_id, "ending", ending)
        await self._transition(entry_id, "state = 'running'", changes, stored, is_delivered, outcome)

    async def note_delivered(self, entry_id: str) -> None:
        await self._transition(entry_id, "delivered_at IS NULL", "delivered_at = ?1")

    async def renew_leases(self) -> None:
        if running := list(self._running):
            marks = ", ".join(f"?{number + 3}" for number in range(len(running)))
            statement = f"UPDATE entries SET not_before = ?1 + ?2 WHERE state = 'running' AND id IN ({marks})"
            await self.database.in_thread(lambda: self._run(statement, base.LEASE, *running))

    async def unattended(self) -> list[Entry]:
        found = await self._find("state = 'ready' AND is_detached AND not_before <= ?1 AND expires_at > ?1")
        return self._readable(entry for entry in found if entry.id not in self._waiters)

    async def take_unannounced(self, again_in: float) -> list[Entry]:
        statement = (
            "UPDATE entries SET announce_at = ?1 + ?2"
            f" WHERE state = 'pending' AND expires_at > ?1 AND announce_at <= ?1 RETURNING {_IN_BRIEF}"
        )
        return self._readable(
            starmap(Entry, await self.database.in_thread(lambda: self._run(statement, again_in)))
        )

    async def note_announced(self, entry_id: str) -> None:
        await self._transition(entry_id, "TRUE", "announce_at = NULL")

    async def purge(self) -> list[Entry]:
        return await self.database.in_thread(self._purge)

    def _purge(self) -> list[Entry]:
        expired = self._run(
            "UPDATE entries SET state = 'expired', snapshot = x'', summary = x''"
            f" WHERE state IN ('pending', 'ready') AND expires_at <= ?1 RETURNING {_COLUMNS}"
        )
        deleted = self._run(f"DELETE FROM entries WHERE purge_at <= ?1 AND {_STATE} != 'running' RETURNING 1")
        if expired or deleted:
            self.database.erase_deleted()
        return [entry for entry in starmap(Entry, expired) if entry.kind != "keyed"]

    async def ids_containing(self, mark: bytes, scopes: list[str] | None = None) -> list[str]:
        query = (
            "SELECT id, iif(is_wanted, snapshot, x''), iif(is_wanted, ending, NULL) FROM"
            " (SELECT *, ?3 = 'null' OR scope IN (SELECT value FROM json_each(?3)) AS is_wanted FROM entries)"
            " WHERE id > ?1 ORDER BY id LIMIT ?2"
        )
        found, last = list[str](), ""
        while self.exists and (
            rows := await self._search(mark, query, last, _SEARCHED_AT_ONCE, json.dumps(scopes))
        ):
            found += [entry_id for entry_id, has_mark in rows if has_mark]
            last = rows[-1][0]
        return found

    async def held_ids(self, scopes: list[str], mark: bytes) -> list[str]:
        query = (
            "SELECT id, snapshot FROM entries WHERE scope IN (SELECT value FROM json_each(?))"
            " AND kind != 'keyed'"
        )
        rows = await self._search(mark, query, json.dumps(scopes)) if self.exists else []
        return [entry_id for entry_id, has_mark in rows if has_mark]

    async def _search(self, mark: bytes, query: str, *values: object) -> list[tuple[str, bool]]:
        """Returns the id of each row, and whether the stored parts that follow it may hold the mark."""
        return await self.database.in_thread(
            lambda: [
                (entry_id, self._contents.may_hold(entry_id, mark, *parts))
                for entry_id, *parts in self.database.each(query, *values)
            ]
        )

    async def overwrite(
        self,
        entry_id: str,
        *,
        snapshot: bytes | None = None,
        summary: bytes | None = None,
        ending: bytes | None,
    ) -> None:
        statement = (
            "UPDATE entries SET snapshot = coalesce(?, snapshot), summary = coalesce(?, summary),"
            " ending = coalesce(?, ending) WHERE id = ?"
        )
        stored = map(partial(self._encrypted, entry_id), PARTS, (snapshot, summary, ending))
        await self.database.write_in_thread(statement, *stored, entry_id)
        self.database.has_remnants = True

    async def _transition(self, entry_id: str, condition: str, changes: str, *values: object) -> Entry | None:
        """Changes an entry if it meets the condition, wakes its waiters, and returns it."""
        statement = f"UPDATE entries SET {changes} WHERE id = ?2 AND {condition} RETURNING {_COLUMNS}"
        rows = await self.database.in_thread(lambda: self._run(statement, entry_id, *values))
        if rows:
            self._wake(entry_id)
        return Entry(*rows[0]) if rows else None

    async def _find(self, condition: str, *values: object, columns: str = _COLUMNS) -> list[Entry]:
        return (
            await self.database.in_thread(lambda: self._select(condition, *values, columns=columns))
            if self.exists
            else []
        )

    def _select(self, condition: str, *values: object, columns: str = _COLUMNS) -> list[Entry]:
        return [Entry(*row) for row in self._run(f"SELECT {columns} FROM entries WHERE {condition}", *values)]

    def _run(self, statement: str, *values: object) -> list[Any]:
        return self.database.run(statement, time.time(), *values)


def _joined_by(draft: Entry, rejoin: float) -> tuple[Any, ...]:
    """Returns the condition that finds the entry which a call joins, followed by its values."""
    if draft.key:
        return f"scope = ?2 AND key = ?3 AND {_STATE} != 'expired'", draft.scope, draft.key
    return (
        f"scope = ?2 AND fingerprint = ?3 AND kind = ?4 AND key IS NULL AND {_STATE} != 'expired'"
        " AND coalesce(delivered_at + iif(state = 'refused', 0, ?5) > ?1, TRUE)"
        " ORDER BY created_at DESC LIMIT 1",
        *(draft.scope, draft.fingerprint, draft.kind, rejoin),
    )
