"""The metrics that are read off the running sidecar when somebody scrapes."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from proxy import money
from proxy.admin.api import Process
from proxy.errors import ProxyError
from proxy.features.breakers.group import STATES
from proxy.metrics import OTHER
from proxy.runtime import Runtime
from proxy.storage.losses import CAUSES

_OF_STATES = "0 closed, 1 half-open, 2 open."
_EVERY_AGENT = "(all)"
_STORE_PATIENCE = 2.0


def collect(process: Process) -> Iterator[Metric]:
    runtime = process.runtime
    for name, text, value in (
        ("calls_in_flight", "Calls that have begun and not ended.", process.calls_in_flight),
        ("config_valid", "0 while a bad change is being ignored.", process.is_config_valid),
        ("audit_writable", "0 while the audit log cannot be written.", runtime.audit.healthy),
        ("state_available", "0 while Redis or a state file cannot be used.", runtime.stores.fault is None),
        (
            "state_lost",
            "1 for an hour after Redis has lost state, and while it may evict keys.",
            runtime.stores.losses.is_recent(runtime.meter.now()),
        ),
        ("reservations", "Calls that were admitted and are not yet settled.", runtime.meter.reservations),
        ("tasks", "Of the event loop.", len(asyncio.all_tasks())),
    ):
        yield GaugeMetricFamily(f"sidegate_{name}", text, value)
    losses = CounterMetricFamily("sidegate_state_losses", "Of Redis's data.", labels=["cause"])
    for cause in CAUSES:
        losses.add_metric([cause], runtime.stores.losses.counts[cause])
    yield losses
    lag = {(sink,): records for sink, records in process.audit_lag.items()}
    yield _gauge("audit_lag_records", "Not yet at the sink.", ["sink"], lag)
    modes = {(name,): int(name in runtime.observed_agents) for name in runtime.config.agents}
    yield _gauge("observe_mode", "1 for an agent that is only observed.", ["agent"], modes)
    lanes = [runtime.bulkheads.lanes[name] for name in runtime.config.agents]
    yield _gauge(
        "bulkhead_active", "Calls at work.", ["agent"], {(each.agent,): each.active for each in lanes}
    )
    yield _gauge(
        "queue_depth", "Calls that wait.", ["agent"], {(each.agent,): len(each.waiting) for each in lanes}
    )
    states = {(name,): STATES.index(each.breakers.state) for name, each in runtime.upstreams.items()}
    yield _gauge("breaker_state", _OF_STATES, ["upstream"], states)
    for kind in ("model", "tool"):
        yield _gauge(f"{kind}_breaker_state", _OF_STATES, ["upstream", kind], _states_of(runtime, kind))


async def of_stores(runtime: Runtime) -> list[Metric]:
    """They are left out while the store cannot say, and the other metrics are still served."""
    found: list[Metric] = []
    with suppress(ProxyError, TimeoutError):
        async with asyncio.timeout(_STORE_PATIENCE):
            waiting = {(runtime.stores.name,): await runtime.ledger.count_pending()}
            found.append(_gauge("approvals_pending", "Waiting for a person.", ["store"], waiting))
            found += await _budgets(runtime)
    return found


async def _budgets(runtime: Runtime) -> list[Metric]:
    """Not those of tenants and users, whose names are callers' words."""
    quotas = runtime.quotas
    today = quotas.calendar.day(runtime.meter.now())
    gates = {
        (owner, "daily" if gate.table == today else "monthly"): gate
        for agent in runtime.config.agents
        for owner in (agent, _EVERY_AGENT)
        for gate in quotas.budgets_per(["agent"] if owner == agent else [], today, agent)
    }
    spent = await runtime.meter.spent(list(gates.values())) if gates else []
    sizes = {labels: gate.capacity / money.ONE for labels, gate in gates.items()}
    left = {
        labels: (gates[labels].capacity - used) / money.ONE for labels, used in zip(gates, spent, strict=True)
    }
    return [
        _gauge("budget", "For the day or the month.", ["agent", "period"], sizes),
        _gauge("budget_remaining", "Less what was spent.", ["agent", "period"], left),
    ]


def _states_of(runtime: Runtime, kind: str) -> dict[tuple[str, str], int]:
    """The names that the configuration lacks share one label, which shows the worst of them."""
    states: dict[tuple[str, str], int] = {}
    for upstream in [each for each in runtime.upstreams.values() if each.breakers.kind == kind]:
        for name, member in upstream.breakers.members.items():
            labels = upstream.name, name if name in upstream.breakers.configured else OTHER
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
