"""The keys that say who users are: `jwt`, `roles` and `users`."""

from typing import Literal

from proxy.config.section import Section
from proxy.config.values import Duration, Kind, Scopes, Secret, Url

Level = Literal["read_only", "execution", "admin"]
LEVELS: tuple[Level, ...] = ("read_only", "execution", "admin")
"""The levels, from the lowest to the highest."""
KEY_PREFIX = "sg-"
"""The prefix of every agent's key."""


class Jwt(Section):
    """The keys under `jwt`: how users' tokens are verified and read."""

    issuer: str
    audience: str
    jwks_url: Url | None = None
    secret: Secret | None = None
    jwks_refresh: Duration = 300.0
    user_claim: str = "sub"
    tenant_claim: str = "tenant"
    roles_claim: str = "roles"
    scope: Scopes | None = "openid"

    @property
    def offers_sign_in(self) -> bool:
        """Whether an MCP client can sign its user in at the issuer, which it finds only by a URL."""
        return self.issuer.startswith(("https://", "http://"))


class Role(Section):
    """One entry of `roles`."""

    level: Level = "read_only"
    reveal: list[Kind] = []


class User(Section):
    """One entry of `users`."""

    tenant: str | None = None
    roles: list[str] = []
