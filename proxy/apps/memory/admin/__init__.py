"""The admin routes that show and erase a user's memory."""

from proxy.admin_support.routes import Role, Route, TenantScope, lazy

_HANDLER = lazy("proxy.apps.memory.admin.handlers:handle")
ROUTES = (
    Route("GET", "/api/memory", "memory", Role.ADMIN, TenantScope.OWN, _HANDLER),
    Route("DELETE", "/api/memory", "erase", Role.ADMIN, TenantScope.OWN, _HANDLER),
)
