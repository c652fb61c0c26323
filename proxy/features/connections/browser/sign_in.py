"""Signs a browser in at the issuer of `jwt`, by OpenID Connect, to learn who has opened a link."""

import hmac

from authlib.oauth2.rfc6749.parameters import prepare_token_request

from adapters.json_text import JsonObject
from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.features.connections.config import BrowserSignIn
from proxy.identity import users
from proxy.identity.tokens import TokenVerifier
from proxy.upstream.auth.oauth import discovery
from proxy.upstream.auth.oauth.discovery import AuthorizationServer, DiscoveryError
from proxy.upstream.auth.oauth.endpoint import OAuthError, TokenEndpoint, fetch
from proxy.upstream.client import Client


def identity_in(config: Config, agent: str, claims: JsonObject) -> list[str | None]:
    """Returns the user and the tenant that these claims name, whatever a product may state beside them."""
    assert config.jwt is not None
    user = users.verified_user(config, config.agents[agent], config.jwt, claims, None)
    return [user.id, user.trusted_tenant]


class SignIn:
    """Sidegate's own client at the issuer."""

    def __init__(self, config: Config, settings: BrowserSignIn, http: Client) -> None:
        assert config.jwt is not None
        self._config, self._jwt, self.settings, self._http = config, config.jwt, settings, http
        self._found: tuple[AuthorizationServer, TokenVerifier] | None = None

    async def server(self) -> AuthorizationServer:
        return (await self._discovered())[0]

    async def _discovered(self) -> tuple[AuthorizationServer, TokenVerifier]:
        if self._found is None:
            server = await discovery.server_at(self._http, self._jwt.issuer, [self._jwt.issuer])
            if not (keys := server.metadata.get("jwks_uri") or self._jwt.jwks_url):
                raise DiscoveryError("The metadata of `jwt.issuer` has no `jwks_uri`.")
            of_id_tokens = {"audience": self.settings.client_id, "jwks_url": keys, "secret": None}
            self._found = server, TokenVerifier(self._jwt.model_copy(update=of_id_tokens), self._http.fetch)
        return self._found

    async def names(self, agent: str, wanted: list[str | None], nonce: str, **grant: str) -> bool:
        """Redeems an authorization code, and returns whether the user who signed in is the wanted one."""
        (server, verifier), secret = await self._discovered(), self.settings.client_secret
        endpoint = TokenEndpoint(
            self._http,
            server.token_url,
            self.settings.client_id,
            secret.get_secret_value() if secret else None,
        )
        response = await endpoint.post(server.token_url, prepare_token_request("authorization_code", **grant))
        tokens = response.document
        if response.status >= 300 or not isinstance(tokens.get("id_token"), str):
            raise OAuthError(f"gave no ID token, and answered {response.status}", status=response.status)
        claims = await verifier.verify(tokens["id_token"])
        if not hmac.compare_digest(str(claims.get("nonce")).encode(), nonce.encode()):
            raise OAuthError("gave an ID token for another sign-in", status=response.status)
        if self._is(agent, wanted, claims):
            return True
        # OpenID Connect lets a server keep the claims other than `sub` for this endpoint.
        return self._is(agent, wanted, await self._user_info(server, tokens, claims) | claims)

    def _is(self, agent: str, wanted: list[str | None], claims: JsonObject) -> bool:
        try:
            return identity_in(self._config, agent, claims) == wanted
        except ProxyError:  # The claims name no user.
            return False

    async def _user_info(
        self, server: AuthorizationServer, tokens: JsonObject, claims: JsonObject
    ) -> JsonObject:
        url, access = server.metadata.get("userinfo_endpoint"), str(tokens.get("access_token"))
        if not (url and access.isascii() and access.isprintable()):
            return {}
        response = await fetch(self._http, "GET", str(url), {"Authorization": f"Bearer {access}"})
        about = response.document if response.status == 200 else {}
        return about if about.get("sub") == claims.get("sub") else {}
