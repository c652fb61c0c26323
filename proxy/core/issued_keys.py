"""The service that issues keys and says whether they are still valid. The plan holds it as `keys`."""

from abc import ABC, abstractmethod
from dataclasses import replace

from proxy.core.caller import Caller
from proxy.errors import ProxyError
from proxy.identity.agents import digest_of
from proxy.identity.issued_key import IssuedKey


class IssuedKeys(ABC):
    """The issued keys of the fleet. Each method that waits raises STATE_UNAVAILABLE without the store."""

    @abstractmethod
    async def issue(self, terms: IssuedKey) -> tuple[IssuedKey, str]:
        """Stores a key with these terms and an id of its own, and returns it with its secret.

        It expires no later than its parent. Raises RATE_LIMITED if its owner has too many keys.
        """

    async def delegate(self, caller: Caller, terms: IssuedKey) -> tuple[IssuedKey, str]:
        """Issues a key that acts for the caller's user, and ends with the key that the caller used."""
        agent, user, context, _ = caller
        is_configured = context.key and not context.issued_key
        inherited = replace(
            terms,
            delegator=agent,
            parent=context.issued_key,
            configured_parent=digest_of(context.key or "") if is_configured else None,
            user=user.id,
            tenant=user.tenant,
            claims=user.claims if user.verified else None,
            created_by=f"agent:{agent}",
        )
        return await self.issue(inherited)

    @abstractmethod
    async def revoke(self, key_id: str, by: str) -> None:
        """Revokes a key and all that stem from it, and stops what they have in flight."""

    @abstractmethod
    async def find(self, secret: str) -> IssuedKey | None:
        """Returns the key that has this secret, whether or not it is still valid."""

    @abstractmethod
    async def confirm(self, key: IssuedKey) -> None:
        """Notes a use of the key, or raises UNAUTHENTICATED if it is no longer valid."""

    @abstractmethod
    async def get(self, key_id: str) -> IssuedKey | None:
        """Returns the key that has this id, whether or not it is still valid."""

    @abstractmethod
    async def confirmed(self, key_id: str) -> IssuedKey:
        """Returns the key that began some stored work, or raises DENIED if it is no longer valid."""

    @abstractmethod
    async def ending_of(self, key_id: str) -> str | None:
        """Returns why a key can never work again, or None. One that the configuration orphans still may."""

    @abstractmethod
    def refusal_of(self, key: IssuedKey) -> ProxyError | None:
        """Returns why a key is no longer valid, as far as is known without asking the store."""
