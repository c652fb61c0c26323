"""The routes that the console reads from: totals, the log, and explanations. None changes anything."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from aiohttp import web

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.admin import access, api, parameters
from proxy.admin.api import Operator, Process
from proxy.admin.parameters import FILTERS, PAGING
from proxy.admin.reading import lookups, spend, traffic
from proxy.admin.reading.worker import Worker
from proxy.audit import report
from proxy.config.schema import Config
from proxy.refusals import Refusal
from proxy.review import explanation
from proxy.review.judge import Judge
from proxy.runtime import Runtime

_EVENTS = ("revision", "registry", "breaker", "approval", "access", "shadow")


class ConsoleApi:
    def __init__(self, process: Process) -> None:
        self._process = process
        # Two, so that a long search does not stop the charts.
        self._for_totals, self._for_searches = Worker(), Worker()
        self._watchers = access.Watchers()
        self.routes: dict[str, Callable[..., Awaitable[web.Response]]] = {
            "GET /api/me": self._me,
            "GET /api/traffic": self._traffic,
            "GET /api/spend": self._spend,
            "GET /api/audit/calls": self._calls,
            "GET /api/audit/events": self._events,
            "GET /api/audit/report": self._report,
            "GET /api/audit/traces/([^/]+)": self._trace,
            "GET /api/explain/([^/]+)": self._explain_record,
            "POST /api/explain": self._explain_imagined,
        }

    async def _me(self, operator: Operator, request: web.BaseRequest) -> web.Response:
        runtime = self._process.runtime
        config, may_watch = runtime.config, access.may_watch(runtime, operator)
        rights = {
            "watch": may_watch,
            "read_log": access.is_reader(runtime, operator),
            "administer": operator.is_admin,
        }
        me: JsonObject = {"name": operator.name, "tenant": operator.tenant, "may": rights}
        me["roles"] = operator.user.roles if operator.user else []
        if may_watch:
            me |= {"agents": list(config.agents), "observed_agents": sorted(runtime.observed_agents)}
        return api.answer(me)

    async def _traffic(self, operator: Operator, request: web.BaseRequest) -> web.Response:
        runtime = self._process.runtime
        self._watchers.admit(runtime, operator, parameters.as_recorded(request))
        values = parameters.given(request, ("window", "agent"))
        if (window := values.get("window", "1h")) not in traffic.WINDOWS:
            raise Malformed(f"`window` must be one of {', '.join(traffic.WINDOWS)}")
        job = partial(traffic.totals, runtime.audit.folder, window, operator.tenant, values.get("agent"))
        return api.answer(await self._for_totals.run(job))

    async def _spend(self, operator: Operator, request: web.BaseRequest) -> web.Response:
        runtime = self._process.runtime
        access.require_watcher(runtime, operator)
        if request.query:
            raise Malformed("this route takes no parameters; `sidegate usage` has filters")
        config, quotas = runtime.config, runtime.quotas
        today = quotas.calendar.day(runtime.meter.now())
        # A product's budget is shared by all its tenants, so it says nothing of one.
        budgets = (
            {} if operator.tenant else {name: spend.budgets_of(quotas, name, today) for name in config.agents}
        )
        store = Config.model_construct(state=config.state, spend=config.spend)
        tenant = operator.tenant and quotas.label(operator.tenant)
        return api.answer(await self._for_totals.run(partial(spend.by_agent, store, today, tenant, budgets)))

    async def _calls(self, operator: Operator, request: web.BaseRequest) -> web.Response:
        runtime = self._process.runtime
        access.admit(runtime, operator, "calls", parameters.as_recorded(request))
        values = parameters.given(request, (*FILTERS, *PAGING))
        query, page = parameters.query_of(values, operator.tenant), parameters.page_of(values)
        return api.answer(
            await self._for_searches.run(partial(lookups.calls, runtime.audit.folder, query, page))
        )

    async def _events(self, operator: Operator, request: web.BaseRequest) -> web.Response:
        runtime = self._process.runtime
        access.admit(runtime, operator, "events", parameters.as_recorded(request), is_for_all_tenants=True)
        values = parameters.given(request, ("event", "since", "until", *PAGING))
        names = values.get("event", "revision").split(",")
        if not set(names) <= set(_EVENTS):
            raise Malformed(f"`event` must be one or more of {', '.join(_EVENTS)}")
        query, page = parameters.query_of(values, None), parameters.page_of(values)
        job = partial(lookups.events, runtime.audit.folder, names, query, page)
        return api.answer(await self._for_searches.run(job))

    async def _report(self, operator: Operator, request: web.BaseRequest) -> web.Response:
        runtime = self._process.runtime
        access.admit(runtime, operator, "report", parameters.as_recorded(request))
        query = parameters.query_of({"since": "1d"} | parameters.given(request, FILTERS), operator.tenant)
        return api.answer(await self._for_searches.run(partial(report.of, runtime.audit.folder, query)))

    async def _trace(self, operator: Operator, request: web.BaseRequest, name: str) -> web.Response:
        runtime = self._process.runtime
        access.admit(runtime, operator, "trace", {"id": parameters.short(name)})
        job = partial(lookups.trace_of, runtime.audit.folder, name, operator.tenant)
        return api.answer(await self._for_searches.run(job))

    async def _explain_record(self, operator: Operator, request: web.BaseRequest, name: str) -> web.Response:
        runtime = self._process.runtime
        access.admit(runtime, operator, "explain", {"id": parameters.short(name)})
        job = partial(lookups.call_of, runtime.audit.folder, name, operator.tenant)
        record = json_text.parse_object(await self._for_searches.run(job))
        return api.answer(await explanation.of_record(_judge(self._process.runtime), record))

    async def _explain_imagined(self, operator: Operator, request: web.BaseRequest) -> web.Response:
        access.require_watcher(self._process.runtime, operator)
        call = parameters.imagined_in(await api.body_of(request))
        runtime = self._process.runtime
        if tenant := operator.tenant:
            listed = runtime.config.users.get(call.user or "")
            if not {call.tenant, listed and listed.tenant} <= {None, tenant}:
                raise Refusal.denied(
                    "user", "ANOTHER_TENANT", "This token explains only its own tenant's calls."
                )
            call = replace(call, tenant=tenant)
        return api.answer(await explanation.of_imagined(_judge(runtime), call))


def _judge(runtime: Runtime) -> Judge:
    return Judge(runtime.config, runtime.policy_files, runtime.engine, runtime.catalog)
