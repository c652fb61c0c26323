"""Shows and erases what the products remember of one user."""

from aiohttp import web

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.admin_support import api, parameters
from proxy.admin_support.access import Access
from proxy.admin_support.api import GenerationView, Process
from proxy.apps.memory.erasure import Eraser
from proxy.apps.memory.spaces import owner_of
from proxy.apps.memory.store.base import Memories
from proxy.clock import timestamp


async def handle(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    """Lists or erases a user's memory. It works with `memory` off too, so that old data can be erased."""
    generation, is_erasing = process.generation, request.method == "DELETE"
    asked = _asked(generation, access, request)
    api.require_audit(generation)
    recorded = asked | {key: generation.audit.recorded_name(asked[key]) for key in ("user", "tenant")}
    generation.audit.write_event(
        {"event": "memory", "step": "erase" if is_erasing else "list"},
        recorded | {"by": access.operator.name},
    )
    api.require_audit(generation)
    if is_erasing:
        erased = await Eraser(generation.context).erase_user(
            asked["tenant"], asked["user"], asked["agent"], access.operator.name
        )
        return api.json_response(asked | {"erased": erased.values, "runs": erased.runs})
    store, owner = generation.storage.get(Memories), owner_of(asked["tenant"], asked["user"])
    found = [
        {
            "agent": space.agent,
            "kind": space.kind,
            "session": space.session.replace("\n", " < ") or None,
            "key": key,
            "value": value,
            "updated_at": timestamp(updated_at),
        }
        for space, key, value, updated_at in sorted(await store.all_of(owner))
        if asked["agent"] in (None, space.agent)
    ]
    return api.json_response(asked | {"memories": found})


def _asked(generation: GenerationView, access: Access, request: web.BaseRequest) -> JsonObject:
    """Returns the user, tenant and agent that the request names, if the operator may reach that tenant."""
    given = parameters.given(request, ("user", "tenant", "no_tenant", "agent"))
    if "user" not in given or len(given) < len(request.query):  # An empty agent would mean all agents.
        raise Malformed("give `user`, and leave out a `tenant` or an `agent` that is empty")
    listed = generation.config.users.get(given["user"])
    tenant = given.get("tenant") or access.tenant or (listed.tenant if listed else None)
    if "no_tenant" in given:
        if given["no_tenant"] != "true" or "tenant" in given:
            raise Malformed("give `no_tenant=true` or a `tenant`, not both")
        tenant = None
    access.require(tenant)
    return {"user": given["user"], "tenant": tenant, "agent": given.get("agent")}
