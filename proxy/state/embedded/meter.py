"""The meter of one sidecar. Only spend outlives the process."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from proxy.config.schema import State
from proxy.limits.claims import Bill, Claim, Gate, SessionNews
from proxy.limits.counters import Counters
from proxy.limits.sessions import Progress, Sessions
from proxy.refusals import Refusal
from proxy.state.embedded.spend import Spend
from proxy.state.meter import Meter, Row


class Memory:
    """It lasts as long as the process. It also stands in for a fleet's store that is down."""

    def __init__(self) -> None:
        self.counters = Counters()
        self.sessions = Sessions()
        self.leases: set[Claim] = set()

    def admit(self, claim: Claim, spent: Callable[[Gate], int]) -> None:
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

    def settle(self, claim: Claim | None, bill: Bill | None, news: SessionNews | None) -> None:
        if claim in self.leases:
            self.leases.remove(claim)
            self.counters.release(claim)
        if bill and bill.gates:
            self.counters.charge(bill.gates, bill.tokens, time.monotonic())
        if news:
            self.sessions.note(news, time.monotonic())

    def maintain(self) -> None:
        self.counters.sweep(time.monotonic())
        for claim in [each for each in self.leases if each.holder and each.holder.done()]:
            self.settle(claim, None, None)


class EmbeddedMeter(Meter):
    def __init__(self, memory: Memory, spend: Spend, settings: Callable[[], State]) -> None:
        self._memory = memory
        self._spend = spend
        self._settings = settings

    def now(self) -> float:
        return time.time()

    @property
    def reservations(self) -> int:
        return len(self._memory.leases)

    async def admit(self, claim: Claim) -> None:
        self._memory.admit(claim, self._spent)

    def _spent(self, gate: Gate) -> int:
        try:
            if failure := self._spend.failure:
                raise Refusal(failure.code, failure.message)
            return self._spend.spent(gate)
        except Refusal:
            if self._settings().outage.budgets == "refuse":
                raise
            return 0

    def settle(self, claim: Claim | None, bill: Bill | None = None, news: SessionNews | None = None) -> None:
        self._memory.settle(claim, bill, news)
        if bill:
            self._spend.add(bill)

    async def progress(self, session: str) -> Progress:
        return replace(self._memory.sessions.progress(session, time.monotonic()))

    async def forgive(self, session: str, approved_round: str, mark: str) -> None:
        self._memory.sessions.forgive(session, approved_round, mark, time.monotonic())

    async def spent(self, budgets: Sequence[Gate]) -> list[int]:
        return list(map(self._spend.spent, budgets))

    async def rows(self, day: str) -> list[Row]:
        return self._spend.rows(day)

    async def maintain(self) -> None:
        self._memory.maintain()
        self._spend.reread()
