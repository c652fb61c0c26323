"""Moves the runs in `runs.db` to Redis."""

from pathlib import Path
from typing import Any

import orjson

from proxy.apps.runner.store.base import Slot
from proxy.apps.runner.store.redis import SCRIPT, keys_of, name_of
from proxy.storage.encryption.cipher import KeyUnavailable
from proxy.storage.redis import erasures
from proxy.storage.redis.backend import RedisStorage
from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.moving.mover import (
    FileMover,
    Row,
    Transfer,
    lifetime_until,
)
from proxy.storage.redis.scripts import Command, Script, lua_of

_SCRIPT = Script(erasures.LUA, *SCRIPT.files, lua_of(__file__))


class RunMover(FileMover):
    """Adds each run that Redis lacks, unless it may hold something that has been erased there."""

    erase_statement = "DELETE FROM runs WHERE was_erased(owner, agent, name, value)"

    def __init__(self, storage: RedisStorage, path: Path) -> None:
        super().__init__(storage, path)
        self._copied: dict[Slot, int] = {}
        """The version of each run that was copied while calls in flight could still change it."""

    def erasure_digests(self, *columns: Any) -> list[str]:
        slot, stored = Slot(*columns[:3]), columns[3]
        try:
            has_passages = b'"collection":' in self.storage.cipher.decrypt_if_encrypted(stored, slot.context)
        except KeyUnavailable:  # It may hold anything.
            has_passages = True
        return [erasures.of_owner(slot.owner), *([erasures.BY_ANY_COMMAND] if has_passages else [])]

    async def copy(self, transfer: Transfer) -> None:
        async for rows in transfer.pages("SELECT * FROM runs WHERE expires_at > ?1"):
            for row in rows:
                slot = Slot(row["owner"], row["agent"], row["name"])
                if await transfer.send(self._adopt_command(slot, row)) and not transfer.is_last:
                    self._copied[slot] = row["version"]

    def _adopt_command(self, slot: Slot, row: Row) -> Command:
        name, lifetime = name_of(slot), milliseconds(lifetime_until(row["expires_at"]))
        digests = orjson.dumps(self.erasure_digests(*slot, row["value"]))
        arguments = (
            "adopt_run",
            name,
            self._copied.get(slot, 0),
            self.storage.cipher.stored_anew(row["value"], slot.context),
            lifetime,
            row["version"],
            digests,
        )
        return Command(_SCRIPT, arguments, keys=[*keys_of(slot.owner, name), erasures.KEY])
