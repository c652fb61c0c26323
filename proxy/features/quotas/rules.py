"""Turns the configuration's limits and budgets into the counters that one call must pass."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple

from cachetools import FIFOCache

from adapters import json_text
from proxy import money
from proxy.config.schema import Config
from proxy.config.selectors import What, Who, keys_in, names_in, selects
from proxy.config.values import Rate
from proxy.features.quotas.calendar import Calendar, month_of
from proxy.features.quotas.config import Allowance, Limit
from proxy.features.quotas.reservations import CONCURRENT, MONEY, PACE, REQUESTS, TOKENS, Payer, QuotaCounter

_CACHED = 2048
_LONGEST_UNSAVED_PERIOD = 60
"""The longest period, in seconds, of a limit whose buckets are not saved over a restart."""
_ACCOUNTS = [(), ("agent",), ("tenant",), ("user",), ("agent", "tenant"), ("agent", "user")]
"""The dimensions that a budget can be counted by. Every call's spend is added to one account of each."""


@dataclass(frozen=True, slots=True)
class BillingScope:
    """A caller's accounts, and the budgets that apply to the caller on one day."""

    payer: Payer
    budgets: tuple[QuotaCounter, ...]


@dataclass(frozen=True, slots=True)
class Quota:
    """The counters that one call must pass, grouped by what they measure."""

    requests: tuple[QuotaCounter, ...]
    sending: tuple[QuotaCounter, ...]
    """The counters of paces and of concurrent calls."""
    spending: tuple[QuotaCounter, ...]
    """The counters of tokens and of money."""
    scope: BillingScope


class _Rule(NamedTuple):
    """One measure of one configured limit, with the name of its table of buckets."""

    limit: Limit
    measure: int
    table: str
    rate: Rate | None


class Quotas:
    """The limits and budgets of one configuration. `quota`, `scope` and `label` cache their results."""

    def __init__(self, config: Config, scrub: Callable[[str], str]) -> None:
        self._config = config
        self._scrub = scrub
        self._rules = list(_rules_of(config.limits))
        self.calendar = Calendar(config.spend.time_zone)
        self.tells_sessions_apart = any(
            "session" in each.per or any(named and named.session for named in (each.only, each.unless))
            for each in config.limits
        )
        self.quota = lru_cache(_CACHED)(self._quota)
        self.scope = lru_cache(_CACHED)(self._scope)
        self.label = lru_cache(_CACHED)(self._label)
        self.near: MutableMapping[str, None] = {}
        """The keys of the budgets that were seen at their threshold, so that the store is not asked twice."""

    def note_near(self, budget: QuotaCounter) -> None:
        """Remembers that a budget has reached the spend at which calls move to a cheaper model."""
        # It is a plain dict while it is empty, because every call tests it and a cache's length costs more.
        self.near = self.near or FIFOCache(16 * _CACHED)
        self.near[budget.key] = None

    def budgets_per(self, per: Sequence[Literal["agent"]], day: str, agent: str) -> list[QuotaCounter]:
        """Returns, for each period, the strictest budget that counts this agent's calls by `per`."""
        account = _digest([tuple(per), [agent] * len(per)])
        counters = self.scope(day, (agent, None, None, None)).budgets
        return [counter for counter in counters if counter.key.endswith(account)]

    def uncached_quota(self, day: str, who: Who, what: What) -> Quota:
        """Returns what `quota` does, for one of many callers who would only push others out of its cache."""
        return self._quota(day, who, what, self._scope(day, who))

    def _quota(self, day: str, who: Who, what: What, scope: BillingScope | None = None) -> Quota:
        names = names_in(who, what)
        keys = keys_in(who, names)
        counters = [
            _limit_counter(rule, who[0], [keys[each] for each in sorted(set(rule.limit.per))])
            for rule in self._rules
            if keys.keys() >= set(rule.limit.per) and selects(rule.limit.only, rule.limit.unless, names)
        ]
        if "upstream" in keys:
            counters += self._pace(str(keys["upstream"]))
        scope = scope or self.scope(day, who)
        return Quota(
            tuple(counter for counter in counters if counter.measure == REQUESTS),
            tuple(counter for counter in counters if counter.measure in (PACE, CONCURRENT)),
            tuple(counter for counter in counters if counter.measure == TOKENS) + scope.budgets,
            scope,
        )

    def _pace(self, upstream: str) -> list[QuotaCounter]:
        own = self._config.upstreams.get(upstream)
        if own is None or (pace := own.pace) is None:
            return []
        rate = pace.requests.amount / pace.requests.seconds
        label = f"The upstream '{upstream}' is paced at {pace.requests.text} requests"
        key = f"pace:{upstream}"
        slack, is_saved = pace.wait * rate, pace.requests.seconds > _LONGEST_UNSAVED_PERIOD
        return [
            QuotaCounter(
                PACE, key, key, pace.burst, label, rate, slack, is_about_the_target=True, is_saved=is_saved
            )
        ]

    def _scope(self, day: str, who: Who) -> BillingScope:
        names = names_in(who)
        keys = keys_in(who, names)
        accounts = {per: _digest([per, [keys[each] for each in per]]) for per in _ACCOUNTS}
        agent_name, tenant, _, user = who
        agent = self._config.agents.get(agent_name)
        budgets: list[tuple[Allowance, Sequence[str]]] = [
            (each, each.per) for each in self._config.budgets if selects(each.only, each.unless, names)
        ]
        if agent and agent.budget:
            budgets.append((agent.budget, ["agent"]))
        counters: dict[str, list[QuotaCounter]] = {}
        for allowance, per in budgets:
            # A user belongs to a tenant, so naming both is naming the user.
            account = accounts[tuple(sorted(set(per) - ({"tenant"} if "user" in per else set())))]
            for counter in budget_counters(allowance, _per(per), account, day):
                counters.setdefault(counter.key, []).append(counter)
        payer = Payer(agent_name, self.label(tenant), self.label(user), tuple(accounts.values()))
        return BillingScope(payer, tuple(map(strictest, counters.values())))

    def _label(self, text: str | None) -> str:
        """Returns a name masked as in the audit log, with a digest that keeps two equal masks apart."""
        shown = self._scrub(text or "")
        return shown if shown == (text or "") else f"{shown}#{_digest(text)[:4]}"


