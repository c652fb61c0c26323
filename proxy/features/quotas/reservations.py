"""What a call asks of a store before it is sent, and what it tells it afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from proxy.features.quotas.config import Runaway

# Measures. They are plain numbers because they index a claim's amounts, here and in Redis.
REQUESTS, PACE, CONCURRENT, TOKENS, MONEY = range(5)

Amounts = tuple[int, int, int, int, int]
"""By measure."""
ONE_CALL: Amounts = (1, 1, 1, 0, 0)


@dataclass(frozen=True, slots=True)
class QuotaCounter:
    """One counter of one limit or budget. It lets a call pass if used + held + needed is within capacity."""

    measure: int
    table: str
    """The limit that it belongs to. For money, the day or the month."""
    key: str
    capacity: int
    label: str
    per_second: float = 0.0
    """How fast what was used is forgotten."""
    slack: float = 0.0
    """How far beyond its capacity a pace lets calls wait."""
    near: int = 0
    """The spend at which calls move to the model `cheaper`."""
    cheaper: str = ""
    is_about_the_target: bool = False
    agent: str = ""
    """Whose share of the limit's buckets a new bucket is kept in."""
    bucket_id: int = 0
    """Tells its bucket from the limit's others. It is the same in every process."""
    is_saved: bool = False
    """Whether its bucket refills so slowly that a sidecar without Redis keeps it over a restart."""


class Reading(NamedTuple):
    """A gate that did not let the call pass."""

    gate: QuotaCounter
    used: float
    held: int
    is_held_loosely: bool = False
    """A claim with a `margin` holds some of it."""


class Holder(Protocol):
    """The task that will settle a claim. Once it has ended, the lease is not renewed."""

    def done(self) -> bool: ...


class Proposal(NamedTuple):
    """Where a call to a tool comes from, if a model is known to have proposed it."""

    turn: str
    """The request in whose answer it stood."""
    fingerprint: str


class SessionKey(NamedTuple):
    """A session in the store, with the agent in whose share it is kept."""

    agent: str
    id: str


class Step(NamedTuple):
    """One call of a session."""

    session: SessionKey
    guards: Runaway
    fingerprint: str
    """Empty unless repeats are watched."""
    proposal: Proposal | None = None


@dataclass(slots=True, eq=False)
class Reservation:
    """It passes all of its gates, or none. What it holds is a lease, until it is settled."""

    gates: tuple[QuotaCounter, ...]
    needs: Amounts = ONE_CALL
    holds: Amounts = ONE_CALL
    step: Step | None = None
    may_downgrade: bool = False
    holder: Holder | None = None
    margin: int = 0
    """How much more money it holds than it is likely to spend, or 0 if that is little."""
    journal_key: str = ""
    """The entry that charges its attempt if the sidecar is killed. Empty until the attempt is sent."""
    # The store's answer
    is_admitted: bool = False
    is_runaway: bool = False
    blocked_by: Sequence[Reading] = ()
    delay: float = 0.0
    """How long a pace makes it wait."""

    def needed(self, gate: QuotaCounter) -> int:
        """A call that is larger than a token bucket waits for a full one, and leaves it in debt."""
        need = self.needs[gate.measure]
        return min(need, gate.capacity) if gate.measure == TOKENS else need


class Payer(NamedTuple):
    agent: str
    tenant: str
    user: str
    """Like the tenant, as a report shows it."""
    accounts: tuple[str, ...]
    """Every one that a budget could name, so that a new budget knows what was spent before it.

    The first two are everybody's and the agent's.
    """

    def agent_alone(self, label: str) -> "Payer":
        return Payer(self.agent, label, label, self.accounts[:2])


Line = tuple[str, Payer, str, str]
"""What spend is reported by: the day, who pays, the model and the task."""


@dataclass(slots=True)
class Totals:
    calls: int = 0
    unpriced_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: int = 0

    def add(self, other: "Totals") -> None:
        self.calls += other.calls
        self.unpriced_calls += other.unpriced_calls
        self.input_tokens += other.input_tokens
        self.cached_tokens += other.cached_tokens
        self.output_tokens += other.output_tokens
        self.cost += other.cost

    def counts(self) -> tuple[int, ...]:
        return self.calls, self.unpriced_calls, self.input_tokens, self.cached_tokens, self.output_tokens


@dataclass(slots=True)
class Bill:
    line: Line
    totals: Totals
    gates: Sequence[QuotaCounter]
    """Those of tokens and of money."""
    limited_tokens: int | None = None
    """What counts against limits on tokens, if that differs from the totals."""

    @property
    def tokens(self) -> int:
        if self.limited_tokens is not None:
            return self.limited_tokens
        return self.totals.input_tokens + self.totals.output_tokens


class SessionDelta(NamedTuple):
    session: SessionKey
    tokens: int = 0
    failure: str = ""
    """What an approver is told of a tool's failure, as JSON."""
    has_succeeded: bool = False
    """A call to a tool has."""
    proposal: Proposal | None = None
    duration: float = 0.0
    """Seconds since the call began."""
