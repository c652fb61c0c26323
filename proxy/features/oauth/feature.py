"""Asks an upstream's token source about each call, at the earliest point at which it can refuse."""

from typing import Self

from proxy.core.attempt import Attempt, ModelAttempt
from proxy.core.context import BuildContext
from proxy.core.feature import Feature
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import Request
from proxy.forwarding import user_credentials


class OAuthFeature(Feature):
    """Checks that the caller can have a token, and gets it before an attempt reserves anything."""

    holds_in_observe_mode = True  # Without a token there is nothing to send.

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self | None:
        is_used = any(each.auth and each.auth.uses_tokens for each in context.config.upstreams.values())
        return cls() if is_used else None

    async def on_request(self, flow: Flow, request: Request) -> None:
        user_credentials.note_presented_token(flow)

    async def on_permit(self, flow: Flow, permit: Permit[Request]) -> None:
        await user_credentials.credential_scope(flow, permit.request.upstream)

    async def on_upstream_request(self, flow: Flow, attempt: Attempt) -> None:
        # A model's attempt may be only a rehearsal, and gets its token when it is sent.
        if attempt.upstream is None or isinstance(attempt, ModelAttempt):
            return
        if source := user_credentials.token_source(flow, attempt.upstream):
            with flow.waiting():
                await source.token(user_credentials.holder(flow))


FEATURE = OAuthFeature
