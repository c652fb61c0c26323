"""The quota store of a fleet.

One command admits a call, and one settles it. During an outage, this sidecar counts in its own memory.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import orjson

from proxy.errors import ProxyError
from proxy.features.quotas.reservations import (
    CONCURRENT,
    MONEY,
    Bill,
    QuotaCounter,
    Reading,
    Reservation,
    SessionDelta,
    SessionKey,
    Totals,
)
from proxy.features.quotas.runaway.sessions import Progress
from proxy.features.quotas.store import bills
from proxy.features.quotas.store.base import QuotaStore, Row
from proxy.features.quotas.store.bills import Lease
from proxy.features.quotas.store.local_counters import LocalCounters
from proxy.features.quotas.store.redis import arguments
from proxy.features.quotas.store.redis.arguments import SCRIPT
from proxy.features.quotas.store.redis.known_spend import KnownSpend, lifetime_of
from proxy.features.quotas.store.redis.settlements import Identity, Settlements
from proxy.storage.journal import Journal, folder_of
from proxy.storage.losses import Loss
from proxy.storage.redis.backend import RedisStorage
from proxy.storage.redis.connection import Overloaded, milliseconds, unavailable
from proxy.storage.redis.scripts import Command, Keys

_RENEWALS_PER_LEASE = 4
_RENEWED_AT_ONCE = 500
_RECOVERED_AT_ONCE = 16
_OF_MANY_AT_ONCE = 4


@dataclass(slots=True)
class _Receipt:
    """This sidecar's record of a reservation that it has sent to Redis."""

    leases: list[Lease]
    reply: "asyncio.Task[Any]"
    renewed_at: float


