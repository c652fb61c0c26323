"""Decides what follows when an upstream rejects an OAuth token.

A 401 has the token replaced, once. It does not prove that nothing ran, since a service may pass on the 401 of
one behind it. So the request is sent again only if that is harmless, or if an MCP server turns the same token
away from a request that runs nothing, which shows that the token did not get past its door.
"""

from __future__ import annotations

import time
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING

from multidict import CIMultiDict

from adapters.errors import Unreadable
from adapters.mcp.messages import PING, POST_HEADERS
from proxy.core.caller import Caller
from proxy.core.outcome import Progress
from proxy.core.upstream import Upstream
from proxy.errors import ProxyError
from proxy.upstream.auth.base import OutgoingRequest
from proxy.upstream.client import UpstreamError

if TYPE_CHECKING:
    from proxy.upstream.auth.oauth.token import Token

_PING_TIMEOUT = 5.0
_MAX_PING_RESPONSE = 64 * 1024


def is_harmless_to_repeat(progress: Progress) -> bool:
    """Returns whether the request may run twice. A `read_only` tool may, even if it is sent as a POST."""
    return progress.is_repeatable or (progress.is_tool and not progress.has_effects)


class Rejections:
    """The 401s and 403s of one attempt, over all of its requests."""

    def __init__(self, upstream: Upstream, caller: Caller) -> None:
        assert upstream.credentials.tokens is not None
        self._upstream, self._caller, self._source = upstream, caller, upstream.credentials.tokens
        self._has_renewed = False
        self._is_new_token_untried = False
        self.is_waiting = False
        """Whether the attempt waits for the authorization server, which is no fault of the upstream."""

    async def has_not_run(self, sent: Token, challenge: str) -> bool:
        """Returns whether a write that got a 401 with this challenge is known not to have run."""
        upstream = self._upstream
        # A token that has expired since the request began may well have let it in.
        if not (upstream.handle.mcp and "bearer" in challenge.lower() and sent.is_valid(time.time())):
            return False
        brief = upstream.settings.timeouts.model_copy(
            update=dict.fromkeys(("first_byte", "idle"), _PING_TIMEOUT)
        )
        ping = "POST", upstream.handle.endpoint or "/", CIMultiDict(POST_HEADERS), PING, _MAX_PING_RESPONSE
        with suppress(UpstreamError, Unreadable):
            response = await upstream.handle.fetch(partial(_with_token, sent), brief, *ping)
            return response.status == HTTPStatus.UNAUTHORIZED
        return False

    async def token_for_a_repeat(self, sent: Token, *, may_repeat: bool) -> Token | None:
        """Has a token replaced after a 401, and returns the new one if the request is to be sent again."""
        if self._has_renewed:
            return None
        self._has_renewed = self.is_waiting = True
        try:
            new = await self._source.token(self._caller, sent.access)
        except ProxyError:
            if may_repeat:
                raise
            new = sent  # The caller must hear of the 401, and not that nothing was sent.
        self.is_waiting = False
        if new.access == sent.access:
            return None
        self._is_new_token_untried = not may_repeat
        return new if may_repeat else None

    async def note_final(self, status: int, challenge: str) -> None:
        """Tells the source of a 401 or a 403 that stands. It may refuse the call in its own words."""
        if not self._is_new_token_untried:
            await self._source.on_challenge(self._caller, status, challenge)

    def error(self, *, is_write: bool) -> ProxyError:
        """Returns the error for a 401 that stands, which the caller must not take to be about its own key."""
        message = f"The upstream '{self._upstream.name}' rejected the OAuth token that Sidegate sent."
        if self._is_new_token_untried:
            message += " Sidegate has a new one, but does not repeat a call that may have had an effect."
        error = ProxyError("TOKEN_REJECTED", message)
        if not (is_write and self._is_new_token_untried):
            error.suggestion = (
                "Ask an operator to check the `audience` and the `scope` of the upstream's `auth`."
            )
        return error


async def _with_token(token: Token, request: OutgoingRequest) -> None:
    request.headers["Authorization"] = f"Bearer {token.access}"
