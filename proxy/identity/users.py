"""Builds a user, with roles and a level, from a token's claims or from what the product states."""

from typing import Any

from adapters.json_text import JsonObject
from proxy.config.schema import Agent, Config
from proxy.config.sections.identity import LEVELS, Jwt
from proxy.errors import ProxyError
from proxy.identity.caller import MAX_VALUE_LENGTH, User
from proxy.identity.claimed_roles import roles_in

DEFAULT_ROLE = "default"


def stated_user(config: Config, agent: Agent, user_id: str | None, tenant: str | None) -> User:
    """Returns the user that the product names. Configured roles apply only if the agent has `trust_user`."""
    known = config.users.get(user_id) if user_id else None
    user = User(user_id, tenant=(known and known.tenant) or tenant, trusted=agent.trust_user)
    if user.trusted:
        user.trusted_tenant = user.tenant
    return with_roles(user, known.roles if known and user.trusted else [], config, agent)


def verified_user(config: Config, agent: Agent, jwt: Jwt, claims: JsonObject, tenant: str | None) -> User:
    """Returns the user of a verified token. `tenant` is the one that the product states."""
    user_id = _identifier(claims, jwt.user_claim)
    if user_id is None:
        raise ProxyError("UNAUTHENTICATED", f"The user token has no {jwt.user_claim!r} claim.")
    claimed_tenant = _identifier(claims, jwt.tenant_claim)
    known = config.users.get(user_id)
    if known and known.tenant and claimed_tenant not in (None, known.tenant):
        known = None  # The same id in another tenant is another person.
    trusted_tenant = claimed_tenant or (known and known.tenant) or (tenant if agent.trust_user else None)
    user = User(user_id, trusted_tenant or tenant, trusted_tenant, trusted=True, verified=True, claims=claims)

    user.token_roles = roles_in(_claim(claims, jwt.roles_claim), trusted_tenant, jwt.tenant_claim, claims)
    return with_roles(user, user.token_roles + (known.roles if known else []), config, agent)


def caller_gone() -> ProxyError:
    return ProxyError.denied("agent", "CALLER_GONE", "This caller is no longer accepted.")


def has_empty_tenant(jwt: Jwt, claims: JsonObject) -> bool:
    """Whether the token has the tenant's claim, with an empty string in it."""
    return bool(_claim(claims, jwt.tenant_claim) == "")


def with_roles(user: User, roles: list[str], config: Config, agent: Agent) -> User:
    """Gives a new user these roles, with the level and the revealed kinds that follow, and returns it."""
    user.roles = sorted(set(roles)) or [DEFAULT_ROLE]
    defined = [config.roles[role] for role in user.roles if role in config.roles]
    if not defined and DEFAULT_ROLE in config.roles:
        defined = [config.roles[DEFAULT_ROLE]]
    if not config.roles:
        user.level = agent.level
    for role in defined:
        if LEVELS.index(role.level) > LEVELS.index(user.level):
            user.level = role.level
        if role.reveal:
            user.reveal += [kind for kind in role.reveal if kind not in user.reveal]
    return user


def _claim(claims: JsonObject, name: str) -> Any:
    """Returns a claim by its whole name, which may be a URL, or else by a dotted path."""
    if name in claims:
        return claims[name]
    value: Any = claims
    for step in name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _identifier(claims: JsonObject, name: str) -> str | None:
    value = _claim(claims, name)
    if value is None:
        return None
    if type(value) not in (str, int) or len(str(value)) > MAX_VALUE_LENGTH:
        raise ProxyError("UNAUTHENTICATED", f"The user token's {name!r} claim is not a short string.")
    return str(value) or None