class RedisQuotaStore(QuotaStore):
    """The quota store that counts in Redis, and in this process's memory during an outage."""

    def __init__(self, storage: RedisStorage) -> None:
        state = storage.config.state
        super().__init__(Journal(folder_of(state.dir, state.namespace)))
        self._storage = storage
        self._connection = storage.connection
        self._local = storage.process_state(LocalCounters)
        self._numbers = itertools.count(1)
        self._receipts: dict[Reservation, _Receipt] = {}
        self._releasing: set[asyncio.Task[Any]] = set()
        """The settlements under way that give back a lease."""
        self._settlements = Settlements(self.journal, lambda: storage.config)
        self._known = KnownSpend(self._connection.backup)
        self._turns_of_many = asyncio.Semaphore(_OF_MANY_AT_ONCE)
        self._connection.on_catch_up.append(self._settlements.take_deferred)
        self._connection.on_loss.append(self._restore)
        self._connection.on_close.append(self._known.save)

    def now(self) -> float:
        return self._connection.now()

    @property
    def reservations(self) -> int:
        return len(self._receipts) + len(self._local.leases)

    async def admit(self, reservation: Reservation) -> None:
        if not reservation.counters and not reservation.step:
            reservation.is_admitted = True
            return
        try:
            releasing = set(self._releasing)
            await self._send_reservation(reservation)
            if releasing and any(each.held for each in reservation.blocked_by):
                # An SDK sends its next call at a stream's last event, and must not meet its own reservation.
                await asyncio.wait(releasing)
                await self._send_reservation(reservation)
        except Overloaded:
            raise
        except ProxyError:
            self._admit_alone(reservation)

    async def _send_reservation(self, reservation: Reservation) -> None:
        """Sends a reservation to Redis, and writes the reply into it."""
        reservation.blocked_by = ()
        if not self._connection.is_up:
            raise unavailable()
        name, keys = f"{reservation.margin}~{self.journal.id}-{next(self._numbers)}", Keys()
        given = arguments.for_admission(reservation, name, self._lease_ms, keys)
        command = Command(SCRIPT, ("admit", orjson.dumps(given)), keys=keys)
        reply = self._connection.spawn(self._connection.send(command))
        held = [counter for counter in reservation.counters if counter.measure >= CONCURRENT]
        if held:
            leases = [(counter.key, f"{name}:{reservation.holds[counter.measure]}") for counter in held]
            self._receipts[reservation] = _Receipt(leases, reply, time.monotonic())
        verdict, details, spent = await asyncio.shield(reply)
        if spent:
            self._known.note_spent(
                [counter for counter in reservation.counters if counter.measure == MONEY], spent
            )
        if verdict == b"admitted":
            reservation.is_admitted, reservation.delay = True, float(details)
            return
        self._receipts.pop(reservation, None)
        reservation.is_runaway = verdict == b"runaway"
        reservation.blocked_by = [_reading(reservation.counters, *each) for each in details]

    def _admit_alone(self, reservation: Reservation) -> None:
        """Admits a reservation from this sidecar's memory, unless `state.outage` says to refuse."""
        outage = self._storage.config.state.outage
        budgets = sum(counter.measure == MONEY for counter in reservation.counters)
        has_limits = reservation.step is not None or len(reservation.counters) > budgets
        if (budgets and outage.budgets == "refuse") or (has_limits and outage.limits == "refuse"):
            raise unavailable()
        self._local.admit(reservation, lambda _: 0)

    def _leases_of(self, reservation: Reservation) -> Sequence[Lease]:
        receipt = self._receipts.get(reservation)
        return receipt.leases if receipt else ()

    def release_slots(self, reservation: Reservation) -> None:
        slots = {counter.key for counter in reservation.counters if counter.measure == CONCURRENT}
        self._local.release_slots(reservation)
        if slots and (receipt := self._receipts.get(reservation)):
            freed = replace(receipt, leases=[each for each in receipt.leases if each[0] in slots])
            receipt.leases = [each for each in receipt.leases if each[0] not in slots]
            self._begin_settlement(freed, None, None, "")

    def settle(
        self,
        reservation: Reservation | None,
        bill: Bill | None = None,
        delta: SessionDelta | None = None,
        *,
        in_turn: bool = False,
    ) -> "asyncio.Task[Any] | None":
        receipt = self._receipts.pop(reservation, None) if reservation else None
        estimate = reservation.journal_key if reservation else ""
        if reservation in self._local.leases or not self._connection.is_up:
            self._local.settle(reservation, bill, delta)
        if receipt or (self._connection.is_up and (bill or delta)):
            return self._begin_settlement(receipt, bill, delta, estimate, in_turn=in_turn)
        self._settlements.defer(bill, estimate)
        return None

    def settle_among_many(
        self, reservation: Reservation | None, bill: Bill | None = None
    ) -> "asyncio.Task[Any] | None":
        return self.settle(reservation, bill, in_turn=True)

    def _begin_settlement(
        self,
        receipt: _Receipt | None,
        bill: Bill | None,
        delta: SessionDelta | None,
        replaced: str,
        *,
        in_turn: bool = False,
    ) -> "asyncio.Task[Any]":
        command = self._settlements.begin(receipt.leases if receipt else [], bill, delta, replaced)
        send = self._send_in_turn if in_turn else self._send_settlement
        task = self._connection.spawn(send(receipt, command, bill))
        if receipt:
            self._releasing.add(task)
            task.add_done_callback(self._releasing.discard)
        return task

    async def _send_in_turn(self, receipt: _Receipt | None, command: Command, bill: Bill | None) -> None:
        async with self._turns_of_many:
            await self._send_settlement(receipt, command, bill)

    async def _send_settlement(self, receipt: _Receipt | None, command: Command, bill: Bill | None) -> None:
        # If the caller has left, the release must not overtake the reservation.
        if receipt and not receipt.reply.done():
            await asyncio.wait([receipt.reply])
        try:
            self._known.note_settled(bill, await self._connection.send(command), self.now())
        except ProxyError:
            await self._connection.send_or_keep(command)
        self.queues.released.set()

    async def recover(self, journal_id: str, left: Sequence[bills.Recovered]) -> None:
        async def settle(each: bills.Recovered) -> None:
            command = self._settlements.command(
                Identity(journal_id, each.number, 0), each.leases, each.bill, None
            )
            self._known.note_settled(each.bill, await self._connection.send(command), self.now())

        for start in range(0, len(left), _RECOVERED_AT_ONCE):
            await asyncio.gather(
                *map(self._connection.spawn, map(settle, left[start : start + _RECOVERED_AT_ONCE]))
            )

    async def _restore(self, loss: Loss) -> AsyncIterator[Command]:
        async for key, fields in self._known.batches(loss.found_at):
            is_usage = key.startswith("usage:")
            lifetime = (
                arguments.usage_lifetime_ms(self._storage.config)
                if is_usage
                else milliseconds(lifetime_of(key))
            )
            given = "restore", fields, int(loss.cause == "emptied"), lifetime
            yield Command(SCRIPT, given, keys=[key, f"restored:{loss.id}:{key}"])

    async def progress(self, session: SessionKey) -> Progress:
        try:
            given = orjson.dumps(arguments.for_session(session, keys := Keys()))
            found = await self._connection.run(SCRIPT, "progress", given, keys=keys)
        except ProxyError as error:
            if isinstance(error, Overloaded) or self._storage.config.state.outage.limits == "refuse":
                raise
            return replace(self._local.sessions.progress(session, time.monotonic()))
        its_round, mark, last_failures, *counts = found
        steps, tokens, repeats, failures = (int(each or 0) for each in counts)
        shown = tuple(orjson.loads(last_failures or b"[]"))
        return Progress(steps, tokens, repeats, failures, shown, its_round.decode(), (mark or b"").decode())

    async def forgive(self, session: SessionKey, approved_round: str, mark: str) -> None:
        given = orjson.dumps(arguments.for_session(session, keys := Keys()))
        await self._connection.run(SCRIPT, "forgive", given, approved_round, mark, keys=keys)

    async def spent(self, budgets: Sequence[QuotaCounter]) -> list[int]:
        keys = Keys()
        given = orjson.dumps([arguments.for_account(each, keys) for each in budgets])
        spent = await self._connection.run(SCRIPT, "spent", given, keys=keys)
        self._known.note_spent(budgets, spent)
        return list(map(int, spent))

    async def rows(self, day: str) -> list[Row]:
        found: dict[bytes, bytes] = {}
        cursor = b"0"
        while True:
            cursor, page = await self._connection.run(SCRIPT, "usage", cursor, keys=[f"usage:{day}"])
            found.update(zip(page[::2], page[1::2], strict=True))
            if cursor == b"0":
                break
        return [
            Row._make([day, *orjson.loads(line), Totals.of([*map(int, orjson.loads(totals))])])
            for line, totals in found.items()
        ]

    async def maintain(self) -> None:
        self._local.maintain()
        self._known.save()
        await self.journal.maintain()
        for reservation in [each for each in self._receipts if each.holder and each.holder.done()]:
            del self._receipts[reservation]  # Nobody will settle it, so its lease runs out.
        now, rest = time.monotonic(), self._storage.config.state.lease / _RENEWALS_PER_LEASE
        due = [each for each in self._receipts.values() if each.renewed_at + rest <= now]
        with suppress(ProxyError):
            for start in range(0, len(due), _RENEWED_AT_ONCE):
                batch = due[start : start + _RENEWED_AT_ONCE]
                keys = Keys()
                leases = orjson.dumps(
                    [arguments.for_lease(lease, keys) for each in batch for lease in each.leases]
                )
                await self._connection.run(SCRIPT, "renew", leases, self._lease_ms, keys=keys)
                for each in batch:
                    each.renewed_at = now

    async def close(self) -> None:
        self.journal.close()

    @property
    def _lease_ms(self) -> int:
        return milliseconds(self._storage.config.state.lease)


def _reading(
    counters: Sequence[QuotaCounter], position: int, used: bytes, held: bytes, margin: bytes
) -> Reading:
    counter = counters[position]
    return Reading(
        counter, int(used) if counter.measure == MONEY else float(used), int(held), int(margin) > 0
    )
