"""The meter of one sidecar. Spend and the buckets of slow limits outlive the process."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from proxy.config.schema import State
from proxy.errors import ProxyError
from proxy.features.quotas.counters import Counters
from proxy.features.quotas.reservations import (
    CONCURRENT,
    MONEY,
    Bill,
    QuotaCounter,
    Reservation,
    SessionDelta,
    SessionKey,
)
from proxy.features.quotas.runaway.sessions import Progress, Sessions
from proxy.features.quotas.store.base import QuotaStore, Row
from proxy.storage import bills
from proxy.storage.journal import REMOVED
from proxy.storage.sqlite.buckets import SavedBuckets
from proxy.storage.sqlite.spend import Spend


class LocalCounters:
    """It lasts as long as the process. It also stands in for a fleet's store that is down."""

    def __init__(self) -> None:
        self.counters = Counters()
        self.sessions = Sessions()
        self.leases: set[Reservation] = set()

    def admit(self, claim: Reservation, spent: Callable[[QuotaCounter], int]) -> None:
        now, step = time.monotonic(), claim.step
        if step and self.sessions.progress(step.session, now).reached(step.guards, step.proposal):
            claim.is_runaway = True
        elif blocking := self.counters.take(claim, now, spent):
            claim.blocked_by = blocking
        else:
            claim.is_admitted = True
            self.leases.add(claim)
            if step:
                self.sessions.advance(step, now)

    def settle(self, claim: Reservation | None, bill: Bill | None, news: SessionDelta | None) -> None:
        if claim in self.leases:
            self.leases.remove(claim)
            self.counters.release(claim, claim.gates)
        if bill and bill.gates:
            self.counters.charge(bill.gates, bill.tokens, time.monotonic())
        if news:
            self.sessions.note(news, time.monotonic())

    def release_slots(self, claim: Reservation) -> None:
        if claim in self.leases:
            self.counters.release(claim, [gate for gate in claim.gates if gate.measure == CONCURRENT])
            claim.gates = tuple(gate for gate in claim.gates if gate.measure != CONCURRENT)

    def maintain(self) -> None:
        self.counters.sweep(time.monotonic())
        for claim in [each for each in self.leases if each.holder and each.holder.done()]:
            self.settle(claim, None, None)


class EmbeddedMeter(QuotaStore):
    def __init__(
        self, memory: LocalCounters, spend: Spend, buckets: SavedBuckets, settings: Callable[[], State]
    ) -> None:
        super().__init__(spend.journal)
        self._memory = memory
        self._spend = spend
        self._buckets = buckets
        self._settings = settings

    def now(self) -> float:
        return time.time()

    @property
    def reservations(self) -> int:
        return len(self._memory.leases)

    async def admit(self, claim: Reservation) -> None:
        spend = self._spend
        if budgets := [gate.key for gate in claim.gates if gate.measure == MONEY]:
            try:
                if failure := spend.failure:
                    raise ProxyError(failure.code, failure.message)
                await spend.load(budgets)
            except ProxyError:
                if self._settings().outage.budgets == "refuse":
                    raise
                return self._memory.admit(claim, lambda _: 0)
        return self._memory.admit(claim, spend.spent)

    def settle(
        self, claim: Reservation | None, bill: Bill | None = None, news: SessionDelta | None = None
    ) -> None:
        self._memory.settle(claim, bill, news)
        changes = {claim.journal_key: REMOVED} if claim and claim.journal_key else {}
        if bill:
            entry = bills.encode(bill.line, bill.totals)
            changes[f"{bills.NUMBERED}{self._spend.add(bill)}"] = entry
        self.journal.write(changes)
        if claim and claim.is_admitted:
            self.queues.released.set()

    def release_slots(self, claim: Reservation) -> None:
        self._memory.release_slots(claim)

    async def recover(self, journal_id: str, left: Sequence[bills.Recovered]) -> None:
        await self._spend.recover(journal_id, left)

    async def restore_buckets(self) -> None:
        await self._buckets.restore()

    async def progress(self, session: SessionKey) -> Progress:
        return replace(self._memory.sessions.progress(session, time.monotonic()))

    async def forgive(self, session: SessionKey, approved_round: str, mark: str) -> None:
        self._memory.sessions.forgive(session, approved_round, mark, time.monotonic())

    async def spent(self, budgets: Sequence[QuotaCounter]) -> list[int]:
        await self._spend.load([gate.key for gate in budgets])
        return list(map(self._spend.spent, budgets))

    async def rows(self, day: str) -> list[Row]:
        return await self._spend.rows(day)

    async def maintain(self) -> None:
        self._memory.maintain()
        self._buckets.save_if_due()
        await self.journal.maintain()
        await self._spend.follow_other_writers()
