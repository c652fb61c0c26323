"""Dispatches the requests to the admin port: health, readiness, metrics, the admin API and the console."""

import asyncio
from collections.abc import Iterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from adapters.errors import Unreadable
from proxy.admin import gauges, origins, sign_in
from proxy.admin.routes import route_of
from proxy.admin_support import api
from proxy.admin_support.access import Access, Watchers
from proxy.admin_support.api import GenerationView, Process
from proxy.core.ingress import TOOL_ERRORS
from proxy.errors import ProxyError
from proxy.policy import probe


class AdminApp(Collector):
    """The request handler of the admin port, which is also the collector of this process's metrics."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._watchers = Watchers()
        self._stored: list[Metric] = []
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._process.generation.context.host.metrics.collect()
        yield from gauges.collect(self._process)
        yield from self._stored

    async def handle(self, request: web.BaseRequest) -> web.Response:
        generation, path = self._process.generation, request.path
        if path == "/healthz":
            return web.Response(text="ok\n")
        if path == "/readyz":
            why = await self._why_not_ready(generation)
            return web.Response(status=503 if why else 200, text=f"{why or 'ready'}\n")
        if path == "/metrics":
            self._stored = await gauges.of_stores(generation)
            body = generate_latest(self._registry)
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
        try:
            if path == "/" or path.startswith("/console/"):
                from proxy.admin import assets  # The console costs nothing until it is opened.

                return assets.serve(request, generation)
            return await self._api(request)
        except Unreadable as error:
            return error_response(ProxyError.of_request(error))
        except ProxyError as error:
            return error_response(error)

    async def _api(self, request: web.BaseRequest) -> web.Response:
        if request.path.startswith("/api/"):
            origins.require_own(request)
            operator = await sign_in.identify(request, self._process.generation)
            if route := route_of(request):
                serving = Access(self._process, operator, route, request, self._watchers).serve()
                # A change that has begun is finished and audited, even if its caller leaves.
                return await (serving if route.method == "GET" else asyncio.shield(serving))
        known = "/healthz, /readyz, /metrics, /api/status, /api/approvals, /api/breakers, /api/tools"
        raise ProxyError(
            "NOT_FOUND", f"This is the admin port. It has the console at /, {known} and /api/audit/calls."
        )

    async def _why_not_ready(self, generation: GenerationView) -> str | None:
        if self._process.is_leaving:
            return "Shutting down."
        if not generation.audit.log.healthy:
            return "The audit log cannot be written."
        return generation.storage.fault or await probe.fault(
            generation.engine, generation.config, generation.plan.inputs
        )


def error_response(error: ProxyError) -> web.Response:
    headers = error.headers()
    if "Location" in headers:
        headers["Location"] = f"/api{headers['Location']}"
    return api.json_response(TOOL_ERRORS.error_body(error, ""), error.status, headers)
