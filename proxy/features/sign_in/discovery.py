"""Finds out how a proxied server has its clients sign in, and remembers that for some minutes."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from yarl import URL

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.upstream.auth.oauth import discovery
from proxy.upstream.auth.oauth.discovery import AuthorizationServer, DiscoveryError
from proxy.upstream.auth.oauth.endpoint import OAuthError
from proxy.upstream.client import Client

log = logging.getLogger(__name__)

KEPT_FOR = 300.0
FAILURE_KEPT_FOR = 5.0
"""Anybody may ask for metadata, so even a failure is kept, and a server is not asked more often than this."""
_TIMEOUT = 10.0
_FAILURES = (DiscoveryError, OAuthError, TimeoutError)


class Discovered(NamedTuple):
    """A proxied server's sign-in."""

    resource: str
    issuers: list[str]
    document: JsonObject
    """The server's own protected-resource metadata."""
    server: AuthorizationServer | None = None
    """The authorization server, if Sidegate may send requests to it."""
    obstacle: str | None = None
    """Why it may not."""


class Unavailable(Exception):
    """The server could not say whether it has a sign-in."""


class Discovery:
    """The sign-in of one server. Concurrent requests share one look."""

    def __init__(self, client: Client, name: str, url: str, configured: Sequence[str]) -> None:
        """`configured` has further URLs whose hosts the server may name although they are private."""
        self._client, self._name, self._url, self._configured = client, name, URL(url), [url, *configured]
        self.known: Discovered | None = None
        self._has_failed = False
        self._due = -math.inf
        self._looking: asyncio.Task[None] | None = None

    async def current(self, named_url: str | None) -> Discovered | None:
        """Returns the sign-in, or None if the server has none. What was known outlasts an outage.

        `named_url` is where the server last said its metadata is, since some challenge only a tool's call.
        """
        if time.monotonic() >= self._due:
            if self._looking is None or self._looking.done():
                self._looking = asyncio.create_task(self._look(named_url))
            await asyncio.shield(self._looking)
        if self._has_failed and not self.known:
            raise Unavailable
        return self.known

    async def _look(self, named_url: str | None) -> None:
        try:
            found = await self._find(named_url)
        except _FAILURES as error:
            if not self._has_failed:
                log.warning("The sign-in of the MCP server '%s' is unknown: %r", self._name, _why(error))
            self._has_failed = True
        else:
            self.known, self._has_failed = found, False
        is_whole = self.known and self.known.server and not self._has_failed
        self._due = time.monotonic() + (KEPT_FOR if is_whole else FAILURE_KEPT_FOR)

    async def _find(self, named_url: str | None) -> Discovered | None:
        async with asyncio.timeout(_TIMEOUT):
            said = await discovery.protected_resource(self._client, self._url, named_url)
        if not said.issuers:
            return None
        scopes = {"scopes_supported": said.challenged_scopes} if said.challenged_scopes else {}
        found = Discovered(said.resource, said.issuers, scopes | said.metadata)
        # Else a server could have the relay fetch a token for another server, and be sent that token.
        if not discovery.covers(found.resource, self._url):
            return found._replace(obstacle=f"its metadata is that of {json_text.quote(found.resource)}")
        try:
            async with asyncio.timeout(_TIMEOUT):
                server = await discovery.server_at(self._client, found.issuers[0], self._configured)
        except _FAILURES as error:
            if self.known and self.known.server and self.known.issuers == found.issuers:
                raise  # Clients have registered through the relay, and it must not vanish for an outage.
            return found._replace(obstacle=_why(error)) if said.metadata else None
        return found._replace(server=server)


def _why(error: Exception) -> str:
    if isinstance(error, DiscoveryError):
        return str(error).partition(". ")[0]  # The rest is advice for `oauth_user`.
    return f"a request for metadata failed, as the server {str(error) or 'did not answer in time'}"
