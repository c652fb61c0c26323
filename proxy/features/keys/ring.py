"""The issued keys of one store, as one sidecar knows them."""

import asyncio
import hmac
import time
from dataclasses import replace

from cachetools import LRUCache

from proxy.errors import ProxyError
from proxy.features.keys import stored_form
from proxy.features.keys.index import CURRENT_FOR, KeyIndex
from proxy.features.keys.store.base import PAGE, Change, KeyStore, StoredKey
from proxy.identity import key_text
from proxy.identity.issued_key import IssuedKey, key_refusal
from proxy.storage.encryption.cipher import Cipher

MAX_IN_POOL = 100_000
"""The most keys that operators may have issued, and the most that may stem from one agent's delegations."""
MAX_OF_OWNER = 20_000
"""The most of those that one tenant, or one caller that delegates, may have."""
NOTE_USE_EVERY = 10.0
"""The seconds between two writes of one key's last use."""
_MAX_CACHED = 10_000


class KeyRing:
    """Issues, finds and revokes keys. A key's terms never change, so each is read from the store once."""

    def __init__(self, store: KeyStore, cipher: Cipher) -> None:
        self.store, self._cipher = store, cipher
        self.index = KeyIndex(store)
        self._cached = LRUCache[str, IssuedKey](_MAX_CACHED)
        self._loading: dict[str, asyncio.Task[IssuedKey | ProxyError | None]] = {}
        self._waiting = 0
        self._unwritten_uses: dict[str, float] = {}
        self._written_uses: dict[str, float] = {}
        """The time of each write of a last use within `NOTE_USE_EVERY`."""

    async def issue(self, terms: IssuedKey) -> tuple[IssuedKey, str]:
        """Stores a key with these terms, and returns it with its secret. It never outlives its parent."""
        secret = key_text.new_key()
        digest = key_text.digest_of(secret)
        ends = [each.expires_at for each in terms.lineage() if each.expires_at is not None]
        key = replace(
            terms,
            id=key_text.id_of(secret),
            digest=digest,
            created_at=time.time(),
            expires_at=min(ends, default=None),
        )
        row = await stored_form.row_of(key, self._cipher)
        if not await self.store.add(row, MAX_IN_POOL, MAX_OF_OWNER):
            message = "Too many keys have been issued. A key counts until some time after it has ended."
            raise ProxyError.because("RATE_LIMITED", "agent", "TOO_MANY_KEYS", message, retry_after=300)
        self.index.note(Change(key.id, row.kept_until, is_revoked=False))
        return key, secret

    async def find(self, secret: str, most_waiting: int) -> IssuedKey | None:
        """Returns the key that has this secret, whether or not it is still valid.

        An unknown key waits for the next reading of the store, since another sidecar may just have issued
        it. Only `most_waiting` may do so, or wrong keys could take every place of `bounds.calls`.
        """
        key_id = key_text.id_of(secret)
        if key_id not in self.index.kept_until:
            if self._waiting >= most_waiting:
                raise ProxyError("BUSY", "Too many calls with unknown keys are in flight.", retry_after=1)
            self._waiting += 1
            try:
                await self.index.catch_up()
            finally:
                self._waiting -= 1
            if key_id not in self.index.kept_until:
                return None
        key = await self.get(key_id)
        return key if key and hmac.compare_digest(key.digest, key_text.digest_of(secret)) else None

    async def get(self, key_id: str) -> IssuedKey | None:
        """Returns a key with those above it, or None if the store lacks any of them."""
        if key := self._cached.get(key_id):
            return key
        if key_id not in self._loading:
            self._loading[key_id] = asyncio.create_task(self._load(key_id))
        loaded = await asyncio.shield(self._loading[key_id])
        if isinstance(loaded, ProxyError):  # Each caller needs an error of its own, which its ingress edits.
            raise ProxyError(loaded.code, loaded.message, reasons=loaded.reasons, retry_after=1)
        return loaded

    async def _load(self, key_id: str) -> IssuedKey | ProxyError | None:
        try:
            row = (await self.store.get([key_id])).get(key_id)
            if key := await self.restored(row) if row else None:
                self._cached[key_id] = key
        except ProxyError as error:
            return error
        finally:
            del self._loading[key_id]
        return key

    async def restored(self, row: StoredKey) -> IssuedKey | None:
        """Returns the key in a row that was just read, or None if its parent has gone."""
        self.index.note(Change(row.id, row.kept_until, row.revoked_at is not None))
        members = stored_form.members_in(row, self._cipher)
        parent = await self.get(parent_id) if (parent_id := members["parent"]) else None
        return None if parent_id and parent is None else stored_form.key_of(row, members, parent)

    async def revoke(self, key_id: str, by: str) -> StoredKey | None:
        if row := await self.store.revoke(key_id, by):
            self.index.note(Change(row.id, row.kept_until, is_revoked=True))
        return row

    async def require_current(self, key: IssuedKey) -> None:
        """Returns once `refusal_of` can be relied on for this key. Raises STATE_UNAVAILABLE."""
        if self.index.age > CURRENT_FOR or key.id not in self.index.kept_until:
            await self.index.catch_up()

    def refusal_of(self, key: IssuedKey) -> ProxyError | None:
        """Returns the error for a key that has been revoked or has expired, or whose ancestor has."""
        now = time.time()
        for each in key.lineage():
            if each.id in self.index.revoked:
                return key_refusal(key, each, "KEY_REVOKED", "has been revoked")
            if each.expires_at is not None and each.expires_at <= now:
                return key_refusal(key, each, "KEY_EXPIRED", "has expired")
        for each in key.lineage():
            if self.index.kept_until.get(each.id, 0) <= now:
                return key_refusal(key, each, "KEY_REVOKED", "is no longer in the store")
        return None

    def note_use(self, key: IssuedKey) -> None:
        self._unwritten_uses[key.id] = time.time()

    async def write_uses(self, *, is_urgent: bool = False) -> None:
        """Writes the last use of each key whose turn it is, or of every key if that is urgent."""
        now = time.monotonic()
        self._written_uses = {key: at for key, at in self._written_uses.items() if at > now - NOTE_USE_EVERY}
        due = [each for each in self._unwritten_uses if is_urgent or each not in self._written_uses]
        for start in range(0, len(due), PAGE):
            page = due[start : start + PAGE]
            times = {each: self._unwritten_uses[each] for each in page if each in self._unwritten_uses}
            await self.store.note_uses(times)
            for key_id, at in times.items():
                self._written_uses[key_id] = now
                if self._unwritten_uses.get(key_id) == at:
                    del self._unwritten_uses[key_id]
