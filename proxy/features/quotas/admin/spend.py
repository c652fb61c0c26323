"""Reads each agent's spend for today and this month, from the store that the budgets use."""

import asyncio
from collections import Counter
from datetime import date, timedelta
from typing import TYPE_CHECKING

from cachetools import LRUCache

from adapters.json_text import JsonObject
from proxy import money
from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.features.quotas.calendar import month_of
from proxy.features.quotas.store.base import QuotaStore
from proxy.stores import open_storage

if TYPE_CHECKING:
    from proxy.features.quotas.rules import Quotas

Budgets = dict[str, int]
"""The size of an agent's budgets, by day or month."""
Spent = Counter[tuple[str, str]]
"""The cost and the number of unpriced calls, by agent and measure."""

_closed_days: LRUCache[tuple[object, ...], Spent] = LRUCache(1024)
"""The spend of past days, which can no longer change, by store, day and tenant."""


def budgets_of(quotas: "Quotas", agent: str, today: str) -> Budgets:
    return {each.table: each.capacity for each in quotas.budgets_per(["agent"], today, agent)}


def by_agent(config: Config, today: str, tenant: str | None, budgets: dict[str, Budgets]) -> JsonObject:
    """Returns the body of `GET /api/spend`. It runs in the reader process."""
    days = asyncio.run(_days_of_month(config, date.fromisoformat(today), tenant))
    month = sum(days, Spent())

    def period(agent: str, name: str, spent: Spent) -> JsonObject:
        budget = budgets.get(agent, {}).get(name)
        return {
            "cost": money.text(spent[agent, "cost"]),
            "unpriced_calls": spent[agent, "unpriced_calls"],
            "budget": None if budget is None else money.text(budget),
        }

    agents = [
        {"agent": each, "day": period(each, today, days[-1]), "month": period(each, month_of(today), month)}
        for each in sorted({*budgets, *(agent for agent, _ in month)})
    ]
    return {"day": today, "time_zone": config.spend.time_zone, "agents": agents}


async def _days_of_month(config: Config, today: date, tenant: str | None) -> list[Spent]:
    storage = await open_storage(config)
    try:
        if not storage.is_available:
            raise ProxyError("STATE_UNAVAILABLE", "The Redis in `state.redis` cannot be used.")
        store, days = storage.get(QuotaStore), []
        for day in (today.replace(day=number + 1) for number in range(today.day)):
            key = config.state.dir, config.state.redis, day, tenant
            days.append(_closed_days[key] if key in _closed_days else await _spent(store, day, tenant))
            if day < today - timedelta(days=1):  # Yesterday's last calls may still be running.
                _closed_days[key] = days[-1]
        return days
    finally:
        await storage.close()


async def _spent(store: QuotaStore, day: date, tenant: str | None) -> Spent:
    spent = Spent()
    for row in await store.rows(str(day)):
        if tenant in (None, row.tenant):
            spent[row.agent, "cost"] += row.totals.cost
            spent[row.agent, "unpriced_calls"] += row.totals.unpriced_calls
    return spent
