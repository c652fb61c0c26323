"""The admin routes that list and revoke users' connections."""

from proxy.admin_support.routes import Recorded, Role, Route, TenantScope, lazy

_HANDLERS = "proxy.features.connections.admin.handlers"
_LIST, _REVOKE = lazy(f"{_HANDLERS}:list_connections"), lazy(f"{_HANDLERS}:revoke")
ROUTES = (
    Route("GET", "/api/connections", "connections", Role.ADMIN, TenantScope.OWN, _LIST, Recorded.ALWAYS),
    Route("DELETE", "/api/connections", "revoke_connections", Role.ADMIN, TenantScope.OWN, _REVOKE),
    Route("DELETE", r"/api/connections/(\w+)", "revoke_connection", Role.ADMIN, TenantScope.OWN, _REVOKE),
)
