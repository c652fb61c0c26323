"""Chooses the sign-in of each MCP endpoint: that of Sidegate's `jwt` issuer, or the proxied server's own."""

import re
from collections.abc import Mapping

from aiohttp import web
from multidict import CIMultiDict

from proxy.core.context import BuildContext
from proxy.core.feature import Feature
from proxy.core.flow import Flow
from proxy.core.public_pages import PublicPage
from proxy.errors import ProxyError
from proxy.features.sign_in import addresses
from proxy.features.sign_in.addresses import Endpoint
from proxy.features.sign_in.challenges import bearer_challenge
from proxy.features.sign_in.documents import document, oauth_error
from proxy.features.sign_in.servers import ServerSignIn
from proxy.features.sign_in.users import UserSignIn
from proxy.identity.bearer import bearers_in

_SERVER_METADATA = "/.well-known/oauth-authorization-server"
_ISSUER = rf"{re.escape(addresses.RELAY)}([^/]+)/([0-9a-f]+)"
_RELAY_STEP = re.compile(rf"{_ISSUER}(/.+)")
_RELAY_METADATA = re.compile(rf"{re.escape(_SERVER_METADATA)}(?:/.*)?{_ISSUER}")


class SignIn(Feature):
    """Publishes each MCP endpoint's metadata, challenges its clients, and reads their tokens."""

    def __init__(self, context: BuildContext, previous: "SignIn | None") -> None:
        config = context.config
        self._users = UserSignIn(config) if config.jwt and config.jwt.offers_sign_in else None
        self.servers: dict[str, ServerSignIn] = {}
        configured = [config.jwt.issuer] if config.jwt and self._users else []
        for name, settings in config.upstreams.items():
            if settings.kind == "mcp" and settings.takes_callers_credentials:
                before = previous.servers.get(name) if previous else None
                if before and (before.settings, before.configured) == (settings, configured):
                    self.servers[name] = before
                else:
                    self.servers[name] = ServerSignIn(context.host.client, name, settings, configured)

    def public_pages(self) -> Mapping[str, PublicPage]:
        return {addresses.WELL_KNOWN: self._page}

    async def on_route(self, flow: Flow) -> None:
        route = flow.route
        if not route.headers.api_keys or not (route.mcp or self._users or route.endpoint):
            return
        bearers = bearers_in(route.headers.api_keys)
        if route.mcp and len({each.token for each in bearers}) > 1:
            raise ProxyError("BAD_REQUEST", "The request carries two different bearer tokens.")
        for bearer in bearers:
            if route.mcp or route.endpoint:
                route.bearer = bearer
            if self._users and (endpoint := self._users_endpoint(flow)):
                await self._users.accept(flow, endpoint, bearer)
            elif self._users and bearer.claims:
                self._users.withhold(flow, bearer)

    def on_mcp_response(self, flow: Flow, status: int, headers: CIMultiDict[str]) -> None:
        assert flow.route.upstream is not None
        if server := self.servers.get(flow.route.upstream.name):
            server.on_response(flow, status, headers)
        elif status in (401, 403):  # It is about Sidegate's credentials, which no client's sign-in replaces.
            for header in headers.popall("WWW-Authenticate", ()):
                if "resource_metadata" not in header.lower():
                    headers.add("WWW-Authenticate", header)

    async def on_error(self, flow: Flow, error: ProxyError) -> ProxyError:
        endpoint = self._users_endpoint(flow) if error.code == "UNAUTHENTICATED" else None
        if endpoint and self._users and (why := self._users.why_ignored(flow, endpoint)):
            error.append_for_caller(why)
        return error

    def challenge(self, flow: Flow) -> str | None:
        if self._users and (endpoint := self._users_endpoint(flow)):
            return self._users.challenge(flow, endpoint)
        if flow.route.mcp and flow.caller.agent and (mount := flow.route.upstream):
            is_for_the_server = flow.error and any(
                each["code"] == "TOKEN_REQUIRED" for each in flow.error.reasons
            )
            if is_for_the_server:
                return bearer_challenge(resource_metadata=Endpoint.of(flow, mount.name).metadata_url)
        return None

    def _users_endpoint(self, flow: Flow) -> Endpoint | None:
        """Returns the endpoint that was called, if users sign in to Sidegate there."""
        route = flow.route
        name = route.upstream.name if route.upstream else addresses.OWN_ENDPOINT
        is_offered = route.mcp and self._users and name in self._users.names and flow.downstream.is_connection
        return Endpoint.of(flow, name) if is_offered else None

    async def _page(self, flow: Flow) -> web.Response | None:
        path, own_port = flow.inbound.raw_path.partition("?")[0], flow.inbound.listener.upstream
        if own_port and not (own_port in self.servers or (self._users and own_port in self._users.names)):
            return None
        if match := _RELAY_STEP.fullmatch(path) or _RELAY_METADATA.fullmatch(path):
            if (server := self.servers.get(match[1])) and own_port in (None, match[1]):
                from proxy.features.sign_in import pages

                step = match[3] if match.re is _RELAY_STEP else pages.METADATA_STEP
                return await pages.relay_step(flow, server, match[2], step)
        elif not path.startswith((addresses.RESOURCE_METADATA, _SERVER_METADATA)):
            return None
        elif flow.inbound.method in ("GET", "HEAD") and path.startswith(addresses.RESOURCE_METADATA):
            name = addresses.name_at(flow, path.removeprefix(addresses.RESOURCE_METADATA)) or ""
            if self._users and name in self._users.names:
                return document(self._users.metadata(Endpoint.of(flow, name)))
            if server := self.servers.get(name):
                from proxy.features.sign_in import pages

                return await pages.resource_metadata(flow, server)
        return oauth_error(404, "not_found", "No MCP endpoint with a sign-in has this metadata.")
