"""Makes the links with which users connect their accounts, and lets each be used once."""

import asyncio
import hashlib
import time
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

from adapters import json_text
from proxy.detection.scrubber import LINK_PREFIX
from proxy.errors import ProxyError
from proxy.storage.ids import new_id
from proxy.storage.ttl_store import Item, TtlStore
from proxy.upstream.auth.oauth.user import Owner

MAX_LINKS = 20
"""The new links that one caller gets for one upstream within a link's lifetime."""
MAX_TRIES, _TRIES_WITHIN = 10, 60.0
_LINK, _LATEST, _COUNT, _FAILED = "link", "latest-link", "links", "failed-link"


class Link(NamedTuple):
    """What a link stands for. Its URL has only a random secret, which proves nothing about who opens it."""

    owner: Owner
    binding: str
    scopes: list[str]
    """The scopes to ask for besides the usual ones."""
    signs_in_as: list[str | None] | None
    """The user and the tenant that a sign-in at the `jwt` issuer must give, if the user came with a JWT."""
    is_repeat: bool = False
    """Whether the owner has had another link just before."""

    def packed(self) -> bytes:
        return json_text.dump_plain([list(self.owner), *self[1:]])

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        owner, *rest = json_text.parse(packed)
        return cls(Owner(*owner), *rest)


def digest_of(secret: str) -> str:
    """Returns the name under which the store keeps what a secret stands for."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Links:
    """The links of a fleet."""

    def __init__(self, store: TtlStore, lifetime: float) -> None:
        self._store, self._lifetime = store, lifetime
        self._locks = WeakValueDictionary[Owner, asyncio.Lock]()

    async def secret_for(self, link: Link) -> tuple[str, float]:
        """Returns a link's secret and its expiry. Calls get the same link while it is unused and fresh."""
        owner, name = link.owner, hashlib.sha256(link.packed()).hexdigest()
        await self._store.take(_FAILED, owner.digest, "")
        async with self._locks.setdefault(owner, asyncio.Lock()):
            latest = await self._store.get(_LATEST, name, "")
            if latest and (known := await self._store.get(_LINK, digest_of(latest.value.decode()), "")):
                return latest.value.decode(), known.expires_at
            count = await self._store.increment(_COUNT, owner.digest, self._lifetime, owner.agent)
            secret, now = new_id(LINK_PREFIX), time.time()
            if count.value > MAX_LINKS:
                message = f"This user has had {MAX_LINKS} links to connect '{owner.upstream}'."
                wait = count.expires_at - now
                raise ProxyError.because("RATE_LIMITED", "user", "TOO_MANY_LINKS", message, retry_after=wait)
            stored = Item(
                link._replace(is_repeat=count.value > 1).packed(), now + self._lifetime, owner.agent
            )
            await self._store.put(_LINK, digest_of(secret), "", stored)
            await self._store.put(
                _LATEST, name, "", Item(secret.encode(), now + self._lifetime / 2, owner.agent)
            )
            return secret, stored.expires_at

    async def get(self, secret: str) -> Link | None:
        item = await self._store.get(_LINK, digest_of(secret), "")
        return Link.unpack(item.value) if item else None

    async def note_failure(self, owner: Owner) -> None:
        """Tells a call that waits for this owner's consent that none is coming."""
        await self._store.put(
            _FAILED, owner.digest, "", Item(b"1", time.time() + self._lifetime, owner.agent)
        )

    async def has_failed(self, owner: Owner) -> bool:
        return await self._store.get(_FAILED, owner.digest, "") is not None

    async def count_try(self, secret: str, owner: Owner) -> None:
        """Bounds the tries of a link, which stays usable while its server fails. Each asks that server."""
        count = await self._store.increment(_COUNT, digest_of(secret), _TRIES_WITHIN, owner.agent)
        if count.value > MAX_TRIES:
            raise ProxyError("RATE_LIMITED", "This link has been tried too often. Wait a minute.")

    async def use(self, secret: str) -> bool:
        """Uses the link up. Of those who try, only the first gets True."""
        return await self._store.take(_LINK, digest_of(secret), "") is not None
