"""`type: oauth_user` sends a token that the caller's user has consented to in a browser."""

from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from proxy.config.values import Scopes, Secret, is_loopback
from proxy.upstream.auth.base import Auth
from proxy.upstream.auth.oauth.settings import EndpointUrl, Identifier
from proxy.upstream.auth.source import Services, TokenSource

_OWN_PARAMETERS = {"client_id", "code_challenge", "code_challenge_method", "redirect_uri", "resource"}
_OWN_PARAMETERS |= {"response_mode", "response_type", "scope", "state", "uri"}


def on_tls(url: str) -> str:
    """Returns a URL to which codes and tokens may be sent."""
    parts = urlsplit(url)
    if parts.scheme != "https" and not is_loopback(parts.hostname or ""):
        raise ValueError("codes and tokens would cross the network unencrypted; use https://")
    return url


def _only_further(parameters: dict[str, str]) -> dict[str, str]:
    if name := next((each for each in parameters if each in _OWN_PARAMETERS), None):
        raise ValueError(f"`{name}` cannot be set here; use the key of `auth` that sets it, if there is one")
    return parameters


_ServerUrl = Annotated[EndpointUrl, AfterValidator(on_tls)]


class UserAuth(Auth):
    type: Literal["oauth_user"] = Field(
        description="Sends a token that each user has consented to. An MCP server needs no other key."
    )
    issuer: _ServerUrl | None = Field(
        default=None, description="The authorization server, whatever the upstream names, for `oauth_user`."
    )
    authorization_url: _ServerUrl | None = Field(
        default=None, description="Where users consent, in place of discovery, for `oauth_user`."
    )
    token_url: _ServerUrl | None = Field(
        default=None, description="The authorization server's token endpoint, for OAuth."
    )
    revocation_url: _ServerUrl | None = Field(
        default=None, description="Where a revoked connection's token is revoked too, for `oauth_user`."
    )
    client_id: Identifier | None = Field(
        default=None, description="Sidegate's id at the authorization server. `oauth_user` can do without."
    )
    client_secret: Secret | None = Field(default=None, description="The secret of that client, for OAuth.")
    client_auth: Literal["client_secret_basic", "client_secret_post"] | None = Field(
        default=None, description="How `client_secret` is sent. Without it, Sidegate tries both ways."
    )
    scope: Scopes | None = Field(default=None, description="The scopes to ask for, for OAuth.")
    resource: Identifier | Literal[False] | None = Field(
        default=None, description="For `oauth_user`, `resource` may also be false, to send none."
    )
    authorization_parameters: Annotated[dict[str, str], AfterValidator(_only_further)] = Field(
        default={}, description="Further parameters of the request for consent, for `oauth_user`."
    )

    uses_tokens: ClassVar[bool] = True
    is_per_user: ClassVar[bool] = True

    @model_validator(mode="after")
    def _names_a_whole_client(self) -> Self:
        if bool(self.authorization_url) != bool(self.token_url):
            raise ValueError("give both `authorization_url` and `token_url`, or neither")
        if (self.token_url or self.client_secret) and not self.client_id:
            raise ValueError("add the `client_id` that the authorization server has given Sidegate")
        if self.client_auth and not self.client_secret:
            raise ValueError("`client_auth` has no effect without `client_secret`; remove it")
        if self.client_secret and not (self.issuer or self.token_url):
            raise ValueError(
                "add the `issuer` of this client, or the upstream could choose who gets its secret"
            )
        return self

    def token_source(self, services: Services) -> TokenSource:
        from proxy.upstream.auth.oauth.user import UserTokens

        return UserTokens(self, services)
