"""What the sidecar is running, and what the operator may do with it."""

from aiohttp import web

from adapters.json_text import JsonObject
from proxy.admin import api
from proxy.admin.access import Access, Role, TenantScope, refusal_for
from proxy.admin.api import Process

_RIGHTS = {
    "watch": (Role.ADMIN_OR_AUDITOR, TenantScope.OWN_RECORDS),
    "explain": (Role.ADMIN_OR_AUDITOR, TenantScope.OWN),
    "read_log": (Role.AUDITOR, TenantScope.OWN_RECORDS),
    "read_all_tenants": (Role.AUDITOR, TenantScope.ALL_TENANTS),
    "administer": (Role.ADMIN, TenantScope.OWN),
    "administer_all_tenants": (Role.ADMIN, TenantScope.ALL_TENANTS),
}
"""The gate itself is asked about each, so the console offers nothing that the API refuses."""


async def me(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    runtime, operator = process.runtime, access.operator
    may = {name: refusal_for(runtime, operator, *needed) is None for name, needed in _RIGHTS.items()}
    found: JsonObject = {"name": operator.name, "tenant": operator.tenant, "may": may}
    found["roles"] = operator.user.roles if operator.user else []
    if may["explain"]:
        found |= {"agents": list(runtime.config.agents), "observed_agents": sorted(runtime.observed_agents)}
    return api.answer(found)


async def status(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    runtime = process.runtime
    found = {
        "mode": runtime.config.mode,
        "config_revision": runtime.revision,
        "policy_revision": runtime.engine.revision,
        "audit_chain": runtime.audit.chain,
        "breakers": {name: upstream.breakers.state for name, upstream in runtime.upstreams.items()},
        "store": runtime.stores.name,
        "store_available": runtime.stores.fault is None,
    }
    return api.answer(found)
