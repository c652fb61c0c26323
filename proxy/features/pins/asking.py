"""Asks a server for its tools in the very session, and with the very credentials, that a call will use."""

import asyncio
from functools import partial
from typing import Any

from multidict import CIMultiDict, CIMultiDictProxy

from adapters.connectors import mcp_client
from adapters.connectors.contract import Broken, Rejected, Result
from adapters.errors import Unreadable
from adapters.json_text import object_at
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import Request
from proxy.core.upstream import Upstream
from proxy.errors import ProxyError
from proxy.forwarding.mcp import sessions
from proxy.forwarding.mcp.errors import ForTheClient
from proxy.forwarding.mcp.relay import OwnSession
from proxy.forwarding.relay import response_headers
from proxy.forwarding.tools.connectors import ConnectorTransport, mcp_scope, stdio_headers
from proxy.forwarding.user_credentials import credential_scope
from proxy.http.target import Target
from proxy.upstream.client import UpstreamError

_NOT_CHECKED = "The call was not sent, since the tool's definition could not be checked"
_ABOUT_THE_CALL = ("content-", "accept", "mcp-name", "mcp-method", "mcp-param-", "idempotency-key", "expect")
"""How the names of the headers begin that belong to a call, and not to its session."""


async def list_tools(
    flow: Flow, permit: Permit[Request], keys: list[tuple[str, str]], seconds: float, relayed: Request | None
) -> list[Any]:
    """Returns the server's whole list. Raises UpstreamError if the server fails, and else ProxyError.

    `relayed` is the call of a proxied client, in whose session the list is asked for.
    """
    server = permit.request.upstream
    assert server is not None
    assert server.handle.mcp is not None
    if server.credentials.is_per_user:
        await credential_scope(flow, server)
    transport = ConnectorTransport(flow, permit, keys)
    fetch = (
        partial(_in_the_clients_session, flow, server, transport, relayed)
        if relayed
        else partial(server.handle.mcp.list_tools, transport.scope, transport.post, flow.caller.agent)
    )
    try:
        async with asyncio.timeout(seconds):
            interceptor = flow.plan.interceptor
            return await (interceptor.list_tools(flow, server.name, fetch) if interceptor else fetch())
    except TimeoutError:
        if transport.is_waiting_for_a_token:
            raise ProxyError(
                "TOKEN_UNAVAILABLE", f"{_NOT_CHECKED}: the authorization server is slow."
            ) from None
        raise UpstreamError("did not list its tools in time (timeout)", timed_out=True) from None
    except Broken as error:
        raise UpstreamError(f"{error}, when it was asked for its tools") from None
    except Unreadable:
        raise UpstreamError("sent a list of tools that cannot be read") from None
    except Rejected as error:  # The server's own words are left out, since no guard has read them.
        why = f"{_NOT_CHECKED}: the upstream '{server.name}' refused to list its tools."
        refusal = ProxyError("UPSTREAM_FAILED", why, retryable=error.is_transient)
        if not error.is_transient:  # The usual suggestion warns that the call may have had an effect.
            refusal.suggestion = "Ask an operator why the server does not list its tools."
        raise refusal from None


async def _in_the_clients_session(
    flow: Flow, server: Upstream, transport: ConnectorTransport, call: Request
) -> list[Any]:
    """Lists as the client would. A session of Sidegate's own could get other tools, or another process."""
    mcp = flow.route.mcp
    assert mcp is not None
    own = {name.lower() for name in transport.headers}
    given = {
        name: value
        for name, value in call.headers.items()
        if name.lower() not in own and not name.lower().startswith(_ABOUT_THE_CALL)
    }
    if server.handle.bridge:
        given |= stdio_headers(flow, server, mcp_scope(flow), None)
    target = str(Target(server.handle.endpoint or "/", flow.route.target.query))

    async def post(method: str, headers: dict[str, str], body: bytes) -> Result:
        response = await transport.post(method, given | headers, body, target)
        await _raise_if_for_the_client(flow, server, mcp.session, response)
        return response

    meta = object_at(mcp.message.params, "_meta") if mcp.is_sessionless else None
    return await mcp_client.list_in_session(post, meta)


async def _raise_if_for_the_client(
    flow: Flow, server: Upstream, session: str | None, response: Result
) -> None:
    if response.status in (400, 404) and (own := flow.state.get(OwnSession)):
        await own.follow(response.status, CIMultiDict(response.headers))
    if response.status == 404 and session:
        await sessions.end(flow, session)
        raise ForTheClient("NOT_FOUND", "There is no such session; start a new one.")
    if response.status in (401, 403) and server.settings.takes_callers_credentials:
        returned = CIMultiDictProxy(CIMultiDict(response.headers))
        outgoing = response_headers(flow, server, returned, flow.route.target)
        for on_mcp_response in flow.hooks.on_mcp_response:
            on_mcp_response(flow, response.status, outgoing)
        challenges = outgoing.getall("WWW-Authenticate", [])
        code = "UNAUTHENTICATED" if response.status == 401 else "DENIED"
        raise ForTheClient(
            code, f"The upstream '{server.name}' refused the credentials.", ", ".join(challenges)
        )
