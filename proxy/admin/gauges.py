"""The metrics that are read off the running sidecar when somebody scrapes."""

import asyncio
from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily, Metric

from proxy.admin.api import Process
from proxy.limits.breakers import STATES
from proxy.metrics import OTHER
from proxy.runtime import Runtime

_OF_STATES = "0 closed, 1 half-open, 2 open."


def collect(process: Process) -> Iterator[Metric]:
    runtime = process.runtime
    for name, text, value in (
        ("calls_in_flight", "Calls that have begun and not ended.", process.calls_in_flight),
        ("config_valid", "0 while a bad change is being ignored.", process.is_config_valid),
        ("audit_writable", "0 while the audit log cannot be written.", runtime.audit.healthy),
        (
            "state_available",
            "0 while Redis is down, or spend cannot be written.",
            runtime.stores.is_available,
        ),
        ("reservations", "Calls that were admitted and are not yet settled.", runtime.meter.reservations),
        ("tasks", "Of the event loop.", len(asyncio.all_tasks())),
    ):
        yield GaugeMetricFamily(f"sidegate_{name}", text, value)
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


def _states_of(runtime: Runtime, kind: str) -> dict[tuple[str, str], int]:
    """The names that the configuration lacks share one label, which shows the worst of them."""
    states: dict[tuple[str, str], int] = {}
    for upstream in [each for each in runtime.upstreams.values() if each.breakers.kind == kind]:
        for name, member in upstream.breakers.members.items():
            labels = upstream.name, name if name in upstream.breakers.configured else OTHER
            states[labels] = max(states.get(labels, 0), STATES.index(member.state))
    return states


def _gauge(
    name: str, text: str, labels: list[str], values: Mapping[tuple[str], int] | Mapping[tuple[str, str], int]
) -> Metric:
    gauge = GaugeMetricFamily(f"sidegate_{name}", text, labels=labels)
    for label_values, value in values.items():
        gauge.add_metric(label_values, value)
    return gauge
