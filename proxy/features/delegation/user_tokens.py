"""Keeps a user's JWT for as long as a delegated key lives, so that its calls can exchange that token."""

from proxy.core.context import BuildContext
from proxy.identity.issued_key import IssuedKey
from proxy.storage.ttl_store import Item, TtlStore

_KIND = "delegated_jwt"


class UserTokens:
    """The JWTs of delegated keys. The store encrypts them, and a call that finds none is refused a token."""

    def __init__(self, context: BuildContext) -> None:
        self._store = context.storage.get(TtlStore)
        self.are_needed = context.storage.cipher.has_key and any(
            each.auth and each.auth.type == "oauth_exchange" for each in context.config.upstreams.values()
        )
        """Whether an upstream exchanges tokens. If none does, no JWT is stored."""

    async def keep(self, key: IssuedKey, token: str) -> None:
        assert key.expires_at is not None
        await self._store.put(_KIND, key.id, key.id, Item(token.encode(), key.expires_at, key.chain[0]))

    async def of(self, key: IssuedKey) -> str | None:
        item = await self._store.get(_KIND, key.id, key.id)
        return item.value.decode() if item else None
