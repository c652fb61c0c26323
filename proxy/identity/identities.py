"""The agents and the users of one revision of the configuration."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from adapters.json_text import JsonObject
from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.identity import key_users, users
from proxy.identity.agents import Agents
from proxy.identity.caller import User
from proxy.identity.issued_key import IssuedKey
from proxy.identity.provider_keys import ProviderKeys

if TYPE_CHECKING:
    from proxy.identity.tokens import TokenVerifier

_RECENT_USERS = 2048


class Identities:
    """Finds the agent and the user behind a request."""

    def __init__(self, config: Config, verifier: TokenVerifier | None) -> None:
        self._config = config
        self._verifier = verifier
        self.keys = Agents(config)
        has_callers_keys = any(each.takes_callers_key for each in config.upstreams.values())
        self.provider_keys = ProviderKeys(config) if has_callers_keys else None
        self.agents = config.agents
        self.observed = {name for name in config.agents if config.mode_of(name) == "observe"}
        self.stated_user = lru_cache(_RECENT_USERS)(
            lambda agent, user, tenant: users.stated_user(config, config.agents[agent], user, tenant)
        )
        """Returns the user whom a product names, by the agent, the user's id and the tenant."""
        self.user_of_key = lru_cache(_RECENT_USERS)(
            lambda key, user, tenant: key_users.user_of(config, key, user, tenant, None)
        )
        """Returns the user of a call with an issued key and no token, by the key and what is stated."""

    async def verified_claims(self, token: str, urls: Sequence[str] = ()) -> JsonObject:
        """Returns the claims of a user's JWT. `urls` are those of the MCP endpoint that it came to."""
        if self._verifier is None:
            raise ProxyError(
                "UNAUTHENTICATED", "A user token was sent, but no `jwt` section says how to verify it."
            )
        return await self._verifier.verify(token, urls)

    async def verified_user(
        self,
        agent: str,
        token: str,
        tenant: str | None,
        key: IssuedKey | None = None,
        urls: Sequence[str] = (),
    ) -> User:
        claims = await self.verified_claims(token, urls)
        assert self._verifier is not None
        if key:
            return key_users.user_of(self._config, key, None, tenant, claims)
        return users.verified_user(self._config, self.agents[agent], self._verifier.settings, claims, tenant)

    def user_now(
        self,
        agent: str,
        user: str | None,
        tenant: str | None,
        claims: JsonObject | None,
        key: IssuedKey | None = None,
    ) -> User:
        """Returns a user who was identified earlier, with the roles and the tenant that apply now."""
        config, settings = self._config, self.agents.get(agent)
        if key:
            if self.keys.refusal_of(key) or key_users.lacks_token(config, key, claims):
                raise users.caller_gone()
            return key_users.user_of(config, key, user, tenant, claims)
        if settings and claims is not None and config.jwt:
            return users.verified_user(config, settings, config.jwt, claims, tenant)
        if settings is None or claims is not None or settings.require_jwt:
            raise users.caller_gone()
        return self.stated_user(agent, user, tenant)

    def listed_tenant(self, agent: str, user: str) -> str | None:
        """Returns the tenant that `users` gives this user, if the agent is trusted to name users."""
        listed = self._config.users.get(user)
        return listed.tenant if listed and self.agents[agent].trust_user else None
