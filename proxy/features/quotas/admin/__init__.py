"""The admin route for spend, and the gauges of reservations and budgets."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from proxy import money
from proxy.admin_support.api import GenerationView
from proxy.admin_support.gauges import gauge
from proxy.admin_support.routes import Role, Route, TenantScope, lazy
from proxy.features.quotas.feature import QuotaFeature
from proxy.features.quotas.store.base import QuotaStore

_EVERY_AGENT = "(all)"
_SPEND = lazy("proxy.features.quotas.admin.handlers:spend")
ROUTES = (Route("GET", "/api/spend", "spend", Role.ADMIN_OR_AUDITOR, TenantScope.OWN, _SPEND),)


def gauges(generation: GenerationView) -> Iterator[Metric]:
    text = "Calls that were admitted and are not yet settled."
    yield GaugeMetricFamily("sidegate_reservations", text, generation.storage.get(QuotaStore).reservations)


async def store_gauges(generation: GenerationView) -> list[Metric]:
    """Returns the size and the remainder of each agent's budgets, and of those that all agents share.

    Budgets of tenants and users are left out, because callers choose those names, and labels must be bounded.
    """
    quotas, store = generation.feature(QuotaFeature).rules, generation.storage.get(QuotaStore)
    today = quotas.calendar.day(store.now())
    counters = {
        (owner, "daily" if counter.table == today else "monthly"): counter
        for agent in generation.config.agents
        for owner in (agent, _EVERY_AGENT)
        for counter in quotas.budgets_per(["agent"] if owner == agent else [], today, agent)
    }
    spent = await store.spent(list(counters.values())) if counters else []
    sizes = {labels: counter.capacity / money.ONE for labels, counter in counters.items()}
    left = {
        labels: (counters[labels].capacity - used) / money.ONE
        for labels, used in zip(counters, spent, strict=True)
    }
    return [
        gauge("budget", "For the day or the month.", ["agent", "period"], sizes),
        gauge("budget_remaining", "Less what was spent.", ["agent", "period"], left),
    ]
