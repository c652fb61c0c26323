"""Finds the caller's own key for a provider among its headers, and tells it from Sidegate's credentials."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from adapters.providers.base import Provider
from proxy.config.providers import PLACEHOLDER_KEY
from proxy.config.schema import Config
from proxy.config.sections.identity import KEY_PREFIX
from proxy.detection import issued_keys
from proxy.detection.scrubber import SHORTEST_SECRET
from proxy.identity.bearer import audiences_in, unverified_claims

_KEY = re.compile(r"(?:bearer +)?(?!bearer$)([!-+\--~]+)", re.IGNORECASE)
"""One word of visible ASCII, without the comma by which a proxy joins two headers."""


class ProviderKey(NamedTuple):
    """The credentials that a caller sent for the provider that it called."""

    headers: Sequence[tuple[str, str]]
    secrets: Sequence[str]
    """The headers' values, without a scheme such as `Bearer`."""

    def __repr__(self) -> str:
        return "ProviderKey(...)"

    @property
    def digest(self) -> str:
        """The name under which what belongs to this key is kept apart."""
        return hashlib.sha256(" ".join(sorted(set(self.secrets))).encode()).hexdigest()[:32]

    def hidden_in(self, name: str | None) -> str | None:
        """Returns a user's or a tenant's name with a digest in place of the key, since names are stored."""
        for secret in self.secrets:
            if name and len(secret) >= SHORTEST_SECRET:
                name = name.replace(secret, f"key-{self.digest[:16]}")
        return name


class ProviderKeys:
    """Reads callers' keys under one configuration."""

    def __init__(self, config: Config) -> None:
        self._admin_token = config.admin.token and config.admin.token.get_secret_value()
        self._agent_keys = [key for agent in config.agents.values() for key in agent.key_values]
        self._audiences = list(filter(None, (config.jwt and config.jwt.audience, config.admin.audience)))

    def find(
        self, provider: Provider, api_keys: Sequence[tuple[str, str]], user_token: str | None
    ) -> ProviderKey | None:
        """Returns the key in the headers that this provider reads, or None if they hold none of its own."""
        names = {"authorization", *map(str.lower, provider.key_headers)}
        found = {
            (name, value): match[1]
            for name, value in api_keys
            if name.lower() in names
            and (match := _KEY.fullmatch(value.strip()))
            and not self._is_for_sidegate(match[1], user_token)
        }
        return ProviderKey(list(found), list(found.values())) if found else None

    def _is_for_sidegate(self, key: str, user_token: str | None) -> bool:
        return (
            key.startswith(KEY_PREFIX)
            or issued_keys.PREFIX in key
            or key == PLACEHOLDER_KEY
            or bool(user_token and key in user_token.split())
            or key == self._admin_token
            or any(each in key for each in self._agent_keys)
            or any(each in self._audiences for each in audiences_in(unverified_claims(key)))
        )
