"""Lists the users for whom two configurations are compared, and identifies each under a configuration."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Literal, NamedTuple

from proxy.config.schema import Config
from proxy.identity import users
from proxy.identity.caller import User
from proxy.simulation.access.named import Named

_ANY = "*"


class Who(NamedTuple):
    """An anonymous user, a user whom `users` does not list, a holder of some roles, or a named user.

    A `tenant` is an unlisted user of a tenant that a rule names.
    """

    kind: Literal["anonymous", "unlisted", "role", "tenant", "user"]
    names: tuple[str, ...] = ()
    """The roles, or the one id of the user or the tenant."""
    has_token: bool = False

    @property
    def title(self) -> str:
        if self.kind == "role":
            return f"role {' + '.join(self.names)}"
        plain = f"{self.kind} {self.names[0]}" if self.names else f"{self.kind} users"
        return f"{plain} with a token" if self.has_token else plain

    def identified(self, config: Config, name: str) -> User | None:
        """Returns the user as the agent's sidecar would identify them, or None if it would not let them in.

        Where there is no `jwt` section, the holder of a token is taken to be named by the product.
        """
        if (agent := config.agents.get(name)) is None:
            return None
        user_id = {"anonymous": None, "user": "".join(self.names)}.get(self.kind, _ANY)
        roles = list(self.names) if self.kind == "role" else []
        listed = config.users.get(user_id or "")
        tenant = (listed and listed.tenant) or (user_id and _ANY)
        if self.kind == "tenant":
            (tenant,) = self.names
        if config.jwt and self.has_token:
            jwt = config.jwt
            claims = {jwt.user_claim: user_id, jwt.tenant_claim: tenant, jwt.roles_claim: roles}
            return users.verified_user(config, agent, jwt, claims, None)
        if agent.require_jwt:
            return None
        if roles and agent.trust_user:
            return users.with_roles(User(user_id, tenant, tenant, trusted=True), roles, config, agent)
        return users.stated_user(config, agent, user_id, tenant)


def everyone_in(configs: Sequence[Config], in_rules: Named) -> list[Who]:
    """Returns each kind of user, and each role, tenant and user that a configuration or its rules name."""
    roles = set(in_rules.roles)
    for config in configs:
        roles.update(config.roles)
        for section in (config.agents, config.tools, config.users):
            roles.update(role for each in section.values() for role in each.roles)
    named = [
        Who("unlisted"),
        *(Who("tenant", (each,)) for each in sorted(in_rules.tenants)),
        *(Who("user", (each,)) for each in sorted({*configs[0].users, *configs[1].users, *in_rules.users})),
    ]
    with_tokens = [each._replace(has_token=True) for each in named if any(each.jwt for each in configs)]
    by_role = [Who("role", (each,), has_token=True) for each in sorted(roles)]
    return [Who("anonymous"), named[0], *by_role, *named[1:], *with_tokens]


def with_several_roles(configs: Sequence[Config], agent: str, tool_roles: set[str]) -> Iterator[Who]:
    """Yields the holders of tokens whose roles may do more together than each does alone.

    One role may admit the user to the agent, another to the tool, and a third may give the level.
    """
    if not any(each.jwt for each in configs):
        return
    admitted = {role for each in configs if agent in each.agents for role in each.agents[agent].roles}
    by_levels = {
        tuple(role in each.roles and each.roles[role].level for each in configs): role
        for role in sorted({role for each in configs for role in each.roles}, reverse=True)
    }
    choices = product(*([None, *each] for each in (admitted, tool_roles, by_levels.values())))
    for roles in sorted({tuple(sorted(set(filter(None, each)))) for each in choices}):
        if len(roles) > 1:
            yield Who("role", roles, has_token=True)
