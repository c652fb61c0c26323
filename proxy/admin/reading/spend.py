"""Each product's spend today and this month, from the store that the budgets use."""

import asyncio
from collections import Counter
from datetime import date, timedelta
from typing import TYPE_CHECKING

from adapters.json_text import JsonObject
from proxy import money
from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.features.quotas.calendar import month_of
from proxy.features.quotas.store.base import QuotaStore
from proxy.storage.opening import open_stores
from proxy.storage.sqlite.meter import LocalCounters

if TYPE_CHECKING:
    from proxy.features.quotas.rules import Quotas

_MAX_REMEMBERED = 1024

Budgets = dict[str, int]
"""By period: a day or a month."""
Spent = Counter[tuple[str, str]]
"""By agent and measure."""

_closed_days: dict[tuple[object, ...], Spent] = {}


def budgets_of(quotas: "Quotas", agent: str, today: str) -> Budgets:
    return {gate.table: gate.capacity for gate in quotas.budgets_per(["agent"], today, agent)}


def by_agent(config: Config, today: str, tenant: str | None, budgets: dict[str, Budgets]) -> JsonObject:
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
    stores = await open_stores(config, LocalCounters())
    try:
        if not stores.is_available:
            raise ProxyError("STATE_UNAVAILABLE", "The Redis in `state.redis` cannot be used.")
        if len(_closed_days) > _MAX_REMEMBERED:
            _closed_days.clear()
        days = []
        for day in (today.replace(day=number + 1) for number in range(today.day)):
            key = config.state.dir, config.state.redis, day, tenant
            days.append(_closed_days[key] if key in _closed_days else await _spent(stores.meter, day, tenant))
            if day < today - timedelta(days=1):  # Yesterday's last calls may still be running.
                _closed_days[key] = days[-1]
        return days
    finally:
        await stores.close()


async def _spent(meter: QuotaStore, day: date, tenant: str | None) -> Spent:
    spent = Spent()
    for row in await meter.rows(str(day)):
        if tenant in (None, row.tenant):
            spent[row.agent, "cost"] += row.totals.cost
            spent[row.agent, "unpriced_calls"] += row.totals.unpriced_calls
    return spent
