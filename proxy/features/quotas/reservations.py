"""The values that a call gives the quota store: a reservation before it is sent, and a bill afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from adapters.formats.contract import Units
from proxy.features.quotas.config import Runaway

# Measures. They are plain numbers because they index a reservation's amounts, here and in Redis.
REQUESTS, PACE, CONCURRENT, TOKENS, MONEY = range(5)

Amounts = tuple[int, int, int, int, int]
"""One amount for each measure, in the order of the measures."""
ONE_CALL: Amounts = (1, 1, 1, 0, 0)
NOTHING: Amounts = (0, 0, 0, 0, 0)


@dataclass(frozen=True, slots=True)
class QuotaCounter:
    """One counter of one limit or budget. It lets a call pass if used + held + needed is within capacity."""

    measure: int
    table: str
    """The limit that the counter belongs to. For money, it is the day or the month."""
    key: str
    capacity: int
    label: str
    per_second: float = 0.0
    """The rate at which the bucket refills."""
    slack: float = 0.0
    """The number of calls beyond its capacity that a pace lets wait."""
    near: int = 0
    """The spend at which calls move to the model `cheaper`."""
    cheaper: str = ""
    is_about_the_target: bool = False
    """Whether the counter is particular to the model or upstream, so that a fallback may pass."""
    agent: str = ""
    """The agent in whose share of the limit's buckets a new bucket is kept."""
    bucket_id: int = 0
    """The number that tells this bucket from the limit's others. It is the same in every process."""
    is_saved: bool = False
    """Whether the bucket refills so slowly that a sidecar without Redis keeps it over a restart."""


class Reading(NamedTuple):
    """The state of a counter that did not let a call pass."""

    counter: QuotaCounter
    used: float
    held: int
    is_held_loosely: bool = False
    """Whether a reservation with a `margin` holds part of the counter, and will probably give some back."""


class Holder(Protocol):
    """The task that will settle a reservation. Once it has ended, the lease is not renewed."""

    def done(self) -> bool: ...


class Proposal(NamedTuple):
    """The origin of a call to a tool, if a model is known to have proposed it."""

    turn: str
    """The id of the request whose response proposed the call."""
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
    """The digest of the call. It is empty unless repeats are watched."""
    proposal: Proposal | None = None


@dataclass(slots=True, eq=False)
class Reservation:
    """A call's request to pass some counters. It passes all or none, and holds a lease until settled."""

    counters: tuple[QuotaCounter, ...]
    needs: Amounts = ONE_CALL
    """The amounts that must be free for the call to pass."""
    holds: Amounts = ONE_CALL
    """The amounts that the call takes. Those of requests and paces are not given back when it ends."""
    step: Step | None = None
    may_downgrade: bool = False
    """Whether a budget that is nearly spent should block the call, so that it moves to a cheaper model."""
    holder: Holder | None = None
    margin: int = 0
    """The money that is held beyond what the call is likely to spend, or 0 if that is little."""
    journal_key: str = ""
    """The journal entry that charges the attempt if the sidecar is killed. It is empty until it is sent."""
    # The store fills in the rest.
    is_admitted: bool = False
    is_runaway: bool = False
    blocked_by: Sequence[Reading] = ()
    delay: float = 0.0
    """The seconds that a pace makes the call wait."""

    def needed(self, counter: QuotaCounter) -> int:
        """Returns how much of a counter must be free for this call.

        A call that is larger than a token bucket waits for a full one, and leaves it in debt.
        """
        need = self.needs[counter.measure]
        return min(need, counter.capacity) if counter.measure == TOKENS else need


class Payer(NamedTuple):
    """The caller whose spend a call counts as."""

    agent: str
    tenant: str
    user: str
    """The user, spelled like the tenant as a report shows it."""
    accounts: tuple[str, ...]
    """Every account that a budget could name, so that a new budget knows what was spent before it.

    The first two are everybody's and the agent's. An account is counted by day and by month, unless it is
    written as `<period>:<name>`, as that of a key's life is.
    """

    def agent_alone(self, label: str) -> "Payer":
        """Returns the payer for the agent as a whole, with `label` in place of the tenant and the user."""
        return Payer(self.agent, label, label, self.accounts[:2])


Line = tuple[str, Payer, str, str]
"""One line of the spend report: the day, the payer, the model and the task."""


@dataclass(slots=True)
class Totals:
    """The calls, tokens, cost and other units of one bill, or of one line of the report."""

    calls: int = 0
    unpriced_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: int = 0
    units: Units | None = None

    @classmethod
    def of(cls, amounts: Sequence[int]) -> "Totals":
        """Returns the totals that were stored as these `amounts`."""
        calls, unpriced, tokens_in, cached, tokens_out, cost, *units = amounts
        return cls(calls, unpriced, tokens_in, cached, tokens_out, cost, Units(*units) if units else None)

    def add(self, other: "Totals") -> None:
        self.calls += other.calls
        self.unpriced_calls += other.unpriced_calls
        self.input_tokens += other.input_tokens
        self.cached_tokens += other.cached_tokens
        self.output_tokens += other.output_tokens
        self.cost += other.cost
        if other.units:
            self.units = other.units.plus(self.units or Units())

    def counts(self) -> tuple[int, ...]:
        """Returns the calls and the tokens, in the order in which they are stored before the cost."""
        return self.calls, self.unpriced_calls, self.input_tokens, self.cached_tokens, self.output_tokens


@dataclass(slots=True)
class Bill:
    """The usage of one attempt, with the report line and the counters that it is charged to."""

    line: Line
    totals: Totals
    counters: Sequence[QuotaCounter]
    """The counters of tokens and of money that the bill is charged to."""
    limited_tokens: int | None = None
    """The tokens that count against limits, if they differ from the totals."""

    @property
    def tokens(self) -> int:
        if self.limited_tokens is not None:
            return self.limited_tokens
        return self.totals.input_tokens + self.totals.output_tokens


class SessionDelta(NamedTuple):
    """The changes that a finished call makes to its session's counts."""

    session: SessionKey
    tokens: int = 0
    failure: str = ""
    """A tool's failure as an approver is shown it, in JSON. It is empty if nothing failed."""
    has_succeeded: bool = False
    """Whether the call was to a tool, and succeeded."""
    proposal: Proposal | None = None
    duration: float = 0.0
    """The seconds since the call began."""
