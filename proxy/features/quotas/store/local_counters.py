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
    """The buckets, sessions and leases in memory, which last as long as the process.

    A sidecar without Redis always counts here. One with Redis counts here during an outage.
    """

    def __init__(self) -> None:
        self.counters = Counters()
        self.sessions = Sessions()
        self.leases: set[Reservation] = set()

    def admit(self, reservation: Reservation, spent: Callable[[QuotaCounter], int]) -> None:
        """Decides on a reservation, and writes the result into it. `spent` gives a budget's spend."""
        now, step = time.monotonic(), reservation.step
        if step and self.sessions.progress(step.session, now).reached(step.guards, step.proposal):
            reservation.is_runaway = True
        elif blocking := self.counters.take(reservation, now, spent):
            reservation.blocked_by = blocking
        else:
            reservation.is_admitted = True
            self.leases.add(reservation)
            if step:
                self.sessions.advance(step, now)

    def settle(self, reservation: Reservation | None, bill: Bill | None, delta: SessionDelta | None) -> None:
        if reservation in self.leases:
            self.leases.remove(reservation)
            self.counters.release(reservation, reservation.counters)
        if bill and bill.counters:
            self.counters.charge(bill.counters, bill.tokens, time.monotonic())
        if delta:
            self.sessions.note(delta, time.monotonic())

    def release_slots(self, reservation: Reservation) -> None:
        if reservation in self.leases:
            self.counters.release(
                reservation, [counter for counter in reservation.counters if counter.measure == CONCURRENT]
            )
            reservation.counters = tuple(
                counter for counter in reservation.counters if counter.measure != CONCURRENT
            )

    def maintain(self) -> None:
        """Forgets buckets that are full again, and releases reservations whose task has ended."""
        self.counters.sweep(time.monotonic())
        for reservation in [each for each in self.leases if each.holder and each.holder.done()]:
            self.settle(reservation, None, None)
