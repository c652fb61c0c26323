"""The admin routes that issue, list and revoke keys."""

from proxy.admin_support.routes import Role, Route, TenantScope, lazy

_IN = "proxy.features.keys.admin.handlers:"
_ONE = "/api/keys/([^/]+)"
ROUTES = (
    # An agent's grants and budget serve every tenant, so one tenant's admin must not get a key to them.
    Route("POST", "/api/keys", "create_key", Role.ADMIN, TenantScope.ALL_TENANTS, lazy(_IN + "create")),
    Route("GET", "/api/keys", "keys", Role.ADMIN, TenantScope.OWN, lazy(_IN + "list_keys")),
    Route("GET", _ONE, "key", Role.ADMIN, TenantScope.OWN, lazy(_IN + "show")),
    Route("DELETE", _ONE, "revoke_key", Role.ADMIN, TenantScope.OWN, lazy(_IN + "revoke")),
)
