"""`type: oauth_exchange` sends a token of the caller's user, for which it exchanges that user's JWT."""

from typing import ClassVar, Literal

from pydantic import Field

from proxy.upstream.auth.oauth.settings import TokenEndpointAuth
from proxy.upstream.auth.source import Services, TokenSource


class OAuthExchangeAuth(TokenEndpointAuth):
    type: Literal["oauth_exchange"] = Field(
        description="Exchanges the user's JWT for a token of that user. It takes the keys of `oauth_client`."
    )
    grant: Literal["token_exchange", "on_behalf_of"] | None = Field(
        default=None,
        description="RFC 8693 or Entra ID's protocol, for `oauth_exchange`. Without it, `token_url` decides.",
    )

    is_per_user: ClassVar[bool] = True

    def token_source(self, services: Services) -> TokenSource:
        from proxy.upstream.auth.oauth.exchange import TokenExchange

        is_on_behalf_of = self.grant == "on_behalf_of" if self.grant else self.is_entra
        return TokenExchange(self, services, is_on_behalf_of=is_on_behalf_of)
