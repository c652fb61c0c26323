"""Adds the link to each refusal for lack of consent, and serves the pages, the endpoint and the tool."""

from collections.abc import Mapping
from functools import partial

from aiohttp import web

from adapters import error_formats
from adapters.json_text import JsonObject
from proxy.clock import timestamp
from proxy.core.attempt import Attempt
from proxy.core.context import BuildContext
from proxy.core.feature import ToolHandler
from proxy.core.flow import Flow
from proxy.core.ingress import Ingress
from proxy.core.permit import Permit
from proxy.core.public_pages import PublicPage
from proxy.core.request import Request, ToolRequest
from proxy.errors import ProxyError
from proxy.features.connections.api import ConnectionsIngress
from proxy.features.connections.approved import Approved, ApprovedCalls
from proxy.features.connections.browser.routes import BrowserRoutes
from proxy.features.connections.browser.sign_in import identity_in
from proxy.features.connections.connections import Connections, consent_of
from proxy.features.connections.feature import ConnectionsFeature
from proxy.features.connections.links import Link, Links
from proxy.features.connections.mcp import elicitation
from proxy.features.connections.mcp.own_server import OwnServerIngress
from proxy.features.connections.mcp.proxied import ProxiedServerIngress
from proxy.features.connections.proofs import base_url, proof_for
from proxy.forwarding.attempts import respond_locally
from proxy.forwarding.responses import json_response
from proxy.forwarding.user_credentials import token_source
from proxy.storage.ttl_store import TtlStore
from proxy.tools.catalog import Tool
from proxy.tools.connect_tool import CONNECT_TOOL
from proxy.upstream.auth.oauth.user import ConsentRequired, Owner, binding_of


class ConnectionHooks(ConnectionsFeature):
    holds_in_observe_mode = True  # Without a token there is nothing to send.

    def __init__(self, context: BuildContext) -> None:
        self._context, self._config = context, context.config
        self._tools = context.catalog.connect_tools
        store = context.storage.get(TtlStore)
        self._links = Links(store, self._config.connections.link_lifetime)
        self._connections, self._approved = Connections(context), ApprovedCalls(store)
        self._browser = BrowserRoutes(context, self._links, self._connections)
        self._waiting = elicitation.Waiting(
            self._connections, self._links, self._config.connections.return_urls
        )
        self._proxied = ProxiedServerIngress(context, self._connections, self._waiting)

    def endpoints(self) -> Mapping[str, Ingress]:
        return {"connections": ConnectionsIngress(self._connections), "mcp": OwnServerIngress(self._waiting)}

    def public_pages(self) -> Mapping[str, PublicPage]:
        return {"/oauth/": self._browser.serve}

    async def on_route(self, flow: Flow) -> None:
        server = flow.route.upstream
        if flow.route.mcp and server and server.name in self._tools and token_source(flow, server):
            flow.ingress = self._proxied

    async def listed_tools(self, flow: Flow) -> list[Tool]:
        """Returns the connect tools that the user may need. A client lists once, and codes come later."""
        if not (flow.caller.user.id and flow.caller.user.trusted):
            return []
        only = flow.route.upstream
        return [
            tool
            for name, tool in self._tools.items()
            if (only is None or only.name == name) and await self._may_need_tool(flow, name)
        ]

    async def _may_need_tool(self, flow: Flow, name: str) -> bool:
        if self._needs_a_typed_code(self._link_for(flow, Owner.of(name, flow.caller), [])):
            return True
        try:
            return await consent_of(flow, name) is None
        except ProxyError:  # The other upstreams' tools are still listed.
            return False

    async def around_tool(
        self, flow: Flow, permit: Permit[ToolRequest], proceed: ToolHandler
    ) -> web.StreamResponse:
        request = permit.request
        if request.tool.connects:
            return await respond_locally(flow, permit, partial(self._connect, flow, request))
        try:
            return await proceed(flow, permit)
        except ConsentRequired as error:
            if request.is_approved:
                raise await self._approved.ending_for(request.tool, error) from None
            raise

    async def _connect(self, flow: Flow, request: ToolRequest, attempt: Attempt) -> web.Response:
        owner = Owner.of(request.tool.settings.upstream or "", flow.caller)
        # A model may repeat a code that has done its work, and is then told how things stand.
        if (code := request.arguments.get("code")) and await self._connections.is_pending(owner):
            await self._connections.confirm(Owner.managed_by(owner.upstream, flow.caller), str(code))
        elif await consent_of(flow, owner.upstream) is None:
            raise ConsentRequired(owner)
        done = error_formats.success({"upstream": owner.upstream, "connected": True})
        return elicitation.connected(flow, done) if flow.route.mcp else json_response(flow, done)

    async def on_approved(self, flow: Flow, request: ToolRequest) -> None:
        flow.state[Approved] = Approved()

    async def check_tool_call(self, flow: Flow, tool: Tool, arguments: JsonObject) -> None:
        if (
            flow.state.get(Approved)
            and (name := tool.settings.upstream or "") in self._tools
            and not tool.connects
        ):
            await self._approved.require_connection(flow, name)

    async def on_permit(self, flow: Flow, permit: Permit[Request]) -> None:
        request, upstream = permit.request, permit.request.upstream
        is_held = permit.needs_approval and isinstance(request, ToolRequest) and request.runs_the_tool
        if is_held and flow.tool and upstream and upstream.name in self._tools:
            await self._approved.require_scopes(flow, flow.tool, upstream.name)

    async def on_error(self, flow: Flow, error: ProxyError) -> ProxyError:
        if not isinstance(error, ConsentRequired) or error.owner.upstream not in self._tools:
            return error
        try:
            await self._add_link(flow, error)
        except ProxyError as failure:
            return failure
        return error

    async def _add_link(self, flow: Flow, error: ConsentRequired) -> None:
        """Adds the link where only the caller sees it, and not a record."""
        owner, link = error.owner, self._link_for(flow, error.owner, error.scopes)
        error.details = {"upstream": owner.upstream}
        is_pending = self._needs_a_typed_code(link) and await self._connections.is_pending(owner)
        if not is_pending and elicitation.goes_on_waiting(flow):
            return
        secret, expiry = await self._links.secret_for(link)
        url = f"{base_url(self._context)}/oauth/connect/{secret}"
        error.details |= {"connect_url": url, "expires_at": timestamp(expiry)}
        tool = self._tools[owner.upstream]
        name = CONNECT_TOOL if flow.route.mcp and flow.route.upstream else tool.listed_name
        if is_pending:
            error.details["needs_code"] = True
            error.suggestion = f"Ask the user for the code, call {name} with it, and then repeat this call."
            error.append_for_caller(
                f" It lacks only the code that their browser showed. To start again: {url}"
            )
            return
        if self._needs_a_typed_code(link):
            error.suggestion = f"Show the user the link. Call {name} with their code, and repeat this call."
        error.append_for_caller(f" Open this link in a browser: {url}")

    def _link_for(self, flow: Flow, owner: Owner, scopes: list[str]) -> Link:
        user = flow.caller.user
        identity = identity_in(self._config, owner.agent, user.claims) if user.verified else None
        return Link(owner, binding_of(self._config.upstreams[owner.upstream]), scopes, identity)

    def _needs_a_typed_code(self, link: Link) -> bool:
        has_own_page = link.owner.agent in self._config.connections.return_urls
        return proof_for(self._config, link) == "code" and not has_own_page
