"""A session or a task of MCP belongs to the caller that began it."""

import hashlib

from adapters.mcp.messages import INVALID_PARAMS
from proxy.call import Call, McpExchange
from proxy.errors import ProxyError
from proxy.stages.caller import caller_digest
from proxy.storage.ownership_store import Ownership


def _stored_id(call: Call, kind: str, given: str) -> str:
    """A digest, since a session's id is as good as a password to its server."""
    server = "" if call.own_door else call.door.name
    return f"mcp {server} {kind} {hashlib.sha256(given.encode(errors='replace')).hexdigest()}"


async def check(call: Call, mcp: McpExchange) -> None:
    kinds = {_stored_id(call, "session", mcp.session): "session"} if mcp.session else {}
    if not call.own_door:
        kinds |= {_stored_id(call, "task", task): "task" for task in mcp.message.tasks()}
    found = await call.runtime.owners.look_up(list(kinds), call.agent) if kinds else {}
    for stored_id, kind in kinds.items():
        owner = found[stored_id].owner if stored_id in found else None
        if owner is None and (call.own_door or call.door.settings.unknown_ids == "refuse"):
            if kind == "task":
                raise ProxyError("BAD_REQUEST", "There is no such task.", rpc_code=INVALID_PARAMS)
            raise ProxyError("NOT_FOUND", "There is no such session; start a new one.")
        if owner not in (None, caller_digest(call)):
            raise ProxyError.denied("user", "NOT_OWNER", f"This {kind} is another caller's.")


async def owner_of(call: Call, kind: str, given: str) -> str | None:
    found = await call.runtime.owners.look_up([_stored_id(call, kind, given)], call.agent)
    return next((holding.owner for holding in found.values()), None)


async def keep(call: Call, kind: str, given: str) -> None:
    caller = caller_digest(call)
    await call.runtime.owners.keep(
        _stored_id(call, kind, given), Ownership(caller, caller, "", "", agent=call.agent)
    )


async def end(call: Call, session: str) -> None:
    await call.runtime.owners.forget(_stored_id(call, "session", session))
