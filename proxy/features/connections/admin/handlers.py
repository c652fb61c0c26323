"""Lists and revokes users' connections. It works without `oauth_user` too, for those that are left."""

import asyncio

from aiohttp import web

from adapters.errors import Malformed
from proxy.admin_support import api, parameters
from proxy.admin_support.access import Access
from proxy.admin_support.api import Process
from proxy.errors import ProxyError
from proxy.features.connections.connections import Connections
from proxy.upstream.auth.oauth.user import Owner

MAX_LISTED = 10_000


async def list_connections(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    connections, wanted = Connections(process.generation.context), _filters(request)
    found = [
        each for each in await connections.all() if _matches(Owner(*each.notes["owner"]), access, wanted)
    ]
    listed = list(map(connections.described, found[:MAX_LISTED]))
    return api.json_response({"connections": listed, "total": len(found)})


async def revoke(
    process: Process, access: Access, request: web.BaseRequest, connection_id: str | None = None
) -> web.Response:
    """Revokes one connection, or all that the query names, with the consents that wait for their codes."""
    connections, wanted = Connections(process.generation.context), _filters(request)
    if not (connection_id or wanted):
        raise Malformed(f"name a connection's id, or any of {', '.join(Owner._fields)}")
    api.require_audit(process.generation)
    notes = [each.notes for each in await connections.all()] + await connections.all_pending()
    named = (Owner(*each["owner"]) for each in notes if connection_id in (None, each["id"]))
    owners = [each for each in dict.fromkeys(named) if _matches(each, access, wanted)]
    if connection_id and not owners:
        raise ProxyError("NOT_FOUND", "There is no connection with this id.")
    # An operator who hangs up must not leave some of them in force.
    revoking = connections.revoke_all(owners, by=access.operator.name)
    return api.json_response(
        {"revoked": await asyncio.shield(process.generation.storage.background.spawn(revoking))}
    )


def _filters(request: web.BaseRequest) -> dict[str, str]:
    given = parameters.given(request, Owner._fields)
    if len(given) < len(request.query):  # An empty user would mean all users.
        raise Malformed("leave out a parameter that is empty")
    return given


def _matches(owner: Owner, access: Access, wanted: dict[str, str]) -> bool:
    return access.covers(owner.tenant) and wanted.items() <= owner._asdict().items()
