"""Moves the items and the marks of recent writes in `shelf.db` to Redis."""

import time

from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.moving.mover import (
    ROWS_AT_ONCE,
    FileMover,
    Row,
    Transfer,
    lifetime_until,
)
from proxy.storage.redis.scripts import Command, Script, lua_of
from proxy.storage.ttl_store import KINDS_OF_CALLS, Item, context_of
from proxy.storage.ttl_store.redis import SCRIPT, item_keys, mark_keys, put_arguments

_SCRIPT = Script(*SCRIPT.files, lua_of(__file__))
_TAKE = f"DELETE FROM things WHERE rowid IN (SELECT rowid FROM things LIMIT {ROWS_AT_ONCE}) RETURNING *"


class TtlMover(FileMover):
    """Adds the marks and items that Redis lacks.

    A failed call may be resumed only once, so items wait for the last copy, and leave the file first.
    """

    async def copy(self, transfer: Transfer) -> None:
        async for marks in transfer.pages("SELECT * FROM writes WHERE expires_at > ?1"):
            await transfer.send_all(map(_mark_command, marks))
        while transfer.is_last and (rows := await transfer.fetch(_TAKE)):
            await transfer.send_all(
                _item_command(
                    kind, name, scope, Item(self._stored_anew(kind, name, value), expires_at, *agent)
                )
                for kind, name, scope, expires_at, value, *agent in rows
                if expires_at > time.time()
            )

    def _stored_anew(self, kind: str, name: str, value: bytes) -> bytes:
        """Returns an item's value as the fleet stores it, since the fleet lacks a generated key."""
        cipher, context = self.storage.cipher, context_of(kind, name)
        return (
            cipher.stored_anew(value, context)
            if context and kind in KINDS_OF_CALLS
            else cipher.reencrypted(value)
        )


def _mark_command(row: Row) -> Command:
    lifetime = milliseconds(lifetime_until(row["expires_at"]))
    return Command(SCRIPT, ("begin_write", lifetime), keys=mark_keys(row["id"]))


def _item_command(kind: str, name: str, scope: str, item: Item) -> Command:
    arguments = "adopt_item", *put_arguments(kind, name, scope, item)
    return Command(_SCRIPT, arguments, keys=item_keys(kind, name, item.agent))
