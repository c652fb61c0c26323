"""Builds the user of a call that is made with an issued key, which may fix the user and the tenant."""

from dataclasses import replace

from adapters.json_text import JsonObject
from proxy.config.schema import Agent, Config
from proxy.errors import ProxyError
from proxy.identity import users
from proxy.identity.caller import User
from proxy.identity.issued_key import IssuedKey


def user_of(
    config: Config, key: IssuedKey, name: str | None, tenant: str | None, claims: JsonObject | None
) -> User:
    """Returns the user, given the name and the tenant that the product states, and a token's claims.

    What the key fixes replaces what is stated. A token must agree with it, since a token is no mere label.
    """
    if agent := lacks_token(config, key, claims):
        raise ProxyError("UNAUTHENTICATED", f"Agent '{agent}' needs a user's JWT in X-Sidegate-User-Token.")
    if key.fixes_user:
        name, tenant, claims = key.user, key.tenant, key.claims if claims is None else claims
    if key.delegator:
        user = _delegators_user(config, key, claims)
    else:
        user = _operators_user(config, key, name, key.tenant or tenant, claims)
    if key.fixes_user and user.id != key.user:
        raise ProxyError.denied("user", "ANOTHER_USER", f"The key {key.id} does not act for this user.")
    # A delegator's user who has moved to another tenant must not take the key along.
    if (key.fixes_user or key.tenant) and user.tenant != key.tenant:
        raise ProxyError.denied("user", "ANOTHER_TENANT", f"The key {key.id} is not for this user's tenant.")
    return user


def lacks_token(config: Config, key: IssuedKey, claims: JsonObject | None) -> str | None:
    """Returns an agent of the key's chain whose `require_jwt` is not met. A fixed user does not meet it."""
    if claims is not None or key.claims is not None:
        return None
    return next((each for each in key.chain if config.agents[each].require_jwt), None)


def recorded_terms(key: IssuedKey) -> JsonObject:
    """Returns the fields of a record that say what an operator has vouched for, which a replay needs."""
    root = list(key.lineage())[-1]
    fixes = [] if root.delegator else [name for name in ("user", "tenant") if getattr(root, name)]
    return {"key_fixes": fixes} if fixes else {}


def key_as_recorded(record: JsonObject, tenant: str | None) -> IssuedKey:
    """Returns a key that gives a call the same user as the recorded call's key did."""
    (first, *later), fixes = record.get("agent_chain") or [record["agent"]], record.get("key_fixes", ())
    key = IssuedKey(
        record["key_id"],
        first,
        user=record.get("user") if "user" in fixes else None,
        tenant=tenant if "tenant" in fixes else None,
    )
    for agent in later:
        key = IssuedKey(
            key.id, agent, delegator=key.agent, parent=key, user=record.get("user"), tenant=tenant
        )
    return key


def _operators_user(
    config: Config, key: IssuedKey, name: str | None, tenant: str | None, claims: JsonObject | None
) -> User:
    """Returns the user under an operator's key. The operator vouches for whatever the key fixes."""
    agent = config.agents[key.agent]
    if key.fixes_user or (key.tenant and claims is not None):
        agent = agent.model_copy(update={"trust_user": True})
    user = _user(config, agent, name, tenant, claims)
    if key.tenant:
        user.trusted_tenant = user.tenant
    return user


def _delegators_user(config: Config, key: IssuedKey, claims: JsonObject | None) -> User:
    """Returns the user as the delegator would have it now, so that no delegation adds trust."""
    assert key.delegator is not None
    if key.parent:
        user = user_of(config, key.parent, key.user, key.tenant, claims)
    else:
        user = _user(config, config.agents[key.delegator], key.user, key.tenant, claims)
    return user if config.roles else replace(user, level=config.agents[key.agent].level)


def _user(
    config: Config,
    agent: Agent,
    name: str | None,
    tenant: str | None,
    claims: JsonObject | None,
) -> User:
    if claims is None:
        return users.stated_user(config, agent, name, tenant)
    if config.jwt is None:
        raise users.caller_gone()
    return users.verified_user(config, agent, config.jwt, claims, tenant)
