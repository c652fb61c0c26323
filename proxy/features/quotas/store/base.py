"""What is counted across calls: limits, budgets, sessions and spend."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from proxy.features.quotas.reservations import (
    Bill,
    Line,
    QuotaCounter,
    Reservation,
    SessionDelta,
    SessionKey,
    Totals,
)
from proxy.features.quotas.runaway.sessions import Progress
from proxy.features.quotas.store import bills
from proxy.features.quotas.store.budget_queue import BudgetQueues
from proxy.storage.journal import Journal
from proxy.storage.spec import Store

MAX_LINES_A_DAY = 100_000
"""Of one agent. Users, tenants, tasks and models are callers' words. Further lines go under `OTHER`."""
OTHER = "(other)"


class Row(NamedTuple):
    day: str
    agent: str
    tenant: str
    user: str
    model: str
    task: str
    totals: Totals


class QuotaStore(Store, ABC):
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.queues = BudgetQueues()

    def note_call(
        self, request_id: str, record: bytes, attempt: tuple[Reservation, Bill] | None = None
    ) -> None:
        """Journals what is to be recorded, and charged for its attempt, if the sidecar dies during a call."""
        changes = {bills.CALL + request_id: record}
        if attempt:
            claim, estimate = attempt
            claim.journal_key = bills.UNSENT + request_id
            changes[claim.journal_key] = bills.encode(estimate.line, estimate.totals, self._leases_of(claim))
        self.journal.write(changes)

    def note_recorded(self, request_id: str) -> None:
        self.journal.finish(bills.CALL + request_id)

    def _leases_of(self, claim: Reservation) -> Sequence[bills.Lease]:
        """Returns those of a claim's reservations that would outlive this process."""
        return ()

    @abstractmethod
    async def recover(self, journal_id: str, left: Sequence[bills.Recovered]) -> None:
        """Counts those of a dead sidecar's bills that the store has not had. It may raise a refusal."""

    @abstractmethod
    def release_slots(self, claim: Reservation) -> None:
        """Frees a claim's places among concurrent calls. Its tokens and money stay reserved."""

    @abstractmethod
    def now(self) -> float:
        """The store's own time, which says what day it is."""

    @property
    @abstractmethod
    def reservations(self) -> int:
        """Claims of this sidecar that are admitted and not yet settled."""

    @abstractmethod
    async def admit(self, claim: Reservation) -> None:
        """Writes the answer into the claim. Raises a refusal when there can be none."""

    @abstractmethod
    def settle(
        self, claim: Reservation | None, bill: Bill | None = None, delta: SessionDelta | None = None
    ) -> "asyncio.Future[object] | None":
        """Once for each claim, admitted or not. It never waits or fails. Returns what is under way."""

    @abstractmethod
    async def progress(self, session: SessionKey) -> Progress: ...

    @abstractmethod
    async def forgive(self, session: SessionKey, approved_round: str, mark: str) -> None:
        """Starts the session's counts again, unless that was already done for this round."""

    @abstractmethod
    async def spent(self, budgets: Sequence[QuotaCounter]) -> list[int]:
        """Without what calls in flight hold."""

    @abstractmethod
    async def rows(self, day: str) -> list[Row]: ...

    async def restore_buckets(self) -> None:
        """Reads the buckets that the last process saved, before the first call. Redis keeps its own."""

    @abstractmethod
    async def maintain(self) -> None:
        """Several times a second. It renews the leases of claims whose task still runs."""


class PendingSpend:
    """Spend that is not stored yet."""

    def __init__(self) -> None:
        self.lines: dict[Line, Totals] = {}

    def add(self, line: Line, totals: Totals) -> Line:
        """Returns the line that it was added to. It keeps `totals`, and may add to it."""
        if (before := self.lines.get(line)) is None and len(self.lines) >= MAX_LINES_A_DAY:
            line = line[0], line[1].agent_alone(OTHER), OTHER, OTHER
            before = self.lines.get(line)
        if before:
            before.add(totals)
        else:
            self.lines[line] = totals
        return line


def labels_of(line: Line) -> tuple[str, str, str, str, str]:
    _, payer, model, task = line
    return payer.agent, payer.tenant, payer.user, model, task
