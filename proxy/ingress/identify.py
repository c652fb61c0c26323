"""Establishes the agent, the user and the stated context of a request."""

from proxy.core.caller import UNIDENTIFIED, Caller
from proxy.core.flow import Flow
from proxy.core.key_masking import mask_head
from proxy.core.request import Request
from proxy.errors import ProxyError
from proxy.identity import client_context
from proxy.identity.agents import sidegate_key_in, unknown_key
from proxy.identity.caller import ClientContext, checked
from proxy.identity.delegation import inherit
from proxy.threads.offload import share_threads_as


async def identify_agent(flow: Flow) -> None:
    """Sets the caller, whose user is anonymous until `identify_user`, and the hooks for the agent's mode."""
    identities = flow.plan.identities
    if flow.line:  # A token that expires during a long upload must not refuse the rest of it.
        parent = flow.line.parent
        flow.caller, flow.provider_key, flow.hooks = parent.caller, parent.provider_key, parent.hooks
        return
    if subrequest := flow.inbound.subrequest:
        agent, user_id, claims, context = subrequest.principal[:4]
        if context.issued_key:
            await flow.plan.keys.confirm(context.issued_key)
        user = identities.user_now(agent, user_id, context.tenant, claims, context.issued_key)
    else:
        user, context = UNIDENTIFIED.user, client_context.from_headers(flow.route.headers.ours)
        mount, keys = flow.route.upstream, identities.provider_keys
        if keys and mount and mount.server and mount.settings.takes_callers_key:
            flow.provider_key = keys.find(
                mount.server.provider, flow.route.headers.api_keys, context.user_token
            )
        agent = _agent_of(flow, context) or await _agent_of_issued_key(flow, context)
    key = context.issued_key  # One enforced agent in a chain is enough to enforce the call.
    is_observed = identities.observed.issuperset(key.chain) if key else agent in identities.observed
    flow.caller = Caller(agent, user, context, is_observed)
    if flow.caller.is_observed:
        flow.hooks = flow.plan.observing_hooks
    if not subrequest and identities.agents[agent].baggage:
        client_context.add_baggage(context, flow.inbound.headers)
    if key and not subrequest:
        mask_head(flow)
        if key.delegator:
            inherit(context, key)


def _agent_of(flow: Flow, context: ClientContext) -> str:
    keys = {context.key} if context.key else set()
    for _, value in flow.route.headers.api_keys:
        if key := sidegate_key_in(value):
            keys.add(key)
            context.key = key
    if flow.route.client_agent:
        return flow.route.client_agent
    try:
        return flow.plan.identities.keys.identify(
            keys, flow.inbound.headers, on_loopback=flow.inbound.listener.is_loopback
        )
    except ProxyError:
        flow.caller = UNIDENTIFIED._replace(context=context)  # The record shows the user that was claimed.
        raise


async def _agent_of_issued_key(flow: Flow, context: ClientContext) -> str:
    """Returns the agent of the request's issued key, and puts the key and what it fixes into the context."""
    assert context.key is not None
    flow.caller = UNIDENTIFIED._replace(context=context)  # The record of a refusal names the key.
    key = context.issued_key = await flow.plan.keys.find(context.key)
    if key is None:
        raise unknown_key()
    if key.fixes_user:
        context.user = key.user
    if key.fixes_user or key.tenant:
        context.tenant = key.tenant
    await flow.plan.keys.confirm(key)
    if refusal := flow.plan.identities.keys.refusal_of(key):  # A reload may have come meanwhile.
        raise refusal
    return key.agent


async def identify_user(flow: Flow, request: Request) -> None:
    identities, (agent, user, context, is_observed) = flow.plan.identities, flow.caller
    if flow.inbound.subrequest or (flow.line and user.verified):
        pass  # Its principal or its batch has named the user.
    elif context.user_token:
        user = await identities.verified_user(
            agent, context.user_token, context.tenant, context.issued_key, flow.route.token_audiences
        )
        if (key := context.issued_key) and key.delegator:  # Another token of the same user must add nothing.
            user, context.user_token = identities.user_of_key(key, None, None), None
    elif identities.agents[agent].require_jwt and not context.issued_key:
        raise ProxyError("UNAUTHENTICATED", f"Agent '{agent}' needs a user's JWT in X-Sidegate-User-Token.")
    else:
        name, tenant = context.user or checked(request.end_user, "the end-user field"), context.tenant
        if flow.provider_key:
            name, tenant = flow.provider_key.hidden_in(name), flow.provider_key.hidden_in(tenant)
        if key := context.issued_key:
            user = identities.user_of_key(key, name, tenant)
        else:
            user = identities.stated_user(agent, name, tenant)
    flow.caller = Caller(agent, user, context, is_observed)
    share_threads_as(agent, user.tenant or context.tenant, user.id or context.user)
