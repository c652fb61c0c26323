"""Establishes the agent, the user and the stated context."""

from adapters.json_text import JsonObject
from proxy.call import Call, Principal
from proxy.errors import ProxyError
from proxy.identity import client_context, users
from proxy.identity.agents import sidegate_key_in
from proxy.identity.caller import User, checked
from proxy.runtime import Runtime


def identify_agent(call: Call) -> None:
    if call.inner:
        _act_for(call, call.inner.principal)
        return
    headers = call.request.headers
    call.stated = client_context.from_headers(call.headers.ours)
    keys = {call.stated.key} if call.stated.key else set()
    for _, value in call.headers.api_keys:
        if key := sidegate_key_in(value):
            keys.add(key)
    call.agent = call.runtime.agents.identify(keys, headers, on_loopback=call.entrance.is_loopback)
    call.is_observed = call.agent in call.runtime.observed_agents
    if call.runtime.config.agents[call.agent].baggage:
        client_context.add_baggage(call.stated, headers)


def _act_for(call: Call, principal: Principal) -> None:
    agent, stated = principal.agent, principal.stated
    call.user = user_now(call.runtime, agent, principal.user, stated.tenant, principal.claims)
    call.agent, call.stated, call.is_observed = agent, stated, agent in call.runtime.observed_agents


def user_now(
    runtime: Runtime, agent: str, user: str | None, tenant: str | None, claims: JsonObject | None
) -> User:
    """One who was identified earlier, with the roles and the tenant that the configuration gives now."""
    config, settings = runtime.config, runtime.config.agents.get(agent)
    if settings and claims is not None and config.jwt:
        return users.verified_user(config, settings, config.jwt, claims, tenant)
    if settings is None or claims is not None or settings.require_jwt:
        raise ProxyError.denied("agent", "CALLER_GONE", "This caller is no longer accepted.")
    return runtime.stated_user(agent, user, tenant)


async def identify_user(call: Call) -> None:
    if call.inner:
        return
    config, verifier, said = call.runtime.config, call.runtime.verifier, call.stated
    agent = config.agents[call.agent]
    if said.user_token:
        if verifier is None:
            raise ProxyError(
                "UNAUTHENTICATED", "A user token was sent, but no `jwt` section says how to verify it."
            )
        claims = await verifier.verify(said.user_token)
        call.user = users.verified_user(config, agent, verifier.settings, claims, said.tenant)
    elif agent.require_jwt:
        raise ProxyError(
            "UNAUTHENTICATED", f"Agent '{call.agent}' needs a user's JWT in X-Sidegate-User-Token."
        )
    else:
        user_id = said.user or (
            checked(call.model.request.end_user, "the end-user field") if call.model else None
        )
        call.user = call.runtime.stated_user(call.agent, user_id, said.tenant)
