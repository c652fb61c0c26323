"""Gives a delegated call its delegator's trace and JWT, and records the keys that requests delegate."""

from typing import Self

from proxy.audit import times
from proxy.core.context import BuildContext
from proxy.core.feature import Feature
from proxy.core.flow import Flow
from proxy.core.record import Record
from proxy.core.request import Request
from proxy.features.delegation.state import Issued
from proxy.features.delegation.user_tokens import UserTokens
from proxy.identity.delegation import Inheritance


class DelegationFeature(Feature):
    """The hooks of a configuration in which some agent may delegate."""

    holds_in_observe_mode = True

    def __init__(self, context: BuildContext) -> None:
        self._tokens = UserTokens(context)

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self | None:
        return cls(context) if any(each.delegates_to for each in context.config.agents.values()) else None

    async def on_request(self, flow: Flow, request: Request) -> None:
        context = flow.caller.context
        if (key := context.issued_key) and key.delegator:
            inherited = Inheritance.of(key)
            flow.facts.traceparent = flow.facts.traceparent or inherited.traceparent
            if inherited.has_token and not (context.user_token or flow.line):
                context.user_token = await self._tokens.of(key)

    def on_record(self, flow: Flow, record: Record) -> None:
        if (subrequest := flow.inbound.subrequest) and subrequest.proposed_by:
            record.trusted["proposed_by"] = subrequest.proposed_by
        if issued := flow.state.get(Issued):
            key = issued.key
            assert key.expires_at is not None
            record.trusted["delegated"] = {
                "key_id": key.id,
                "agent": key.agent,
                "expires_at": times.of_epoch(key.expires_at),
                **({"budget": key.budget} if key.budget else {}),
            }
            if key.grants:
                record.untrusted["delegated_grants"] = key.grants


FEATURE = DelegationFeature
