"""The token of Sidegate's own client, which every caller of an upstream shares (RFC 6749, section 4.4)."""

from proxy.storage.token_store import Slot
from proxy.upstream.auth import issued
from proxy.upstream.auth.base import Caller
from proxy.upstream.auth.oauth.endpoint import OAuthError
from proxy.upstream.auth.oauth.failures import token_unavailable
from proxy.upstream.auth.oauth.keeper import Grant, TokenKeeper
from proxy.upstream.auth.oauth.requests import TokenRequests
from proxy.upstream.auth.oauth.settings import TokenEndpointAuth
from proxy.upstream.auth.oauth.token import Token
from proxy.upstream.auth.source import Services, TokenSource


class ClientCredentials(TokenSource, Grant):
    """The source of `oauth_client`. It has one slot, and so is its own grant."""

    def __init__(self, auth: TokenEndpointAuth, services: Services) -> None:
        self._upstream = services.name
        self._keeper = TokenKeeper(services.storage)
        self._requests = TokenRequests(auth, services, is_entra=auth.is_entra)
        self.slot = Slot("client", "", self._requests.digest())
        self.basis = str(hash(auth.client_secret))  # A corrected secret is tried at once.

    async def token(self, caller: Caller | None, rejected: str | None = None) -> Token:
        try:
            token = await self._keeper.current(self, rejected)
        except OAuthError as error:
            raise token_unavailable(self._upstream, error) from None
        assert token is not None
        if token.access not in issued.recent:  # A WebSocket's errors are scrubbed, and not withheld.
            issued.remember([token.access])
        return token

    async def renew(self, old: Token | None) -> Token:
        return await self._requests.send("client_credentials")
