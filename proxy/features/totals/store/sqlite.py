"""The running totals in `totals.db`, which all sidecars on one state folder share."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from proxy.features.totals.store.base import MAX_PROPOSALS, Reading, Stage, TotalStore
from proxy.storage.sqlite.backend import SqliteStorage, SqliteStore
from proxy.storage.sqlite.batches import Batches
from proxy.storage.sqlite.database import Database

if TYPE_CHECKING:
    from proxy.policy.totals import Charge

FORMAT_VERSION = 1
# An amount is decimal text, since it can exceed 64 bits. `origin` tells this file's slots apart in Redis.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS fields (
    counter TEXT, name TEXT, value TEXT NOT NULL, expiry INTEGER NOT NULL, PRIMARY KEY (counter, name)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS origin AS SELECT lower(hex(randomblob(6))) AS id;
"""
_PUT = "REPLACE INTO fields VALUES (?, ?, ?, ?)"


class _Counter:
    """One counter within a transaction, with the slot and the proposals that one charge concerns."""

    def __init__(self, database: Database, charge: Charge, now: float) -> None:
        self._run, self._key, self._amount = database.run, charge.counter, charge.amount
        self._expiry, self._now = charge.expiry_at(now), now * 1000
        self.slot, self._proposal = f"slot:{self._expiry}", f"proposal:{charge.proposal}"
        query = "SELECT name, value FROM fields WHERE counter = ? AND name IN ('sum', ?, ?)"
        fields = dict(self._run(query, self._key, self.slot, self._proposal))
        self.sum, self._due, self._last = map(int, fields.get("sum", "0 0 0").split())
        self._in_slot = int(fields.get(self.slot, 0))
        self.proposals = [each for each in fields.get(self._proposal, "").split() if self._is_live(each)]
        if self.sum and self._due <= self._now:
            self._expire()

    def _is_live(self, slot: str) -> bool:
        return _expiry_of(slot) > self._now

    def _expire(self) -> None:
        self._run("DELETE FROM fields WHERE counter = ? AND expiry <= ?", self._key, self._now)
        query = "SELECT value, expiry FROM fields WHERE counter = ? AND name GLOB 'slot:*'"
        slots = self._run(query, self._key)
        self.sum = sum(int(value) for value, _ in slots)
        self._due = min((expiry for _, expiry in slots), default=0)
        self._write_sum()

    def _write_sum(self) -> None:
        self._run(_PUT, self._key, "sum", f"{self.sum} {self._due} {self._last}", self._last)

    def add(self) -> None:
        self._due = min(self._due, self._expiry) if self.sum else self._expiry
        self.sum, self._last = self.sum + self._amount, max(self._last, self._expiry)
        self._run(
            f"{_PUT}, (?1, 'sum', ?, ?)",
            *(self._key, self.slot, str(self._in_slot + self._amount), self._expiry),
            *(f"{self.sum} {self._due} {self._last}", self._last),
        )

    def subtract(self, slot: str) -> None:
        query = "SELECT value FROM fields WHERE counter = ? AND name = ? AND expiry > ?"
        for (value,) in self._run(query, self._key, slot, self._now):
            left = max(int(value) - self._amount, 0)
            self.sum -= int(value) - left
            self._in_slot = left if slot == self.slot else self._in_slot
            self._run(_PUT, self._key, slot, str(left), _expiry_of(slot))
            self._write_sum()

    def note_proposal(self) -> None:
        self.proposals = [*self.proposals, self.slot][-MAX_PROPOSALS:]
        self._write_proposals()

    def withdraw_proposal(self) -> None:
        if self.proposals:
            self.subtract(self.proposals.pop())
            self._write_proposals()

    def _write_proposals(self) -> None:
        expiry = max(map(_expiry_of, self.proposals), default=0)
        self._run(_PUT, self._key, self._proposal, " ".join(self.proposals), expiry)


def _expiry_of(slot: str) -> int:
    return int(slot.removeprefix("slot:"))


class SqliteTotalStore(SqliteStore, TotalStore):
    def __init__(self, storage: SqliteStorage) -> None:
        # Each call writes a whole page to the log, and its rows are short.
        self.database = Database(
            storage.folder / "totals.db", _SCHEMA, FORMAT_VERSION, "the running totals", page_size=1024
        )
        self._batches = Batches(self.database)

    async def read(self, charges: Sequence[Charge], stage: Stage) -> Reading:
        return await self._batches.submit(partial(self._add, charges, stage, ()))

    async def add(self, charges: Sequence[Charge], stage: Stage, expected: Sequence[int] | None) -> Reading:
        def undo(reading: Reading) -> None:
            if reading.slots is not None:
                is_noted = stage == "propose" and any(each.proposal for each in charges)
                self._take_out(charges, None if is_noted else reading.slots)

        return await self._batches.submit(partial(self._add, charges, stage, expected), undo)

    def _add(self, charges: Sequence[Charge], stage: Stage, expected: Sequence[int] | None) -> Reading:
        now = time.time()
        pairs = [(_Counter(self.database, each, now), each) for each in charges]
        replaces = [stage == "execute" and bool(counter.proposals) for counter, _ in pairs]
        sums = [
            counter.sum + (0 if is_replacing else charge.amount)
            for (counter, charge), is_replacing in zip(pairs, replaces, strict=True)
        ]
        if expected is not None and expected != sums:
            return Reading(sums, any(replaces))
        for counter, charge in pairs:
            if not charge.amount:
                continue
            if stage == "execute":
                counter.withdraw_proposal()
            counter.add()
            if stage == "propose" and charge.proposal:
                counter.note_proposal()
        return Reading(sums, any(replaces), [counter.slot for counter, _ in pairs])

    def give_back(self, charges: Sequence[Charge], slots: Sequence[str]) -> asyncio.Future[Any]:
        return self._batches.submit(partial(self._take_out, charges, slots))

    def withdraw_proposal(self, charges: Sequence[Charge]) -> asyncio.Future[Any]:
        return self._batches.submit(partial(self._take_out, charges, None))

    def _take_out(self, charges: Sequence[Charge], slots: Sequence[str] | None) -> None:
        """Subtracts the charges from these slots, or else from those of their proposal."""
        for position, charge in enumerate(charges):
            counter = _Counter(self.database, charge, time.time())
            if slots is None:
                counter.withdraw_proposal()
            else:
                counter.subtract(slots[position])

    async def close(self) -> None:
        await self._batches.finish()
        await super().close()

    def expire(self) -> None:
        if self.database.exists:
            statement = "DELETE FROM fields WHERE expiry <= ?"
            self.database.in_background(lambda: self.database.run(statement, time.time() * 1000))
