"""Ends an approved call that its user's connection cannot serve.

Its caller may have left, so nobody would see a link. The call would be tried again until some later consent,
which may be for another account than the approver had in mind.
"""

import time

from adapters import json_text
from proxy.core.flow import Flow
from proxy.errors import ProxyError
from proxy.features.connections.connections import connection_ended, consent_of
from proxy.forwarding.user_credentials import known_scope
from proxy.storage.ttl_store import Item, TtlStore
from proxy.tools.catalog import Tool
from proxy.upstream.auth.oauth.user import ConsentRequired, Owner

_LACKING = "lacking-scope"
_LACKING_KEPT_FOR = 7 * 86400.0


class Approved:
    """The mark in `flow.state` of a call that a person has approved."""


class ApprovedCalls:
    def __init__(self, store: TtlStore) -> None:
        self._store = store

    async def require_connection(self, flow: Flow, upstream: str) -> None:
        # A call that waited at a proxied server is addressed to a session of the consent that it began with.
        is_in_a_session = flow.route.mcp and flow.route.upstream
        before = known_scope(flow, flow.plan.upstreams[upstream]) if is_in_a_session else None
        if (now := await consent_of(flow, upstream)) is None or before not in (None, now):
            raise connection_ended(upstream)

    async def ending_for(self, tool: Tool, error: ConsentRequired) -> ProxyError:
        """Returns the call's final error. The scopes that it lacked are asked for at the tool's next call."""
        if not error.scopes:
            return connection_ended(error.owner.upstream)
        lacking = Item(json_text.dump_plain(error.scopes), time.time() + _LACKING_KEPT_FOR, error.owner.agent)
        await self._store.put(_LACKING, f"{error.lacking} {tool.key}", "", lacking)
        denial = ProxyError.denied("user", "INSUFFICIENT_SCOPE", error.message)
        denial.suggestion = "Make a new call, which gets a link for the user."
        return denial

    async def require_scopes(self, flow: Flow, tool: Tool, upstream: str) -> None:
        """Refuses a call before anybody is asked, if the connection is known to lack a scope for its tool."""
        consent = await consent_of(flow, upstream)
        if consent and (lacking := await self._store.get(_LACKING, f"{consent} {tool.key}", "")):
            raise ConsentRequired(Owner.of(upstream, flow.caller), json_text.parse(lacking.value), consent)
