"""The metrics that are read off the running sidecar when somebody scrapes."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from proxy import money
from proxy.admin.api import Process
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Ledger
from proxy.features.breakers.feature import BreakerFeature
from proxy.features.breakers.group import STATES
from proxy.features.bulkheads.feature import BulkheadFeature
from proxy.features.quotas.feature import QuotaFeature
from proxy.features.quotas.store.base import QuotaStore
from proxy.generation import Generation
from proxy.metrics import OTHER
from proxy.storage.losses import CAUSES

_OF_STATES = "0 closed, 1 half-open, 2 open."
_EVERY_AGENT = "(all)"
_STORE_PATIENCE = 2.0


def collect(process: Process) -> Iterator[Metric]:
    generation = process.generation
    for name, text, value in (
        ("calls_in_flight", "Calls that have begun and not ended.", process.calls_in_flight),
        ("config_valid", "0 while a bad change is being ignored.", process.is_config_valid),
        ("audit_writable", "0 while the audit log cannot be written.", generation.audit.log.healthy),
        (
            "state_available",
            "0 while Redis or a state file cannot be used.",
            generation.storage.fault is None,
        ),
        (
            "state_lost",
            "1 for an hour after Redis has lost state, and while it may evict keys.",
            generation.storage.losses.is_recent(generation.storage.get(QuotaStore).now()),
        ),
        (
            "reservations",
            "Calls that were admitted and are not yet settled.",
            generation.storage.get(QuotaStore).reservations,
        ),
        ("tasks", "Of the event loop.", len(asyncio.all_tasks())),
    ):
        yield GaugeMetricFamily(f"sidegate_{name}", text, value)
    losses = CounterMetricFamily("sidegate_state_losses", "Of Redis's data.", labels=["cause"])
    for cause in CAUSES:
        losses.add_metric([cause], generation.storage.losses.counts[cause])
    yield losses
    lag = {(sink,): records for sink, records in process.audit_lag.items()}
    yield _gauge("audit_lag_records", "Not yet at the sink.", ["sink"], lag)
    modes = {(name,): int(name in generation.plan.identities.observed) for name in generation.config.agents}
    yield _gauge("observe_mode", "1 for an agent that is only observed.", ["agent"], modes)
    lanes = [generation.feature(BulkheadFeature).bulkheads.lanes[name] for name in generation.config.agents]
    yield _gauge(
        "bulkhead_active", "Calls at work.", ["agent"], {(each.agent,): each.active for each in lanes}
    )
    yield _gauge(
        "queue_depth", "Calls that wait.", ["agent"], {(each.agent,): len(each.waiting) for each in lanes}
    )
    states = {
        (name,): STATES.index(each.state) for name, each in generation.feature(BreakerFeature).groups.items()
    }
    yield _gauge("breaker_state", _OF_STATES, ["upstream"], states)
    for kind in ("model", "tool"):
        yield _gauge(f"{kind}_breaker_state", _OF_STATES, ["upstream", kind], _states_of(generation, kind))


async def of_stores(generation: Generation) -> list[Metric]:
    """They are left out while the store cannot say, and the other metrics are still served."""
    found: list[Metric] = []
    with suppress(ProxyError, TimeoutError):
        async with asyncio.timeout(_STORE_PATIENCE):
            waiting = {(generation.storage.name,): await generation.storage.get(Ledger).count_pending()}
            found.append(_gauge("approvals_pending", "Waiting for a person.", ["store"], waiting))
            found += await _budgets(generation)
    return found


async def _budgets(generation: Generation) -> list[Metric]:
    """Not those of tenants and users, whose names are callers' words."""
    quotas = generation.feature(QuotaFeature).rules
    today = quotas.calendar.day(generation.storage.get(QuotaStore).now())
    gates = {
        (owner, "daily" if gate.table == today else "monthly"): gate
        for agent in generation.config.agents
        for owner in (agent, _EVERY_AGENT)
        for gate in quotas.budgets_per(["agent"] if owner == agent else [], today, agent)
    }
    spent = await generation.storage.get(QuotaStore).spent(list(gates.values())) if gates else []
    sizes = {labels: gate.capacity / money.ONE for labels, gate in gates.items()}
    left = {
        labels: (gates[labels].capacity - used) / money.ONE for labels, used in zip(gates, spent, strict=True)
    }
    return [
        _gauge("budget", "For the day or the month.", ["agent", "period"], sizes),
        _gauge("budget_remaining", "Less what was spent.", ["agent", "period"], left),
    ]


def _states_of(generation: Generation, kind: str) -> dict[tuple[str, str], int]:
    """The names that the configuration lacks share one label, which shows the worst of them."""
    states: dict[tuple[str, str], int] = {}
    for upstream, group in generation.feature(BreakerFeature).groups.items():
        for name, member in group.members.items() if group.kind == kind else ():
            labels = upstream, name if name in group.configured else OTHER
            states[labels] = max(states.get(labels, 0), STATES.index(member.state))
    return states


def _gauge(
    name: str,
    text: str,
    labels: list[str],
    values: Mapping[tuple[str], float] | Mapping[tuple[str, str], float],
) -> Metric:
    gauge = GaugeMetricFamily(f"sidegate_{name}", text, labels=labels)
    for label_values, value in values.items():
        gauge.add_metric(label_values, value)
    return gauge
