"""Binds each session and each task of MCP to the caller that began it, and to that caller's credential."""

import hashlib

from adapters.mcp import messages
from proxy.core.flow import Flow
from proxy.core.route import McpMessage
from proxy.errors import ProxyError
from proxy.forwarding.user_credentials import BEFORE_THE_ACCOUNT, reader_of
from proxy.storage.ownership_store import Ownership


def _stored_id(flow: Flow, kind: str, given: str) -> str:
    """Returns the key in the store. It is a digest, since a session's id is as good as a password."""
    server = flow.route.upstream.name if flow.route.upstream else ""
    return f"mcp {server} {kind} {hashlib.sha256(given.encode(errors='replace')).hexdigest()}"


async def require_own(flow: Flow, mcp: McpMessage) -> None:
    """Refuses a message that names another caller's session or task, or one that nobody is known to have."""
    server = flow.route.upstream
    kinds = {_stored_id(flow, "session", mcp.session): "session"} if mcp.session else {}
    if server:
        kinds |= {_stored_id(flow, "task", task): "task" for task in mcp.message.tasks()}
    found = await flow.plan.owners.look_up(list(kinds), flow.caller.agent) if kinds else {}
    for stored_id, kind in kinds.items():
        owner = found[stored_id].owner if stored_id in found else None
        if owner is None and (server is None or server.settings.unknown_ids == "refuse"):
            raise _no_such(kind)
        if owner not in (None, flow.caller.digest):
            raise ProxyError.denied("user", "NOT_OWNER", f"This {kind} is another caller's.")
        if owner and not await _has_its_credential(flow, found[stored_id]):
            if BEFORE_THE_ACCOUNT in found[stored_id].reader and _is_yet_to_sign_in(flow):
                message = f"This {kind} was begun with a token. Send it in Authorization."
                raise ProxyError.because("UNAUTHENTICATED", "user", "TOKEN_REQUIRED", message)
            raise _no_such(kind)  # It was begun with another credential, and a 404 makes a client start anew.


async def _has_its_credential(flow: Flow, ownership: Ownership) -> bool:
    """Returns whether the request has the credential that began an id. Its caller may sign in later."""
    reader = await reader_of(flow, flow.route.upstream)
    return ownership.reader in (reader, reader.partition(BEFORE_THE_ACCOUNT)[0])


def _is_yet_to_sign_in(flow: Flow) -> bool:
    server = flow.route.upstream
    return server is not None and server.settings.takes_callers_credentials and flow.route.bearer is None


def _no_such(kind: str) -> ProxyError:
    if kind == "task":
        return ProxyError("BAD_REQUEST", "There is no such task.", rpc_code=messages.INVALID_PARAMS)
    return ProxyError("NOT_FOUND", "There is no such session; start a new one.")


async def is_own(flow: Flow, kind: str, given: str) -> bool:
    found = await flow.plan.owners.look_up([_stored_id(flow, kind, given)], flow.caller.agent)
    return any([await _has_its_credential(flow, each) for each in found.values()])


async def bind(flow: Flow, kind: str, given: str) -> None:
    caller, reader = flow.caller.digest, await reader_of(flow, flow.route.upstream)
    await flow.plan.owners.keep(
        _stored_id(flow, kind, given), Ownership(caller, reader, "", "", agent=flow.caller.agent)
    )


async def end(flow: Flow, session: str) -> None:
    await flow.plan.owners.forget(_stored_id(flow, "session", session))
