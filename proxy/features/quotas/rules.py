"""From the configuration's limits and budgets to the gates that one call must pass."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple

from adapters import json_text
from proxy import money
from proxy.config.schema import Config
from proxy.config.spelling import restricts
from proxy.config.values import Rate, matches_any
from proxy.features.quotas.calendar import Calendar, month_of
from proxy.features.quotas.config import Allowance, Budget, Callers, Limit
from proxy.features.quotas.reservations import CONCURRENT, MONEY, PACE, REQUESTS, TOKENS, Payer, QuotaCounter

_REMEMBERED = 2048
_LONGEST_UNSAVED_PERIOD = 60
_ACCOUNTS = [(), ("agent",), ("tenant",), ("user",), ("agent", "tenant"), ("agent", "user")]


# Plain tuples, since each call makes them to look its quota up.
Who = tuple[str, str | None, str | None, str | None]
"""The agent, the tenant, the tenant if it is trusted, and the user."""
What = tuple[str | None, tuple[str, ...] | None, str | None, str | None, str | None]
"""The values of `_WHAT`, or None where the call has no such thing. A tool has several spellings."""
_WHAT = ("model", "tool", "upstream", "access", "session")


@dataclass(frozen=True, slots=True)
class Wallet:
    payer: Payer
    budgets: tuple[QuotaCounter, ...]


@dataclass(frozen=True, slots=True)
class Quota:
    requests: tuple[QuotaCounter, ...]
    sending: tuple[QuotaCounter, ...]
    """Paces and concurrent calls."""
    spending: tuple[QuotaCounter, ...]
    """Tokens and money."""
    wallet: Wallet


class _Rule(NamedTuple):
    limit: Limit
    measure: int
    table: str
    rate: Rate | None


class Quotas:
    def __init__(self, config: Config, scrub: Callable[[str], str]) -> None:
        self._config = config
        self._scrub = scrub
        self._rules = list(_rules_of(config.limits))
        self.calendar = Calendar(config.spend.time_zone)
        self.tells_sessions_apart = any(
            "session" in each.per or any(named and named.session for named in (each.only, each.unless))
            for each in config.limits
        )
        self.quota = lru_cache(_REMEMBERED)(self._quota)
        self.wallet = lru_cache(_REMEMBERED)(self._wallet)
        self.label = lru_cache(_REMEMBERED)(self._label)
        self.near: dict[str, None] = {}
        """Budgets that were seen at their threshold, so that the store need not be asked twice."""

    def note_near(self, gate: QuotaCounter) -> None:
        self.near[gate.key] = None
        if len(self.near) > 16 * _REMEMBERED:
            del self.near[next(iter(self.near))]

    def budgets_per(self, per: Sequence[Literal["agent"]], day: str, agent: str) -> list[QuotaCounter]:
        """The strictest of those that count this agent's calls, for each period."""
        account = _digest([tuple(per), [agent] * len(per)])
        gates = self.wallet(day, (agent, None, None, None)).budgets
        return [gate for gate in gates if gate.key.endswith(account)]

    def _quota(self, day: str, who: Who, what: What) -> Quota:
        names = _names(who) | {
            dimension: value if isinstance(value, tuple) else (value,)
            for dimension, value in zip(_WHAT, what, strict=True)
            if value is not None or dimension == "session"
        }
        # A session's id means something only to its own product.
        keys = _keys(who) | {"session": (who[0], names["session"][0])}
        keys |= {each: names[each][0] for each in ("model", "tool", "upstream") if each in names}
        gates = [
            _gate(rule, who[0], [keys[each] for each in sorted(set(rule.limit.per))])
            for rule in self._rules
            if keys.keys() >= set(rule.limit.per) and _applies(rule.limit, names)
        ]
        if "upstream" in keys:
            gates += self._pace(str(keys["upstream"]))
        wallet = self.wallet(day, who)
        return Quota(
            tuple(gate for gate in gates if gate.measure == REQUESTS),
            tuple(gate for gate in gates if gate.measure in (PACE, CONCURRENT)),
            tuple(gate for gate in gates if gate.measure == TOKENS) + wallet.budgets,
            wallet,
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

    def _wallet(self, day: str, who: Who) -> Wallet:
        keys, names = _keys(who), _names(who)
        accounts = {per: _digest([per, [keys[each] for each in per]]) for per in _ACCOUNTS}
        agent_name, tenant, _, user = who
        agent = self._config.agents.get(agent_name)
        budgets: list[tuple[Allowance, Sequence[str]]] = [
            (each, each.per) for each in self._config.budgets if _applies(each, names)
        ]
        if agent and agent.budget:
            budgets.append((agent.budget, ["agent"]))
        gates: dict[str, list[QuotaCounter]] = {}
        for allowance, per in budgets:
            # A user belongs to a tenant, so naming both is naming the user.
            account = accounts[tuple(sorted(set(per) - ({"tenant"} if "user" in per else set())))]
            for gate in _budget_gates(allowance, per, account, day):
                gates.setdefault(gate.key, []).append(gate)
        payer = Payer(agent_name, self.label(tenant), self.label(user), tuple(accounts.values()))
        return Wallet(payer, tuple(map(_strictest, gates.values())))

    def _label(self, text: str | None) -> str:
        """Masked as in the audit log. Two values may have one mask, and must not be added up."""
        shown = self._scrub(text or "")
        return shown if shown == (text or "") else f"{shown}#{_digest(text)[:4]}"


def _names(who: Who) -> dict[str, Sequence[str | None]]:
    agent, tenant, _, user = who
    return {"agent": [agent], "tenant": [tenant], "user": [user]}


def _keys(who: Who) -> dict[str, object]:
    # Anonymous users share a counter. Otherwise leaving out the header would lift the limit.
    agent, tenant, trusted_tenant, user = who
    return {"agent": agent, "tenant": tenant, "user": (trusted_tenant, user)}


def _applies(rule: Limit | Budget, names: Mapping[str, Sequence[str | None]]) -> bool:
    is_named = rule.only is None or _matches(rule.only, names, restricts)
    return is_named and not (rule.unless and _matches(rule.unless, names, matches_any))


def _matches(
    named: Callers, names: Mapping[str, Sequence[str | None]], test: Callable[[list[str], str | None], bool]
) -> bool:
    return all(
        any(test([given] if isinstance(given, str) else given, name) for name in names.get(dimension, ()))
        for dimension, given in named
        if given
    )


def _rules_of(limits: Sequence[Limit]) -> Iterator[_Rule]:
    """A table's name leaves out the amount, so that a change of it keeps the counters."""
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


def _gate(rule: _Rule, agent: str, values: list[object]) -> QuotaCounter:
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


def _budget_gates(allowance: Allowance, per: Sequence[str], account: str, day: str) -> Iterator[QuotaCounter]:
    downgrade = allowance.downgrade
    for name, period, amount in (
        ("daily", day, allowance.daily),
        ("monthly", month_of(day), allowance.monthly),
    ):
        if amount is not None:
            capacity = money.of(amount)
            label = f"The {name} budget of {money.text(capacity)}{_per(per)}"
            near = int(capacity * Fraction(str(downgrade.at))) if downgrade else capacity
            cheaper = downgrade.to if downgrade else ""
            yield QuotaCounter(
                MONEY, period, f"{period}:{account}", capacity, label, near=near, cheaper=cheaper
            )


def _strictest(gates: list[QuotaCounter]) -> QuotaCounter:
    """Of budgets on one account, which must hold a call's reservation once."""
    lowest = min(gates, key=lambda gate: gate.capacity)
    first = min(gates, key=lambda gate: (not gate.cheaper, gate.near))
    return replace(lowest, near=first.near, cheaper=first.cheaper)


def _per(dimensions: Sequence[str]) -> str:
    return f" per {', '.join(dimensions)}" if dimensions else ""


def _digest(value: object) -> str:
    """Also because a user's id may be a phone number."""
    return hashlib.blake2b(json_text.dump_plain(value), digest_size=12).hexdigest()
