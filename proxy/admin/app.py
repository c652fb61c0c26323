"""Health, readiness, metrics, the admin API and the console."""

import asyncio
from collections.abc import Iterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from adapters.errors import Unreadable
from proxy.admin import api, gauges, origins
from proxy.admin.access import Access
from proxy.admin.api import Process
from proxy.admin.routes import ROUTES
from proxy.core.ingress import TOOL_ERRORS
from proxy.errors import ProxyError
from proxy.generation import Generation
from proxy.policy import probe


class AdminApp(Collector):
    def __init__(self, process: Process) -> None:
        self._process = process
        self._watched_at: dict[tuple[object, ...], float] = {}
        self._stored: list[Metric] = []
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._process.generation.host.metrics.collect()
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
                from proxy.admin import assets  # It costs nothing until it is opened.

                return assets.serve(request, generation)
            return await self._api(request)
        except Unreadable as error:
            return error_response(ProxyError.of_request(error))
        except ProxyError as refusal:
            return error_response(refusal)

    async def _api(self, request: web.BaseRequest) -> web.Response:
        if request.path.startswith("/api/"):
            origins.require_own(request)
            operator = await api.identify(request, self._process.generation)
            if route := next((each for each in ROUTES if each.arguments_in(request) is not None), None):
                serving = Access(self._process, operator, route, request, self._watched_at).serve()
                # A change that has begun is finished and audited, even if its caller leaves.
                return await (serving if route.method == "GET" else asyncio.shield(serving))
        known = "/healthz, /readyz, /metrics, /api/status, /api/approvals, /api/breakers, /api/tools"
        raise ProxyError(
            "NOT_FOUND", f"This is the admin port. It has the console at /, {known} and /api/audit/calls."
        )

    async def _why_not_ready(self, generation: Generation) -> str | None:
        if self._process.is_leaving:
            return "Shutting down."
        if not generation.audit.log.healthy:
            return "The audit log cannot be written."
        return generation.storage.fault or await probe.fault(
            generation.engine, generation.config, generation.plan.inputs
        )


def error_response(refusal: ProxyError) -> web.Response:
    headers = refusal.headers()
    if "Location" in headers:
        headers["Location"] = f"/api{headers['Location']}"
    return api.answer(TOOL_ERRORS.error_body(refusal, ""), refusal.status, headers)