def _rules_of(limits: Sequence[Limit]) -> Iterator[_Rule]:
    """Yields a rule for each measure of each limit.

    A table's name leaves out the amount, so that changing the amount keeps the counters.
    """
    seen: Counter[str] = Counter()
    for limit in limits:
        named = [each and each.model_dump(exclude_defaults=True) for each in (limit.only, limit.unless)]
        for measure, given in (
            (REQUESTS, limit.requests),
            (TOKENS, limit.tokens),
            (CONCURRENT, limit.concurrent),
        ):
            if given:
                rate = given if isinstance(given, Rate) else None
                shape = _digest([measure, sorted(set(limit.per)), named, rate and rate.seconds])[:10]
                yield _Rule(limit, measure, f"{shape}{seen[shape]}", rate)
                seen[shape] += 1


def _limit_counter(rule: _Rule, agent: str, values: list[object]) -> QuotaCounter:
    limit, rate, digest = rule.limit, rule.rate, _digest(values)
    unit = {REQUESTS: "requests", TOKENS: "tokens", CONCURRENT: "concurrent calls"}[rule.measure]
    label = f"The limit of {rate.text if rate else limit.concurrent} {unit}{_per(limit.per)}"
    if limit.only and limit.only.access:
        label += f" for {limit.only.access}s"
    is_narrow = any(each and (each.model or each.upstream) for each in (limit.only, limit.unless))
    return QuotaCounter(
        rule.measure,
        rule.table,
        f"{rule.table}:{digest}",
        limit.burst or rate.amount if rate else limit.concurrent or 0,
        label,
        rate.amount / rate.seconds if rate else 0.0,
        is_about_the_target=is_narrow or bool({"model", "upstream"} & set(limit.per)),
        agent=agent,
        bucket_id=int(digest[:15], 16),
        is_saved=rate is not None and rate.seconds > _LONGEST_UNSAVED_PERIOD,
    )


def budget_counters(
    allowance: Allowance, whose: str, account: str, day: str, total: tuple[str, Decimal | None] = ("", None)
) -> Iterator[QuotaCounter]:
    """Yields a counter for each period of an allowance. `total` is a key's life, and the amount for it."""
    downgrade = allowance.downgrade
    for name, period, amount in (
        ("daily", day, allowance.daily),
        ("monthly", month_of(day), allowance.monthly),
        ("total", *total),
    ):
        if amount is not None:
            capacity = money.of(amount)
            label = f"The {name} budget of {money.text(capacity)}{whose}"
            near = int(capacity * Fraction(str(downgrade.at))) if downgrade else capacity
            cheaper = downgrade.to if downgrade else ""
            yield QuotaCounter(
                MONEY, period, f"{period}:{account}", capacity, label, near=near, cheaper=cheaper
            )


def strictest(counters: list[QuotaCounter]) -> QuotaCounter:
    """Merges the budgets on one account into one, since a call must reserve from it only once."""
    lowest = min(counters, key=lambda counter: counter.capacity)
    first = min(counters, key=lambda counter: (not counter.cheaper, counter.near))
    return replace(lowest, near=first.near, cheaper=first.cheaper)


def _per(dimensions: Sequence[str]) -> str:
    return f" per {', '.join(dimensions)}" if dimensions else ""


def _digest(value: object) -> str:
    """Returns a short key for a value. It also hides a user's id, which may be a phone number."""
    return hashlib.blake2b(json_text.dump_plain(value), digest_size=12).hexdigest()
