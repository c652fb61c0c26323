"""Sidegate as a protected resource, whose MCP clients sign their users in at the `jwt` issuer."""

from adapters.json_text import JsonObject
from proxy.config.schema import Config
from proxy.config.values import Address
from proxy.core.flow import Flow
from proxy.core.own_url import own_url
from proxy.errors import ProxyError
from proxy.features.sign_in.addresses import OWN_ENDPOINT, Endpoint, audiences_of
from proxy.features.sign_in.challenges import bearer_challenge
from proxy.identity.agents import sidegate_key_in
from proxy.identity.bearer import Bearer

ANY_CLIENT = "*"
_CLIENT_CLAIMS = ("client_id", "azp", "appid", "cid")
"""Where a token names its client: by RFC 9068, by OpenID Connect, at Entra's first endpoint, and at Okta."""


class UserSignIn:
    """The sign-in at `/mcp`, and at each proxied server that does not get its callers' own tokens."""

    def __init__(self, config: Config) -> None:
        assert config.jwt is not None
        self._jwt = config.jwt
        servers = {name: each for name, each in config.upstreams.items() if each.kind == "mcp"}
        self.names = {OWN_ENDPOINT} | {
            name for name, each in servers.items() if not each.takes_callers_credentials
        }
        """The endpoints that offer it."""
        self._agents = {client: name for name, agent in config.agents.items() for client in agent.client_ids}
        ports = _urls_of(config.listen, config.public_url)
        self._urls = [f"{port}/{name}" for port in ports for name in self.names]
        for each in (servers[name] for name in self.names & servers.keys()):
            self._urls += _urls_of(each.listen, each.public_url) if each.listen else []

    def metadata(self, endpoint: Endpoint) -> JsonObject:
        """Returns the endpoint's protected-resource metadata (RFC 9728)."""
        document: JsonObject = {
            "resource": endpoint.url,
            "authorization_servers": [self._jwt.issuer],
            "bearer_methods_supported": ["header"],
            "resource_name": "Sidegate",
        }
        return document | {"scopes_supported": self._jwt.scope.split()} if self._jwt.scope else document

    def challenge(self, flow: Flow, endpoint: Endpoint) -> str | None:
        """Returns the challenge for a 401, or None if the fault is in a key, which no sign-in mends."""
        if not flow.caller.agent and _has_key(flow):
            return None
        return bearer_challenge(
            realm="sidegate",
            error="invalid_token" if flow.route.bearer else "",
            resource_metadata=endpoint.metadata_url,
            scope=self._jwt.scope or "",
        )

    async def accept(self, flow: Flow, endpoint: Endpoint, bearer: Bearer) -> None:
        """Makes the token the user's JWT, if it is meant as one, and finds the agent of a keyless client."""
        route, audiences = flow.route, audiences_of(flow, endpoint)
        if "user-token" in route.headers.ours or bearer.claims.get("iss") != self._jwt.issuer:
            return
        # A product that names its users itself may send a token of its own, which is no user's.
        is_ours = bearer.is_for(*audiences) or (
            "user" not in route.headers.ours and self._has_the_audience(bearer)
        )
        if not is_ours:
            if not bearer.is_for(endpoint.url):
                return
            message = (
                f"The token is for {endpoint.url}, which Sidegate cannot know to be its own URL. "
                "An operator must set `public_url`."
            )
            raise _final(ProxyError.denied("user", "PUBLIC_URL_REQUIRED", message))
        route.headers.ours["user-token"], route.token_audiences = bearer.token, audiences
        if not _has_key(flow):
            claims = await flow.plan.identities.verified_claims(bearer.token, audiences)
            route.client_agent = self._agent_of(flow, claims)

    def why_ignored(self, flow: Flow, endpoint: Endpoint) -> str:
        """Returns the sentence for a 401 that says why the client's token named no user, or else nothing."""
        bearer, ours = flow.route.bearer, flow.route.headers.ours
        if bearer is None or "user-token" in ours or flow.stopped_by:
            return ""
        if bearer.claims.get("iss") != self._jwt.issuer:
            why = "it is no JWT of `jwt.issuer`"
        elif self._has_the_audience(bearer):
            why = "X-Sidegate-User names the user"
        else:
            why = f"its audience is neither `jwt.audience` nor {endpoint.url}"
        return f" The token in Authorization was ignored, since {why}."

    def _has_the_audience(self, bearer: Bearer) -> bool:
        """Returns whether the token is for `jwt.audience`, which one of Amazon Cognito has in `client_id`."""
        if "aud" in bearer.claims:
            return bearer.is_for(self._jwt.audience)
        return bearer.claims.get("client_id") == self._jwt.audience

    def withhold(self, flow: Flow, bearer: Bearer) -> None:
        """Keeps a token for one of these endpoints from every upstream that takes its callers' tokens."""
        if "user-token" in flow.route.headers.ours:  # This product sends Sidegate's token apart.
            return
        called = [] if flow.inbound.listener.upstream else [f"{own_url(flow)}/{name}" for name in self.names]
        if bearer.is_for(*self._urls, *called):
            keys = flow.route.headers.api_keys
            keys[:] = [each for each in keys if bearer.token not in each[1]]

    def _agent_of(self, flow: Flow, claims: JsonObject) -> str:
        client = next((each for name in _CLIENT_CLAIMS if isinstance(each := claims.get(name), str)), "")
        if agent := self._agents.get(client):
            return agent
        try:
            is_local = flow.inbound.listener.is_loopback
            return flow.plan.identities.keys.identify(set(), flow.inbound.headers, on_loopback=is_local)
        except ProxyError:
            if agent := self._agents.get(ANY_CLIENT):
                return agent
        message = (
            f"The user has signed in, but the client {client[:100]!r} is no agent. Send an agent's key in "
            "X-Sidegate-Key, or have an operator list the client in an agent's `client_ids`."
        )
        raise _final(ProxyError.denied("agent", "UNKNOWN_CLIENT", message))


def _urls_of(listen: Address, public_url: str | None) -> list[str]:
    return [listen.local_url, f"http://localhost:{listen.port}", *([public_url] if public_url else [])]


def _has_key(flow: Flow) -> bool:
    headers = flow.route.headers
    return bool(headers.ours.get("key")) or any(sidegate_key_in(value) for _, value in headers.api_keys)


def _final(refusal: ProxyError) -> ProxyError:
    """Returns a refusal that another sign-in would not mend. It is a 403, since a 401 would start one."""
    refusal.suggestion = "Do not sign in again; that will not help."
    return refusal
