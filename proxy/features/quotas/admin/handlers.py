"""Serves `GET /api/spend`."""

from functools import partial

from aiohttp import web

from adapters import json_text
from adapters.errors import Malformed
from proxy import money
from proxy.admin_support import api
from proxy.admin_support.access import Access
from proxy.admin_support.api import Process
from proxy.admin_support.reader.shared import FOR_TOTALS
from proxy.config.schema import Config
from proxy.features.quotas.admin.spend import budgets_of, by_agent
from proxy.features.quotas.feature import QuotaFeature
from proxy.features.quotas.store.base import QuotaStore


async def spend(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    generation = process.generation
    if request.query:
        raise Malformed("this route takes no parameters; `sidegate usage` has filters")
    config, quotas = generation.config, generation.feature(QuotaFeature).rules
    today = quotas.calendar.day(generation.storage.get(QuotaStore).now())
    # A product's budget is shared by all its tenants, so a tenant's token is not shown it.
    budgets = {} if access.tenant else {name: budgets_of(quotas, name, today) for name in config.agents}
    store = Config.model_construct(state=config.state, spend=config.spend)
    job = partial(by_agent, store, today, access.tenant and quotas.label(access.tenant), budgets)
    report = json_text.parse_own(await FOR_TOTALS.run(job, access.tenant))
    for entry in report["agents"]:
        if budgets.get(name := entry["agent"]) and config.agents[name].delegates_to:
            counters = quotas.budgets_per(["agent"], today, name)
            amounts = await generation.storage.get(QuotaStore).spent(counters)
            for counter, amount in zip(counters, amounts, strict=True):
                entry["day" if counter.table == today else "month"]["cost_with_delegates"] = money.text(
                    amount
                )
    return api.json_response(report)
