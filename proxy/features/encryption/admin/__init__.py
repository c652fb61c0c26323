"""The admin routes that show which keys the stored values need, and encrypt them under the first."""

from proxy.admin_support.routes import Role, Route, TenantScope, lazy

_HANDLERS = "proxy.features.encryption.admin.handlers"
_WHO = Role.ADMIN, TenantScope.ALL_TENANTS
ROUTES = (
    Route("GET", "/api/encryption", "encryption", *_WHO, lazy(f"{_HANDLERS}:show")),
    Route("POST", "/api/encryption/reencrypt", "reencrypt", *_WHO, lazy(f"{_HANDLERS}:reencrypt")),
)
