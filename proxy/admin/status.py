"""The routes that say what the sidecar is running, and what the operator may do with it."""

from aiohttp import web

from adapters.json_text import JsonObject
from proxy.admin_support import api
from proxy.admin_support.access import Access, refusal_for
from proxy.admin_support.api import Process
from proxy.admin_support.routes import Role, TenantScope
from proxy.features.breakers.feature import BreakerFeature
from proxy.features.breakers.group import STATES

_RIGHTS = {
    "watch": (Role.ADMIN_OR_AUDITOR, TenantScope.OWN_RECORDS),
    "explain": (Role.ADMIN_OR_AUDITOR, TenantScope.OWN),
    "read_log": (Role.AUDITOR, TenantScope.OWN_RECORDS),
    "read_all_tenants": (Role.AUDITOR, TenantScope.ALL_TENANTS),
    "administer": (Role.ADMIN, TenantScope.OWN),
    "administer_all_tenants": (Role.ADMIN, TenantScope.ALL_TENANTS),
}
"""The role and scope behind each right in `GET /api/me`.

The access check itself decides each, so the console offers nothing that the API refuses.
"""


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
    return api.json_response(found)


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
    return api.json_response(found)


def combine(found: dict[int, JsonObject]) -> JsonObject:
    """Returns the status of all workers, with each breaker in its worst state."""
    worst: dict[str, str] = {}
    for each in found.values():
        for name, state in each["breakers"].items():
            worst[name] = max(state, worst.get(name, state), key=STATES.index)
    shared = {"breakers": worst, "store_available": all(each["store_available"] for each in found.values())}
    workers = [{"worker": number, **each} for number, each in found.items()]
    return found[min(found)] | shared | {"workers": workers}
