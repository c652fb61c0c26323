"""The routes from which the console reads totals, the audit log and explanations. None changes anything."""

from dataclasses import replace
from functools import partial

from aiohttp import web

from adapters import json_text
from adapters.errors import Malformed
from proxy.admin import parameters
from proxy.admin.parameters import FILTERS, PAGING
from proxy.admin.reading import checked, lookups
from proxy.admin.reading.traffic import WINDOWS, totals
from proxy.admin_support import api
from proxy.admin_support.access import Access
from proxy.admin_support.api import GenerationView, Process
from proxy.admin_support.parameters import given
from proxy.admin_support.reader.child import Job
from proxy.admin_support.reader.shared import FOR_SEARCHES, FOR_TOTALS
from proxy.admin_support.reader.worker import Worker
from proxy.audit.query.report import of as report_of
from proxy.simulation import explanation
from proxy.simulation.simulator import Simulator

_EVENTS = (
    "key",
    "revision",
    "registry",
    "breaker",
    "suspension",
    "connection",
    "approval",
    "access",
    "shadow",
    "tool_definition",
)


async def traffic(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    values = given(request, ("window", "agent"))
    if (window := values.get("window", "1h")) not in WINDOWS:
        raise Malformed(f"`window` must be one of {', '.join(WINDOWS)}")
    access.record_allowed()
    job = partial(totals, process.generation.audit.log.folder, window, access.tenant, values.get("agent"))
    return api.json_response(await _read_log(process, access, job, FOR_TOTALS))


async def calls(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    values = given(request, (*FILTERS, *PAGING))
    query, page = parameters.query_of(values, access.tenant), parameters.page_of(values)
    return await _search(
        process, access, partial(lookups.calls, process.generation.audit.log.folder, query, page)
    )


async def events(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    values = given(request, ("event", "since", "until", *PAGING))
    names = values.get("event", "revision").split(",")
    if not set(names) <= set(_EVENTS):
        raise Malformed(f"`event` must be one or more of {', '.join(_EVENTS)}")
    query, page = parameters.query_of(values, access.tenant), parameters.page_of(values)
    return await _search(
        process, access, partial(lookups.events, process.generation.audit.log.folder, names, query, page)
    )


async def report(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    query = parameters.query_of({"since": "1d"} | given(request, FILTERS), access.tenant)
    return await _search(process, access, partial(report_of, process.generation.audit.log.folder, query))


async def _search(process: Process, access: Access, job: Job) -> web.Response:
    access.record_allowed()
    return api.json_response(await _read_log(process, access, job))


async def _read_log(process: Process, access: Access, job: Job, worker: Worker = FOR_SEARCHES) -> bytes:
    return await worker.run(
        partial(checked.run, job, process.generation.audit.log.folder, access.tenant), access.tenant
    )


async def trace(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    job = partial(lookups.trace_of, process.generation.audit.log.folder, name, access.tenant)
    return api.json_response(await _read_log(process, access, job))


async def explain(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    job = partial(lookups.call_of, process.generation.audit.log.folder, name, access.tenant)
    record = json_text.parse_object(await _read_log(process, access, job))
    explained = await explanation.of_record(
        _simulator(process.generation, access, record.get("user")), record
    )
    return api.json_response(explained | {key: record[key] for key in ("incomplete",) if key in record})


async def imagine(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    """Explains the decision on a call that the request describes."""
    call = parameters.imagined_in(await api.body_of(request))
    call = replace(call, tenant=call.tenant or access.tenant)
    access.require(call.tenant)
    return api.json_response(await explanation.of_hypothetical(_simulator(process.generation, access), call))


def _simulator(generation: GenerationView, access: Access, recorded_user: str | None = None) -> Simulator:
    """Returns a simulator that knows only the users within reach, so that any other looks unknown.

    A listed user without a tenant is known for a call that they made in the reader's tenant.
    """
    users = {
        name: each
        for name, each in generation.config.users.items()
        if access.covers(each.tenant) or (name == recorded_user and each.tenant is None)
    }
    config = generation.config.model_copy(update={"users": users})
    return Simulator(config, generation.policy_files, generation.engine, generation.catalog)
