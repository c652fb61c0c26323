"""Moves the entries in `ledger.db` to Redis."""

from typing import Any

import orjson

from adapters import json_text
from proxy.features.approvals.store import base
from proxy.features.approvals.store.contents import PARTS, context_of
from proxy.features.approvals.store.redis import INDEXES, SCRIPT, key_name
from proxy.storage.encryption.cipher import KeyUnavailable
from proxy.storage.redis import erasures
from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.moving.mover import (
    FileMover,
    Row,
    Transfer,
    databases_using,
    lifetime_until,
)
from proxy.storage.redis.scripts import Command, Script, lua_of

_SCRIPT = Script(erasures.LUA, *SCRIPT.files, lua_of(__file__))
_MOVED_TEXTS = (
    "id",
    "kind",
    "scope",
    "key",
    "fingerprint",
    "state",
    "is_detached",
    "decided_by",
    "reason",
    "outcome",
    "tenant",
)
_MOVED_TIMES = (
    "created_at",
    "expires_at",
    "keep_for",
    "purge_at",
    "not_before",
    "announce_at",
    "delivered_at",
)


class LedgerMover(FileMover):
    """Adds the entries that Redis lacks, in such a way that no call is sent from both stores."""

    erase_statement = (
        "UPDATE entries SET snapshot = x'', summary = x'', ending = NULL,"
        " state = iif(state IN ('running', 'done', 'unknown'), 'unknown', 'expired')"
        " WHERE was_erased(id, snapshot, ending)"
    )

    def erasure_digests(self, *columns: Any) -> list[str]:
        entry_id, snapshot, ending = columns
        decrypted = self.storage.cipher.decrypt_if_encrypted
        try:
            return _erasure_digests(
                decrypted(snapshot, context_of(entry_id, "snapshot")),
                decrypted(ending or b"", context_of(entry_id, "ending")),
            )
        except KeyUnavailable:  # It may hold anything.
            return [erasures.BY_ANY_COMMAND, erasures.BY_ANY_CALL]

    def announce(self) -> None:
        """Keeps calls in flight from sending what a retry could send again through Redis."""
        for database in databases_using(self.path):
            database.is_being_moved = True

    async def copy(self, transfer: Transfer) -> None:
        """Copies the entries. An unsent call waits for the last copy, or both stores could send it."""
        unsent = "kind = 'keyed'" if transfer.is_last else "TRUE"
        query = (
            "SELECT *, NOT EXISTS (SELECT 1 FROM entries AS later WHERE later.key IS NULL AND"
            " later.scope = entries.scope AND later.fingerprint = entries.fingerprint"
            " AND later.kind = entries.kind"
            " AND later.created_at > entries.created_at) AS is_latest FROM entries WHERE purge_at > ?1"
            " AND state != 'expired' AND NOT (state IN ('pending', 'ready') AND"
            f" (expires_at <= ?1 OR {unsent}))"
        )
        async for rows in transfer.pages(query):
            replies = await transfer.send_all(map(self._adopt_command, rows))
            for row, claimed in zip(rows, replies, strict=True):
                if claimed:
                    members = orjson.loads(claimed)
                    name, lifetime = (
                        members["found_by" if row["key"] else "id"],
                        lifetime_until(row["purge_at"]),
                    )
                    self.storage.connection.backup.keep(
                        "claim", name, members, lifetime, row.get("agent", "")
                    )

    def _adopt_command(self, row: Row) -> Command:
        stored = {
            part: row[part] and self.storage.cipher.stored_anew(row[part], context_of(row["id"], part))
            for part in PARTS
        }
        return _adopt_command(row | stored, self.erasure_digests(row["id"], row["snapshot"], row["ending"]))


def _adopt_command(row: Row, digests: list[str]) -> Command:
    """Returns the command that adds a row of `ledger.db`. Its reply is what to back up of a sent call."""
    scope, call, key, kind = row["scope"], row["fingerprint"], row["key"], row["kind"]
    own_keys = {
        "found_by": key_name("key", scope, key) if key else key_name("call", scope, call, kind),
        "own": key_name("pending", scope),
        "twins": key_name("sent", scope, call),
    }
    members: dict[str, Any] = {name: str(row[name]) for name in _MOVED_TEXTS if row.get(name) is not None}
    members |= {name: milliseconds(row[name]) for name in _MOVED_TIMES if row[name] is not None}
    members |= own_keys | {"shown_for": milliseconds(base.EXPIRED_SHOWN_FOR) if kind != "keyed" else 0}
    ending = [] if row["ending"] is None else [row["ending"]]
    given = json_text.dump_plain(members), int(bool(key or row["is_latest"])), orjson.dumps(digests)
    indexes = (
        key_name("held", scope),
        f"held-by:{row.get('agent', '')}",
        key_name("approvals", row.get("tenant") or ""),
    )
    keys = [*INDEXES, f"entry:{row['id']}", *indexes, *own_keys.values(), erasures.KEY]
    return Command(_SCRIPT, ("adopt", *given, row["snapshot"], row["summary"], *ending), keys=keys)


def _erasure_digests(snapshot: bytes, result: bytes) -> list[str]:
    """Returns the digests of the erasures that may have changed this entry."""
    is_recalled = b'"updated_at":' in result and (b'{"value":' in result or b'[{"key":' in result)
    if is_recalled or b'"tool":"memory.' in snapshot:
        return [erasures.BY_ANY_COMMAND, erasures.BY_ANY_CALL]
    return [erasures.BY_ANY_COMMAND] if b'"collection":' in result and b'"source":' in result else []
