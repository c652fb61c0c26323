"""`type: oauth_client` sends the token of Sidegate's own OAuth client."""

from typing import Literal

from pydantic import Field

from proxy.upstream.auth.oauth.settings import TokenEndpointAuth
from proxy.upstream.auth.source import Services, TokenSource


class OAuthClientAuth(TokenEndpointAuth):
    type: Literal["oauth_client"] = Field(description="Sends a token from OAuth's client credentials grant.")

    def token_source(self, services: Services) -> TokenSource:
        from proxy.upstream.auth.oauth.client_credentials import ClientCredentials

        return ClientCredentials(self, services)
