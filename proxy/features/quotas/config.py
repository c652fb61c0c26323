"""The keys that say how much a caller may have: limits, budgets, bulkheads and runaway guards."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from proxy.config.section import Money, Section
from proxy.config.values import Duration, Name, Patterns, RateValue, Share, TimeZone, Wait, one_or_more

Dimension = Literal["agent", "tenant", "user", "session", "model", "tool", "upstream"]
Payer = Literal["agent", "tenant", "user"]
Priority = Literal["low", "normal", "high"]
Count = Annotated[int, Field(gt=0)]

RECENT_CALLS = 64
"""A call is a repeat of any identical one among this many before it."""


class Callers(Section):
    agent: Patterns = []
    tenant: Patterns = []
    user: Patterns = []


class Calls(Callers):
    session: Patterns = []
    model: Patterns = []
    tool: Patterns = []
    upstream: Patterns = []
    access: Literal["read", "write"] | None = None


class Limit(Section):
    per: Annotated[list[Dimension], BeforeValidator(one_or_more)] = []
    only: Calls | None = None
    unless: Calls | None = None
    requests: RateValue | None = None
    tokens: RateValue | None = None
    concurrent: Count | None = None
    burst: Count | None = None


class Pace(Section):
    requests: RateValue
    burst: Count = 1
    wait: Wait = 2.0


class Downgrade(Section):
    at: Share = 0.8
    to: Name


class Allowance(Section):
    daily: Money | None = None
    monthly: Money | None = None
    downgrade: Downgrade | None = None


class Budget(Allowance):
    per: Annotated[list[Payer], BeforeValidator(one_or_more)] = []
    only: Callers | None = None
    unless: Callers | None = None


class Spend(Section):
    time_zone: TimeZone = "UTC"
    list_prices: bool = True
    retention: Duration = 400 * 86400.0


class Bulkhead(Section):
    concurrent: Count | None = None
    queue: int = Field(default=0, ge=0)
    wait: Duration = 5.0


class Runaway(Section):
    """Zero turns a guard off."""

    steps: int = Field(default=0, ge=0)
    tokens: int = Field(default=0, ge=0)
    repeats: int = Field(default=0, ge=0, le=RECENT_CALLS)
    failures: int = Field(default=8, ge=0)
