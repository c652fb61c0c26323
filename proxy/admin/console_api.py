"""The routes that the console reads from: totals, the log, and explanations. None changes anything."""

from dataclasses import replace
from functools import partial

from aiohttp import web

from adapters import json_text
from adapters.errors import Malformed
from proxy.admin import api, parameters
from proxy.admin.access import Access
from proxy.admin.api import Process
from proxy.admin.parameters import FILTERS, PAGING
from proxy.admin.reading import checked, lookups
from proxy.admin.reading.traffic import WINDOWS, totals
from proxy.admin_support.reader.child import Job
from proxy.admin_support.reader.worker import Worker
from proxy.audit.report import of as report_of
from proxy.config.schema import Config
from proxy.features.quotas.admin.spend import budgets_of, by_agent
from proxy.features.quotas.feature import QuotaFeature
from proxy.features.quotas.store.base import QuotaStore
from proxy.generation import Generation
from proxy.simulation import explanation
from proxy.simulation.simulator import Simulator

_EVENTS = ("revision", "registry", "breaker", "approval", "access", "shadow")
# Two, so that a long search does not stop the charts. Neither has a process before its first job.
_FOR_TOTALS, _FOR_SEARCHES = Worker(), Worker()


async def traffic(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    values = parameters.given(request, ("window", "agent"))
    if (window := values.get("window", "1h")) not in WINDOWS:
        raise Malformed(f"`window` must be one of {', '.join(WINDOWS)}")
    access.record_allowed()
    job = partial(totals, process.generation.audit.log.folder, window, access.tenant, values.get("agent"))
    return api.answer(await _read_log(process, access, job, _FOR_TOTALS))


async def spend(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    generation = process.generation
    if request.query:
        raise Malformed("this route takes no parameters; `sidegate usage` has filters")
    config, quotas = generation.config, generation.feature(QuotaFeature).rules
    today = quotas.calendar.day(generation.storage.get(QuotaStore).now())
    # A product's budget is shared by all its tenants, so it says nothing of one.
    budgets = {} if access.tenant else {name: budgets_of(quotas, name, today) for name in config.agents}
    store = Config.model_construct(state=config.state, spend=config.spend)
    job = partial(by_agent, store, today, access.tenant and quotas.label(access.tenant), budgets)
    return api.answer(await _FOR_TOTALS.run(job, access.tenant))


async def calls(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    values = parameters.given(request, (*FILTERS, *PAGING))
    query, page = parameters.query_of(values, access.tenant), parameters.page_of(values)
    return await _search(
        process, access, partial(lookups.calls, process.generation.audit.log.folder, query, page)
    )


async def events(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    values = parameters.given(request, ("event", "since", "until", *PAGING))
    names = values.get("event", "revision").split(",")
    if not set(names) <= set(_EVENTS):
        raise Malformed(f"`event` must be one or more of {', '.join(_EVENTS)}")
    query, page = parameters.query_of(values, access.tenant), parameters.page_of(values)
    return await _search(
        process, access, partial(lookups.events, process.generation.audit.log.folder, names, query, page)
    )


async def report(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    query = parameters.query_of({"since": "1d"} | parameters.given(request, FILTERS), access.tenant)
    return await _search(process, access, partial(report_of, process.generation.audit.log.folder, query))


async def _search(process: Process, access: Access, job: Job) -> web.Response:
    access.record_allowed()
    return api.answer(await _read_log(process, access, job))


async def _read_log(process: Process, access: Access, job: Job, worker: Worker = _FOR_SEARCHES) -> bytes:
    return await worker.run(
        partial(checked.run, job, process.generation.audit.log.folder, access.tenant), access.tenant
    )


async def trace(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    job = partial(lookups.trace_of, process.generation.audit.log.folder, name, access.tenant)
    return api.answer(await _read_log(process, access, job))


async def explain(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    job = partial(lookups.call_of, process.generation.audit.log.folder, name, access.tenant)
    record = json_text.parse_object(await _read_log(process, access, job))
    explained = await explanation.of_record(_judge(process.generation, access, record.get("user")), record)
    return api.answer(explained | {key: record[key] for key in ("incomplete",) if key in record})


async def imagine(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    call = parameters.imagined_in(await api.body_of(request))
    call = replace(call, tenant=call.tenant or access.tenant)
    access.require(call.tenant)
    return api.answer(await explanation.of_imagined(_judge(process.generation, access), call))


def _judge(generation: Generation, access: Access, recorded_user: str | None = None) -> Simulator:
    """Returns a judge that knows only the users within reach, so that any other looks like a stranger.

    A listed user without a tenant is known for a call that they made in the reader's tenant.
    """
    users = {
        name: each
        for name, each in generation.config.users.items()
        if access.covers(each.tenant) or (name == recorded_user and each.tenant is None)
    }
    config = generation.config.model_copy(update={"users": users})
    return Simulator(config, generation.policy_files, generation.engine, generation.catalog)
