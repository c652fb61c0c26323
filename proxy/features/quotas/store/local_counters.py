"""The limits and sessions that one process counts in its own memory."""

import time
from collections.abc import Callable

from proxy.features.quotas.counters import Counters
from proxy.features.quotas.reservations import (
    CONCURRENT,
    Bill,
    QuotaCounter,
    Reservation,
    SessionDelta,
)
from proxy.features.quotas.runaway.sessions import Sessions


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

    def settle(self, claim: Reservation | None, bill: Bill | None, delta: SessionDelta | None) -> None:
        if claim in self.leases:
            self.leases.remove(claim)
            self.counters.release(claim, claim.gates)
        if bill and bill.gates:
            self.counters.charge(bill.gates, bill.tokens, time.monotonic())
        if delta:
            self.sessions.note(delta, time.monotonic())

    def release_slots(self, claim: Reservation) -> None:
        if claim in self.leases:
            self.counters.release(claim, [gate for gate in claim.gates if gate.measure == CONCURRENT])
            claim.gates = tuple(gate for gate in claim.gates if gate.measure != CONCURRENT)

    def maintain(self) -> None:
        self.counters.sweep(time.monotonic())
        for claim in [each for each in self.leases if each.holder and each.holder.done()]:
            self.settle(claim, None, None)
