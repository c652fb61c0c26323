"""Health, readiness, metrics and the admin API."""

import hmac
from collections.abc import Iterator
from typing import Protocol

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from adapters import json_text
from proxy.policy import probe
from proxy.refusals import Refusal
from proxy.runtime import TOOL_DIALECT, Runtime

_BREAKER_STATES = ("closed", "half-open", "open")


class Process(Protocol):
    runtime: Runtime
    is_draining: bool
    is_config_valid: bool

    @property
    def calls_in_flight(self) -> int: ...


class AdminApp(Collector):
    def __init__(self, process: Process) -> None:
        self._process = process
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def collect(self) -> Iterator[Metric]:
        process, runtime = self._process, self._process.runtime
        yield from runtime.metrics.collect()
        for name, text, value in (
            ("calls_in_flight", "Calls that have begun and not ended.", process.calls_in_flight),
            ("config_valid", "0 while a bad change is being ignored.", process.is_config_valid),
            ("audit_writable", "0 while the audit log cannot be written.", runtime.audit.healthy),
        ):
            yield GaugeMetricFamily(f"sidegate_{name}", text, value)
        states = GaugeMetricFamily(
            "sidegate_breaker_state", "0 closed, 1 half-open, 2 open.", labels=["upstream"]
        )
        for name, upstream in runtime.upstreams.items():
            states.add_metric([name], _BREAKER_STATES.index(upstream.breaker.state))
        yield states

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        runtime, path = self._process.runtime, request.path
        if path == "/healthz":
            return web.Response(text="ok\n")
        if path == "/readyz":
            why = await self._why_not_ready(runtime)
            return web.Response(status=503 if why else 200, text=f"{why or 'ready'}\n")
        if path == "/metrics":
            body = generate_latest(self._registry)
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
        if path.startswith("/api/") and not _has_token(request, runtime):
            return _error(
                Refusal("UNAUTHENTICATED", "The API needs `admin.token` set, and sent as a bearer token.")
            )
        if path == "/api/status":
            return web.json_response(_status(runtime))
        return _error(
            Refusal("NOT_FOUND", "This is the admin port: /healthz, /readyz, /metrics, /api/status.")
        )

    async def _why_not_ready(self, runtime: Runtime) -> str | None:
        if self._process.is_draining:
            return "Shutting down."
        if not runtime.audit.healthy:
            return "The audit log cannot be written."
        return await probe.fault(runtime.engine, runtime.config, runtime.inputs)


def _has_token(request: web.BaseRequest, runtime: Runtime) -> bool:
    token = runtime.config.admin.token
    given = request.headers.get("Authorization", "").encode(errors="replace")
    return token is not None and hmac.compare_digest(given, f"Bearer {token.get_secret_value()}".encode())


def _status(runtime: Runtime) -> dict[str, object]:
    return {
        "mode": runtime.config.mode,
        "config_revision": runtime.revision,
        "policy_revision": runtime.engine.revision,
        "audit_chain": runtime.audit.chain,
        "breakers": {name: upstream.breaker.state for name, upstream in runtime.upstreams.items()},
    }


def _error(refusal: Refusal) -> web.Response:
    body = json_text.dump(TOOL_DIALECT.error_body(refusal, ""))
    return web.Response(
        status=refusal.status, headers=refusal.headers(), body=body, content_type="application/json"
    )
