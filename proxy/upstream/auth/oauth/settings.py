"""The keys that `oauth_client` and `oauth_exchange` share: a client, and what it asks for."""

import re
from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from proxy.config.section import FilePath
from proxy.config.values import Scopes, Secret, Url, matching
from proxy.upstream.auth.base import Auth

_ENTRA_HOSTS = re.compile(
    r"login\.(microsoftonline\.(com|us)|partner\.microsoftonline\.cn|chinacloudapi\.cn|windows\.net)"
    r"|.+\.ciamlogin\.com"
)
_OWN_PARAMETERS = {"grant_type", "scope", "audience", "resource", "subject_token", "assertion"}
_OWN_PARAMETERS |= {"body", "redirect_uri", "refresh_token"}


def _without_credentials(url: str) -> str:
    parts = urlsplit(url)
    if parts.fragment or "@" in parts.netloc:
        raise ValueError("this URL takes no fragment and no credentials; use `client_id` and `client_secret`")
    return url


def _only_further(parameters: dict[str, str]) -> dict[str, str]:
    if name := next(
        (each for each in parameters if each in _OWN_PARAMETERS or each.startswith("client_")), None
    ):
        raise ValueError(f"`{name}` cannot be set here; use the key of `auth` that sets it, if there is one")
    return parameters


EndpointUrl = Annotated[Url, AfterValidator(_without_credentials)]
Identifier = Annotated[str, matching(r"\S(.*\S)?", "write one line, without spaces around it")]


class TokenEndpointAuth(Auth):
    """The base class of the types that get a token by one request to `token_url`."""

    token_url: EndpointUrl = Field(description="The authorization server's token endpoint, for OAuth.")
    client_id: Identifier = Field(description="Sidegate's id at the authorization server, for OAuth.")
    client_secret: Secret | None = Field(default=None, description="The secret of that client, for OAuth.")
    client_auth: Literal["client_secret_basic", "client_secret_post"] | None = Field(
        default=None, description="How `client_secret` is sent. Without it, Sidegate tries both ways."
    )
    private_key: FilePath | None = Field(
        default=None,
        description="A PEM file whose key signs a client assertion (`private_key_jwt`), in place of "
        "`client_secret`. For Entra ID, the file holds the certificate too.",
    )
    key_id: Identifier | None = Field(default=None, description="The `kid` of `private_key`.")
    scope: Scopes | None = Field(default=None, description="The scopes to ask for, for OAuth.")
    audience: Identifier | None = Field(
        default=None, description="The upstream's name at the authorization server, for OAuth."
    )
    resource: Identifier | None = Field(
        default=None,
        description="The resource indicator (RFC 8707). Without it and `audience`, "
        "an MCP server's `url` is sent.",
    )
    parameters: Annotated[dict[str, str], AfterValidator(_only_further)] = Field(
        default={}, description="Further parameters of the token request, such as `subject_token_type`."
    )

    uses_tokens: ClassVar[bool] = True

    @model_validator(mode="after")
    def _has_one_credential(self) -> Self:
        if bool(self.client_secret) == bool(self.private_key):
            raise ValueError("give either `client_secret` or `private_key`")
        if self.client_auth and self.private_key:
            raise ValueError("`client_auth` has no effect with `private_key`; remove it")
        if self.key_id and not self.private_key:
            raise ValueError("`key_id` has no effect without `private_key`; remove it")
        if self.private_key:
            from proxy.upstream.auth.oauth.private_key import read_private_key

            read_private_key(self.private_key, self.key_id)
        return self

    @property
    def is_entra(self) -> bool:
        """Whether `token_url` is that of Microsoft Entra ID or AD FS, whose parameters differ."""
        parts = urlsplit(self.token_url)
        is_known_path = parts.path.rstrip("/").endswith(("/oauth2/v2.0/token", "/adfs/oauth2/token"))
        return is_known_path or bool(_ENTRA_HOSTS.fullmatch(parts.hostname or ""))
