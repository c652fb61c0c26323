"""Every route of the admin API, with who may use it and what a tenant's token gets from it."""

from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

from aiohttp import web

from proxy.admin import approvals, breakers, registry, status
from proxy.admin.access import Recorded, Role, Route, TenantScope

ANYONE, ADMIN, AUDITOR, EITHER = Role.ANYONE, Role.ADMIN, Role.AUDITOR, Role.ADMIN_OR_AUDITOR
SHARED, OWN = TenantScope.SHARED, TenantScope.OWN
OWN_RECORDS, ALL_TENANTS = TenantScope.OWN_RECORDS, TenantScope.ALL_TENANTS


def _lazy(module: str, name: str) -> Callable[..., Awaitable[web.Response]]:
    """Returns a handler whose module is imported at its first request, so that it costs nothing before."""

    async def handle(*arguments: Any) -> web.Response:
        response: web.Response = await getattr(import_module(f"proxy.admin.{module}"), name)(*arguments)
        return response

    return handle


def _log_read(path: str, name: str, scope: TenantScope) -> Route:
    return Route("GET", path, name, AUDITOR, scope, _lazy("console_api", name), Recorded.ALWAYS)


ROUTES = (
    Route("GET", "/api/me", "me", ANYONE, SHARED, status.me),
    Route("GET", "/api/status", "status", ADMIN, ALL_TENANTS, status.status),
    Route("GET", "/api/approvals", "approvals", ANYONE, OWN, approvals.list_all),
    Route("GET", "/api/approvals/([^/]+)", "approval", ANYONE, OWN, approvals.show),
    Route("POST", "/api/approvals/([^/]+)/(approve|reject)", "decide", ANYONE, OWN, approvals.decide),
    Route("GET", "/api/inbox", "inbox", ANYONE, OWN, approvals.list_inbox),
    # A breaker counts every tenant's calls, and may be named after a model that only one of them uses.
    Route("GET", "/api/breakers", "breakers", ADMIN, ALL_TENANTS, breakers.list_all),
    Route("POST", "/api/breakers/(.+)/reset", "reset", ADMIN, ALL_TENANTS, breakers.reset),
    Route("GET", "/api/memory", "memory", ADMIN, OWN, _lazy("memory", "handle")),
    Route("DELETE", "/api/memory", "erase", ADMIN, OWN, _lazy("memory", "handle")),
    Route("GET", "/api/tools", "tools", ADMIN, SHARED, registry.list_all),
    Route("GET", "/api/tools/(.+)", "tool", ADMIN, SHARED, registry.show),
    # A tenant's admin only asks for a change, and the request is its tenant's own.
    Route("PUT", "/api/tools/(.+)", "register", ADMIN, OWN, registry.register),
    Route("DELETE", "/api/tools/(.+)", "retire", ADMIN, OWN, registry.retire),
    Route("GET", "/api/spend", "spend", EITHER, OWN, _lazy("console_api", "spend")),
    Route("POST", "/api/explain", "imagine", EITHER, OWN, _lazy("console_api", "imagine")),
    Route(
        "GET",
        "/api/traffic",
        "traffic",
        EITHER,
        OWN_RECORDS,
        _lazy("console_api", "traffic"),
        Recorded.PERIODICALLY,
    ),
    _log_read("/api/audit/calls", "calls", OWN_RECORDS),
    _log_read("/api/audit/events", "events", ALL_TENANTS),
    _log_read("/api/audit/report", "report", OWN_RECORDS),
    _log_read("/api/audit/traces/([^/]+)", "trace", OWN_RECORDS),
    _log_read("/api/explain/([^/]+)", "explain", OWN_RECORDS),
)
