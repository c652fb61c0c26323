"""The interface of an authentication type whose tokens come from an authorization server."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # The configuration imports this module, and these import the configuration.
    from proxy.config.schema import Config, Upstream
    from proxy.storage.base import Storage
    from proxy.upstream.auth.base import Caller
    from proxy.upstream.auth.oauth.token import Token
    from proxy.upstream.client import Client


class Services(NamedTuple):
    """What a token source is built from, for one upstream in one revision of the configuration."""

    name: str
    """The upstream's name."""
    upstream: Upstream
    config: Config
    client: Client
    storage: Storage | None
    """The sidecar's stores, or None in a command that talks to the upstream by itself."""


class TokenSource(ABC):
    """Gets the bearer tokens of one upstream.

    Sidegate sends the token, keeps it out of the response, and has it replaced once after a 401. A method
    refuses by raising a `ProxyError` of its own, which no other call shares. Nothing is sent then, and no
    breaker counts it. `caller` is None for a request that the sidecar or a command makes for itself.
    """

    @abstractmethod
    async def token(self, caller: Caller | None, rejected: str | None = None) -> Token:
        """Returns the token to send. `rejected` is an access token to which the upstream answered 401."""

    async def scope(self, caller: Caller) -> str:
        """Returns the id of the caller's credential, which stays the same when its token is renewed.

        Cached results, pages and MCP sessions are kept apart by it. It is asked only if `Auth.is_per_user`,
        and before a cache is read or a person is asked, so it refuses a caller who can have no token.
        """
        return ""

    async def keep_for(self, caller: Caller, seconds: float) -> None:  # noqa: B027
        """Stores what is needed to get the caller's token later, for a call that waits for approval."""

    async def on_challenge(self, caller: Caller | None, status: int, challenge: str) -> None:  # noqa: B027
        """Learns of a 401 or a 403 that is not followed by another try, with its WWW-Authenticate header."""
