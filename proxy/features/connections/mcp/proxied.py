"""A proxied MCP server that each user must connect.

Until then Sidegate answers handshakes and lists itself, so that a client gets as far as a call, at which it
can be given the link. Afterwards the same client goes on with the server.
"""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from aiohttp import web
from multidict import CIMultiDict

from adapters.json_text import JsonObject
from proxy.core.context import BuildContext
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import Request, ToolRequest
from proxy.errors import ProxyError
from proxy.features.connections.connections import Connections, connection_ended, consent_of
from proxy.features.connections.mcp import elicitation, stand_in
from proxy.features.connections.mcp.sessions import Session, Sessions, name_of, offer_in
from proxy.forwarding.attempts import respond_locally
from proxy.forwarding.mcp.actions import is_listening, rewritten
from proxy.forwarding.mcp.relay import OwnSession
from proxy.ingress.json_rpc import message_of
from proxy.ingress.mcp_proxy import McpProxyIngress
from proxy.storage.ttl_store import TtlStore
from proxy.upstream.auth.oauth.user import ConsentRequired, Owner

_CHECK_EVERY = 1.0
_SESSION_HEADER = "Mcp-Session-Id"


@dataclass(slots=True)
class _Message:
    """What is known of the message's session and connection."""

    owner: Owner
    session: Session | None
    consent: str = ""


class ProxiedServerIngress(McpProxyIngress):
    def __init__(self, context: BuildContext, connections: Connections, waiting: elicitation.Waiting) -> None:
        self._has_sign_in = context.config.jwt is not None
        self._sessions = Sessions(context.storage.get(TtlStore))
        self._connections, self._waiting = connections, waiting

    async def read(self, flow: Flow) -> Request:
        request, message = await super().read(flow), message_of(flow).message
        if message.method == "initialize":
            offer_in(message.params)
        if not elicitation.take_answer(flow, message):
            return request
        body, headers = rewritten(flow, message, request.headers, flow.tool)
        return replace(request, body=body, headers=headers)

    async def resolve(self, flow: Flow, request: Request) -> Request:
        mcp, server, user = message_of(flow), flow.route.upstream, flow.caller.user
        assert server is not None
        if self._has_sign_in and not (user.id and user.trusted):  # A 401 has a client sign its user in.
            raise ProxyError("UNAUTHENTICATED", f"The upstream '{server.name}' needs the user's JWT.")
        known = flow.state[_Message] = _Message(Owner.of(server.name, flow.caller), await self._session(flow))
        flow.route.mcp = mcp._replace(
            session=None
        )  # Its owner has been checked, and those of tasks are next.
        try:
            request = await super().resolve(flow, request)
        finally:
            flow.route.mcp = mcp
        await self._waiting.for_the_user(flow, request)
        known.consent = await consent_of(flow, server.name) or ""
        is_servers = known.session is None or known.session.consent == known.consent
        is_own_ending = flow.inbound.method == "DELETE" and known.session and not is_servers
        if is_own_ending or (not known.consent and stand_in.answers(mcp.message)):
            return replace(request, upstream=None)
        return request

    async def _session(self, flow: Flow) -> Session | None:
        message, session_id, is_sessionless = message_of(flow)
        if message.method in ("initialize", "server/discover") or not (session_id or is_sessionless):
            return None
        session = await self._sessions.get(flow, name_of(flow, session_id))
        if session_id and session is None:
            raise ProxyError("NOT_FOUND", "There is no such session; start a new one.")
        if session and session.offer and elicitation.takes_urls(session.offer.get("capabilities")):
            flow.state[elicitation.UrlCapability] = elicitation.UrlCapability()
        return session

    async def execute(self, flow: Flow, permit: Permit[Any]) -> web.StreamResponse:
        request, known = permit.request, flow.state[_Message]
        if request.upstream is None and isinstance(request, ToolRequest):
            return await super().execute(flow, permit)
        if request.upstream:
            try:
                return await self._relay(flow, permit, known)
            except ConsentRequired:  # The server has rejected the token, and there is no other.
                if not stand_in.answers(message_of(flow).message):
                    raise
        return await respond_locally(flow, permit, lambda _: self._stand_in(flow, known))

    async def _stand_in(self, flow: Flow, known: _Message) -> web.Response:
        response, method = await stand_in.respond(flow), message_of(flow).message.method
        if method == "initialize":
            response.headers[_SESSION_HEADER] = await _begin(self._sessions, flow)
        elif method == "server/discover" and not await self._sessions.get(flow, name := name_of(flow, None)):
            await self._sessions.put(flow, Session(name, flow.caller.digest, None))
        elif flow.inbound.method == "DELETE" and known.session:
            await self._sessions.end(known.session)
        return response

    async def _relay(self, flow: Flow, permit: Permit[Request], known: _Message) -> web.StreamResponse:
        if known.session and known.session.consent != known.consent:
            known.session = await self._sessions.at_the_server(flow, permit, known.session, known.consent)
        headers, session = permit.request.headers, known.session
        headers.popall(_SESSION_HEADER, None)
        if session and session.server_id:
            headers[_SESSION_HEADER] = session.server_id
        if session and session.version:
            headers["MCP-Protocol-Version"] = session.version
        is_bridged = session is not None and session.offer is None
        follow = partial(self._follow, flow, known)
        flow.state[OwnSession] = OwnSession(follow, partial(stand_in.edited, flow, is_bridged=is_bridged))
        if not is_listening(flow):
            return await super().execute(flow, permit)
        watching = asyncio.create_task(self._stop_when_revoked(flow, known))
        try:
            return await super().execute(flow, permit)
        finally:
            watching.cancel()

    async def _follow(self, flow: Flow, known: _Message, status: int, returned: CIMultiDict[str]) -> None:
        """Keeps the server's session id from the client, and notes that a session has begun or ended."""
        server_id, session = returned.popall(_SESSION_HEADER, [""])[0], known.session
        if message_of(flow).message.method == "initialize" and status < 300:
            returned[_SESSION_HEADER] = await _begin(self._sessions, flow, known.consent, server_id)
        elif session and session.offer is None and status in (400, 404):  # The client cannot start anew.
            await self._sessions.put(flow, replace(session, consent=""))
        elif session and (status == 404 or flow.inbound.method == "DELETE"):
            await self._sessions.end(session)

    async def _stop_when_revoked(self, flow: Flow, known: _Message) -> None:
        """Ends a stream of notifications with its connection, since the server checks a token only once."""
        while True:
            await asyncio.sleep(_CHECK_EVERY)
            with suppress(ProxyError):
                if await self._connections.id_of(known.owner) != known.consent:
                    flow.stop(connection_ended(known.owner.upstream))
                    return

    def error_body(self, flow: Flow, error: ProxyError) -> tuple[int, JsonObject]:
        return elicitation.as_elicitation(flow, error, super().error_body(flow, error))


async def _begin(sessions: Sessions, flow: Flow, consent: str = "", server_id: str = "") -> str:
    """Stores the session of this request's handshake, and returns its id."""
    session_id, offer = os.urandom(16).hex(), offer_in(message_of(flow).message.params)
    await sessions.put(
        flow, Session(name_of(flow, session_id), flow.caller.digest, offer, consent, server_id)
    )
    return session_id
