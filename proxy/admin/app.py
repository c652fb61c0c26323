"""Health, readiness, metrics and the admin API."""

import asyncio
import hmac
from collections.abc import Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from adapters import json_text
from proxy.policy import probe
from proxy.refusals import Refusal
from proxy.runtime import TOOL_DIALECT, Runtime


class AdminApp:
    def __init__(self, runtime: Callable[[], Runtime], is_draining: Callable[[], bool]) -> None:
        self._runtime = runtime
        self._is_draining = is_draining

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        runtime, path = self._runtime(), request.path
        if path == "/healthz":
            return web.Response(text="ok\n")
        if path == "/readyz":
            why = await self._why_not_ready(runtime)
            return web.Response(status=503 if why else 200, text=f"{why or 'ready'}\n")
        if path == "/metrics":
            body = await asyncio.to_thread(generate_latest, runtime.metrics.registry)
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
        if self._is_draining():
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
