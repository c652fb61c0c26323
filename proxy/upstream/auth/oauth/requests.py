"""The token request of `oauth_client` and `oauth_exchange`, in the form that each kind of server wants."""

import hashlib
from dataclasses import replace
from urllib.parse import urlsplit

from adapters import json_text
from proxy.upstream.auth.oauth.endpoint import OAuthError, TokenEndpoint
from proxy.upstream.auth.oauth.private_key import read_private_key
from proxy.upstream.auth.oauth.settings import TokenEndpointAuth
from proxy.upstream.auth.oauth.token import Token
from proxy.upstream.auth.source import Services

ASSUMED_LIFETIME = 300.0
"""The seconds for which a token is used if neither its issuer nor the token itself says when it expires."""


class TokenRequests:
    """Asks one token endpoint for tokens for one upstream."""

    def __init__(self, auth: TokenEndpointAuth, services: Services, *, is_entra: bool) -> None:
        secret = auth.client_secret.get_secret_value() if auth.client_secret else None
        self._endpoint = TokenEndpoint(
            services.client,
            auth.token_url,
            auth.client_id,
            read_private_key(auth.private_key, auth.key_id) if auth.private_key else secret,
            auth.client_auth or ("client_secret_post" if is_entra else None),
        )
        self._target = _entra_target(auth) if is_entra else _target(auth)
        self._further = auth.parameters
        is_named = auth.audience or auth.resource or is_entra
        self._guessed_resource = (
            services.upstream.url if services.upstream.kind == "mcp" and not is_named else None
        )
        """The resource that MCP tells a client to name. It is dropped if the server does not know it."""
        self._identity = [auth.token_url, auth.client_id, self._target, self._further, self._guessed_resource]

    def digest(self, *more: object) -> str:
        """Returns a digest of all that the token depends on, so that other settings get another token."""
        return hashlib.sha256(json_text.dump_sorted([*self._identity, *more])).hexdigest()

    async def send(self, grant_type: str, **of_the_grant: str) -> Token:
        """Returns a new token, which has an expiry. It raises OAuthError."""
        parameters = of_the_grant | self._target | self._further
        if resource := self._guessed_resource:
            try:
                return _with_expiry(await self._endpoint.request(grant_type, resource=resource, **parameters))
            except OAuthError as error:
                if error.error != "invalid_target":
                    raise
        token = await self._endpoint.request(grant_type, **parameters)
        self._guessed_resource = None
        return _with_expiry(token)

    async def refresh(self, old: Token) -> Token:
        """Returns the token that the refresh token of `old` gets. It raises OAuthError."""
        target = {"resource": self._guessed_resource} | self._target
        return _with_expiry(await self._endpoint.refresh(old, **target))


def _target(auth: TokenEndpointAuth) -> dict[str, str]:
    named = {"scope": auth.scope, "audience": auth.audience, "resource": auth.resource}
    return {name: value for name, value in named.items() if value}


def _entra_target(auth: TokenEndpointAuth) -> dict[str, str]:
    """Returns the target as Entra ID takes it: in `resource` at its first version, and else in `scope`."""
    target, scopes = auth.audience or auth.resource, (auth.scope or "").split()
    if urlsplit(auth.token_url).path.rstrip("/").endswith("/oauth2/token"):
        return {name: value for name, value in (("resource", target), ("scope", auth.scope)) if value}
    if target and not any("/" in each for each in scopes):
        of_openid = [each for each in scopes if each in ("openid", "profile", "email", "offline_access")]
        own = [each for each in scopes if each not in of_openid] or [".default"]
        scopes = [*(f"{target.rstrip('/')}/{each}" for each in own), *of_openid]
    return {"scope": " ".join(scopes)} if scopes else {}


def _with_expiry(token: Token) -> Token:
    expires_at = token.expires_at or token.obtained_at + ASSUMED_LIFETIME
    return replace(token, expires_at=expires_at, keep_until=expires_at)
