"""The issued keys in Redis.

Every sidecar keeps a copy of each operator's key and of each revocation, and of the delegated keys that it
has issued or served. A copy lasts no longer than a revoked key stays in the store, so none can outlive the
revocation that would cancel it.
"""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from proxy.features.keys.store.base import LISTED_FOR, PAGE, Change, Changes, KeyStore, StoredKey
from proxy.storage.losses import Loss
from proxy.storage.redis.backend import RedisStorage
from proxy.storage.redis.memory_shares import KEY_OVERHEAD
from proxy.storage.redis.scripts import Argument, Command, Script, lua_of

_SCRIPT = Script(lua_of(__file__))
_CHANGED, _ENDING = "keys", "keys-ending"
_COPIES = "key"
_RENEW_COPIES_EVERY = 86400.0


class RedisKeys(KeyStore):
    def __init__(self, storage: RedisStorage) -> None:
        self._connection, self._shares = storage.connection, storage.shares
        self._connection.on_loss.append(self._restore)
        self._copies_renewed_at = time.monotonic()

    async def add(self, key: StoredKey, most_in_pool: int, most_of_owner: int) -> bool:
        self._shares.require_room(key.pool)
        arguments = "add", most_in_pool, most_of_owner, *_arguments_of(key)
        if is_added := bool(await self._connection.run(_SCRIPT, *arguments, keys=_keys_of(key))):
            self._keep_copy(key)
            if key.pool:
                self._shares.note(key.pool, len(key.body) + 2 * KEY_OVERHEAD, key.kept_until - time.time())
        return is_added

    async def get(self, ids: Sequence[str]) -> dict[str, StoredKey]:
        return {key.id: key for key in await self._read("get", ids)}

    async def revoke(self, key_id: str, by: str) -> StoredKey | None:
        key, now = (await self.get([key_id])).get(key_id), time.time()
        if key is None or key.revoked_at:
            return key
        key = key._replace(revoked_at=now, revoked_by=by, kept_until=min(key.kept_until, now + LISTED_FOR))
        if fields := await self._connection.run(_SCRIPT, "merge", *_arguments_of(key), keys=_keys_of(key)):
            key = _stored_key(key_id, fields)
        self._keep_copy(key)
        await self._connection.backup.flush()
        return key

    async def changes(self, after: str) -> Changes:
        known_epoch, _, position = after.partition(" ")
        epoch, start, listed = await self._connection.run(
            _SCRIPT, "changed_ids", known_epoch, position or "0", PAGE, keys=[_CHANGED]
        )
        ids = [each.decode() for each in listed[::2]]
        found = {
            key.id: Change(key.id, key.kept_until, key.revoked_at is not None)
            for key in await self._read("get_changed", ids)
        }
        changes = [found.get(each) or Change(each, 0, is_revoked=False) for each in ids]
        return Changes(changes, f"{epoch.decode()} {float(listed[-1] if listed else start):.0f}")

    async def note_uses(self, times: Mapping[str, float]) -> None:
        await self._connection.run(_SCRIPT, "note_uses", *times.values(), keys=list(map(_name_of, times)))

    def expire(self) -> None:
        if time.monotonic() > self._copies_renewed_at + _RENEW_COPIES_EVERY:
            self._connection.spawn(self._renew_copies())

    async def _renew_copies(self) -> None:
        page = await self.changes("")
        while len(page.changes) == PAGE:
            page = await self.changes(page.cursor)
        self._copies_renewed_at = time.monotonic()

    async def _read(self, operation: str, ids: Sequence[str]) -> list[StoredKey]:
        rows = await self._connection.run(_SCRIPT, operation, keys=list(map(_name_of, ids))) if ids else []
        found = [
            _stored_key(key_id, row) for key_id, row in zip(ids, rows, strict=True) if row[0] is not None
        ]
        for key in found:
            if key.body:
                self._keep_copy(key)
        return found

    def _keep_copy(self, key: StoredKey) -> None:
        """Copies a key. A revocation has a copy of its own, which no older reading of the key can replace."""
        name, lifetime = key.id + (" revoked" if key.revoked_at else ""), key.kept_until - time.time()
        self._connection.backup.keep(_COPIES, name, key._asdict(), min(lifetime, LISTED_FOR), key.pool)
        if key.revoked_at:
            self._connection.backup.forget(_COPIES, key.id)

    async def _restore(self, loss: Loss) -> AsyncIterator[Command]:
        async for page in self._connection.backup.pages(_COPIES):
            yield merge_command([StoredKey(**copy.fields) for copy in page])


def merge_command(keys: Sequence[StoredKey]) -> Command:
    """Returns the command that adds to Redis what it lacks of these keys. It is harmless to repeat."""
    arguments = [each for key in keys for each in _arguments_of(key)]
    return Command(_SCRIPT, ("merge_all", *arguments), keys=_keys_of(*keys))


def _name_of(key_id: str) -> str:
    return f"key:{key_id}"


def _keys_of(*keys: StoredKey) -> list[str]:
    own = ((_name_of(key.id), f"keys-of:pool:{key.pool}", f"keys-of:{key.owner}") for key in keys)
    return [_CHANGED, _ENDING, *(name for names in own for name in names)]


def _arguments_of(key: StoredKey) -> list[Argument]:
    return ["" if each is None else each for each in key]


def _stored_key(key_id: str, fields: list[Any]) -> StoredKey:
    body, pool, owner, kept_until, revoked_at, revoked_by, last_used_at = fields
    return StoredKey(
        key_id,
        body.decode(),
        pool.decode(),
        owner.decode(),
        float(kept_until),
        revoked_at and float(revoked_at),
        None if revoked_by is None else revoked_by.decode(),
        last_used_at and float(last_used_at),
    )
