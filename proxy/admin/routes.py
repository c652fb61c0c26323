"""Lists the core's routes of the admin API, and adds the `ROUTES` of each feature's and app's `admin.py`."""

from aiohttp import web

from proxy import discovery
from proxy.admin import registry, status
from proxy.admin_support.routes import Recorded, Role, Route, TenantScope, WorkerMerge, lazy

ANYONE, ADMIN, AUDITOR, EITHER = Role.ANYONE, Role.ADMIN, Role.AUDITOR, Role.ADMIN_OR_AUDITOR
SHARED, OWN = TenantScope.SHARED, TenantScope.OWN
OWN_RECORDS, ALL_TENANTS = TenantScope.OWN_RECORDS, TenantScope.ALL_TENANTS


def _log_read(path: str, name: str, scope: TenantScope) -> Route:
    return Route("GET", path, name, AUDITOR, scope, lazy(f"proxy.admin.console_api:{name}"), Recorded.ALWAYS)


ROUTES = (
    Route("GET", "/api/me", "me", ANYONE, SHARED, status.me),
    Route(
        "GET",
        "/api/status",
        "status",
        ADMIN,
        ALL_TENANTS,
        status.status,
        across_workers=WorkerMerge(status.combine),
    ),
    Route("GET", "/api/tools", "tools", ADMIN, SHARED, registry.list_all),
    Route("GET", "/api/tools/(.+)", "tool", ADMIN, SHARED, registry.show),
    # A tenant's admin only asks for a change, and the request is its tenant's own.
    Route("PUT", "/api/tools/(.+)", "register", ADMIN, OWN, registry.register),
    Route("DELETE", "/api/tools/(.+)", "retire", ADMIN, OWN, registry.retire),
    Route("POST", "/api/explain", "imagine", EITHER, OWN, lazy("proxy.admin.console_api:imagine")),
    Route(
        "GET",
        "/api/traffic",
        "traffic",
        EITHER,
        OWN_RECORDS,
        lazy("proxy.admin.console_api:traffic"),
        Recorded.PERIODICALLY,
    ),
    _log_read("/api/audit/calls", "calls", OWN_RECORDS),
    _log_read("/api/audit/events", "events", ALL_TENANTS),
    _log_read("/api/audit/report", "report", OWN_RECORDS),
    _log_read("/api/audit/traces/([^/]+)", "trace", OWN_RECORDS),
    _log_read("/api/explain/([^/]+)", "explain", OWN_RECORDS),
    *(route for routes in discovery.members("admin", "ROUTES") for route in routes),
)


def route_of(request: web.BaseRequest) -> Route | None:
    return next((each for each in ROUTES if each.arguments_in(request) is not None), None)
