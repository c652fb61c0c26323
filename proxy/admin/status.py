"""What the sidecar is running, and what the operator may do with it."""

from aiohttp import web

from adapters.json_text import JsonObject
from proxy.admin import api
from proxy.admin.access import Access, Role, TenantScope, refusal_for
from proxy.admin.api import Process
from proxy.features.breakers.feature import BreakerFeature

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
    generation, operator = process.generation, access.operator
    may = {name: refusal_for(generation, operator, *needed) is None for name, needed in _RIGHTS.items()}
    found: JsonObject = {"name": operator.name, "tenant": operator.tenant, "may": may}
    found["roles"] = operator.user.roles if operator.user else []
    if may["explain"]:
        found |= {
            "agents": list(generation.config.agents),
            "observed_agents": sorted(generation.plan.identities.observed),
        }
    return api.answer(found)


async def status(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    generation = process.generation
    found = {
        "mode": generation.config.mode,
        "config_revision": generation.audit.revision,
        "policy_revision": generation.engine.revision,
        "audit_chain": generation.audit.log.chain,
        "breakers": {
            name: upstream.state for name, upstream in generation.feature(BreakerFeature).groups.items()
        },
        "store": generation.storage.name,
        "store_available": generation.storage.fault is None,
    }
    return api.answer(found)
