"""A proxied server's own sign-in: its challenges, its metadata, and tokens that it will never accept."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from cachetools import TTLCache
from multidict import CIMultiDict

from proxy.config.schema import Upstream
from proxy.core.flow import Flow
from proxy.errors import ProxyError
from proxy.features.sign_in import challenges
from proxy.features.sign_in.addresses import Endpoint
from proxy.identity.bearer import Bearer
from proxy.upstream.auth.oauth.challenges import bearer_parameters
from proxy.upstream.client import Client

if TYPE_CHECKING:
    from proxy.features.sign_in.discovery import Discovery

log = logging.getLogger(__name__)

NEW_FOR = 300.0
"""The seconds for which a token counts as new, so that another would fare no better."""
MAX_RELAYED = 32
"""The requests that may be on their way to one server's authorization server at once."""
_MAX_CALLERS = 1024


class ServerSignIn:
    """What is known of the sign-in of one MCP server that gets its callers' own tokens."""

    def __init__(self, client: Client, name: str, settings: Upstream, configured: Sequence[str]) -> None:
        self.name, self.settings, self.configured = name, settings, configured
        self._client = client
        self.relaying = asyncio.Semaphore(MAX_RELAYED)
        self.named_url: str | None = None
        """The URL of the metadata in the server's latest challenge."""
        self._is_relayed = True
        self._logged_obstacles: deque[str] = deque(maxlen=4)
        self._has_accepted_a_token = self._has_accepted_our_audience = self._has_warned = False
        self._signing_in: TTLCache[str, int | None] = TTLCache(_MAX_CALLERS, NEW_FOR)
        """The callers that were sent to sign in, each with the hash of the token that it came back with."""

    @cached_property
    def discovery(self) -> Discovery:
        from proxy.features.sign_in.discovery import Discovery  # It imports Authlib.

        return Discovery(self._client, self.name, self.settings.url, self.configured)

    def note_obstacle(self, obstacle: str | None) -> None:
        """Notes why a client was told to ask for a token for Sidegate's URL, or that it was not."""
        if obstacle and obstacle not in self._logged_obstacles and self.settings.sign_in == "relay":
            self._logged_obstacles.append(obstacle)
            log.info("Clients sign in to the MCP server '%s' without the relay: %r", self.name, obstacle)
        self._is_relayed = obstacle is None

    def on_response(self, flow: Flow, status: int, headers: CIMultiDict[str]) -> None:
        """Points the server's challenge at Sidegate, or refuses a client that would sign in for nothing."""
        bearer = flow.route.bearer
        if status < 300 and bearer:
            self._has_accepted_a_token = True
            if bearer.claims and not self._has_accepted_our_audience:
                self._has_accepted_our_audience = bearer.is_for(Endpoint.of(flow, self.name).url)
        if status not in (401, 403):
            return
        endpoint = Endpoint.of(flow, self.name)
        for header in headers.popall("WWW-Authenticate", ()):
            self.named_url = bearer_parameters(header).get("resource_metadata") or self.named_url
            headers.add("WWW-Authenticate", challenges.with_metadata_url(header, endpoint.metadata_url))
        said = ",".join(headers.getall("WWW-Authenticate", ()))
        if "insufficient_scope" in said or not (status == 401 or "invalid_token" in said):
            return
        if bearer and self._is_for_the_wrong_audience(flow, endpoint, bearer):
            raise self._refusal(endpoint)
        self._signing_in[flow.caller.digest] = None

    def _is_for_the_wrong_audience(self, flow: Flow, endpoint: Endpoint, bearer: Bearer) -> bool:
        """Returns whether a token that the server has rejected is new, and was issued for Sidegate's URL.

        An older token keeps its 401, so that its client replaces it. Servers seldom say why they reject one.
        """
        if bearer.claims:
            return bearer.is_for(endpoint.url) and _is_new(bearer) and not self._has_accepted_our_audience
        caller, mark = flow.caller.digest, hash(bearer.token)
        if self._is_relayed or self._has_accepted_a_token or caller not in self._signing_in:
            return False
        # An opaque token is taken to be new if it is the first that its caller brings after a challenge.
        if (first := self._signing_in.get(caller)) is None:
            first = self._signing_in[caller] = mark
        return first == mark

    def _refusal(self, endpoint: Endpoint) -> ProxyError:
        advice = f"Use `auth: {{type: oauth_user}}` for the upstream '{self.name}'"
        message = (
            f"The MCP server '{self.name}' rejects a new token that was issued for {endpoint.url}, as a "
            f"server that checks its audience does. {advice}, so that Sidegate gets each user's token itself."
        )
        if not self._has_warned:
            log.warning("The MCP server '%s' rejects tokens for Sidegate's URL. %s.", self.name, advice)
        self._has_warned = True
        refusal = ProxyError.denied("action", "AUDIENCE_REJECTED", message)
        refusal.suggestion = "Do not sign in again; ask an operator to use `oauth_user` for this server."
        return refusal


def _is_new(bearer: Bearer) -> bool:
    now, issued, expires = time.time(), bearer.claims.get("iat"), bearer.claims.get("exp")
    is_old = isinstance(issued, int | float) and issued < now - NEW_FOR
    return not (is_old or (isinstance(expires, int | float) and expires <= now))
