"""Health, readiness, metrics, the admin API and the console."""

import asyncio
import re
from collections.abc import Callable, Coroutine, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from adapters.errors import Unreadable
from proxy.admin import api, approvals, breakers, gauges, origins, registry
from proxy.admin.api import Operator, Process
from proxy.policy import probe
from proxy.refusals import Refusal
from proxy.runtime import TOOL_DIALECT, Runtime

if TYPE_CHECKING:
    from proxy.admin.console_api import ConsoleApi

Handler = Callable[..., Coroutine[Any, Any, web.Response]]


async def _status(process: Process, operator: Operator, request: web.BaseRequest) -> web.Response:
    operator.require_admin()
    runtime = process.runtime
    status = {
        "mode": runtime.config.mode,
        "config_revision": runtime.revision,
        "policy_revision": runtime.engine.revision,
        "audit_chain": runtime.audit.chain,
        "breakers": {name: upstream.breakers.state for name, upstream in runtime.upstreams.items()},
        "store": runtime.stores.name,
        "store_available": runtime.stores.is_available,
    }
    return api.answer(status)


async def _memory(process: Process, operator: Operator, request: web.BaseRequest) -> web.Response:
    from proxy.admin import memory

    return await memory.handle(process, operator, request)


_ROUTES: dict[str, Handler] = {
    "GET /api/status": _status,
    "GET /api/approvals": approvals.list_all,
    "GET /api/approvals/([^/]+)": approvals.show,
    "POST /api/approvals/([^/]+)/(approve|reject)": approvals.decide,
    "GET /api/inbox": approvals.list_inbox,
    "GET /api/breakers": breakers.list_all,
    "POST /api/breakers/(.+)/reset": breakers.reset,
    "(?:GET|DELETE) /api/memory": _memory,
    "GET /api/tools": registry.list_all,
    "GET /api/tools/(.+)": registry.show,
    "PUT /api/tools/(.+)": registry.register,
    "DELETE /api/tools/(.+)": registry.retire,
}


class AdminApp(Collector):
    def __init__(self, process: Process) -> None:
        self._process = process
        self._stored: list[Metric] = []
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._process.runtime.metrics.collect()
        yield from gauges.collect(self._process)
        yield from self._stored

    async def handle(self, request: web.BaseRequest) -> web.Response:
        runtime, path = self._process.runtime, request.path
        if path == "/healthz":
            return web.Response(text="ok\n")
        if path == "/readyz":
            why = await self._why_not_ready(runtime)
            return web.Response(status=503 if why else 200, text=f"{why or 'ready'}\n")
        if path == "/metrics":
            self._stored = await gauges.of_stores(runtime)
            body = generate_latest(self._registry)
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
        try:
            if path == "/" or path.startswith("/console/"):
                from proxy.admin import assets  # Like the next, it costs nothing until it is opened.

                return assets.serve(request, runtime)
            return await self._api(request)
        except Unreadable as error:
            return error_response(Refusal.of_request(error))
        except Refusal as refusal:
            return error_response(refusal)

    @cached_property
    def _console(self) -> "ConsoleApi":
        from proxy.admin.console_api import ConsoleApi

        return ConsoleApi(self._process)

    async def _api(self, request: web.BaseRequest) -> web.Response:
        if request.path.startswith("/api/"):
            origins.require_own(request)
            operator = await api.identify(request, self._process.runtime)
            for route, handler in _ROUTES.items():
                if match := re.fullmatch(route, f"{request.method} {request.path}"):
                    # A change that has begun is finished and audited, even if its caller leaves.
                    return await asyncio.shield(handler(self._process, operator, request, *match.groups()))
            for route, reading in self._console.routes.items():
                if match := re.fullmatch(route, f"{request.method} {request.path}"):
                    return await reading(operator, request, *match.groups())
        known = "/healthz, /readyz, /metrics, /api/status, /api/approvals, /api/breakers, /api/tools"
        raise Refusal(
            "NOT_FOUND", f"This is the admin port. It has the console at /, {known} and /api/audit/calls."
        )

    async def _why_not_ready(self, runtime: Runtime) -> str | None:
        if self._process.is_leaving:
            return "Shutting down."
        if not runtime.audit.healthy:
            return "The audit log cannot be written."
        return await probe.fault(runtime.engine, runtime.config, runtime.inputs)


def error_response(refusal: Refusal) -> web.Response:
    headers = refusal.headers()
    if "Location" in headers:
        headers["Location"] = f"/api{headers['Location']}"
    return api.answer(TOOL_DIALECT.error_body(refusal, ""), refusal.status, headers)
