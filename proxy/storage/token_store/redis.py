"""The tokens in Redis.

The backup holds no token, only the last version that this sidecar wrote to each slot. If Redis falls back to
older data, that version removes a token which was revoked, or whose refresh token has been used since.
"""

from collections.abc import AsyncIterator
from typing import Any

from proxy.storage import token_store
from proxy.storage.losses import Loss
from proxy.storage.redis.backend import RedisStorage
from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.scripts import Command, Script, lua_of
from proxy.storage.token_store import DELETION_KEPT_FOR, Slot, Stored, StoreFull, TokenStore

SCRIPT = Script(lua_of(__file__))
_COPIES = "token"
_FULL = -1
_READ_AT_ONCE = 200


class RedisTokenStore(TokenStore):
    def __init__(self, storage: RedisStorage) -> None:
        self._connection = storage.connection
        self._connection.on_loss.append(self._restore)

    async def get(self, slot: Slot) -> Stored:
        return _stored(await self._connection.run(SCRIPT, "get", keys=keys_of(slot)))

    async def put(self, slot: Slot, value: bytes, lifetime: float, after: int | None = None) -> bool:
        arguments = _expected(after), value, milliseconds(lifetime) or 1, token_store.MAX_TOKENS
        version = await self._connection.run(SCRIPT, "put", *arguments, keys=keys_of(slot))
        if version == _FULL:
            raise StoreFull
        if version:
            self._note(slot, version, lifetime)
        return bool(version)

    async def delete(self, slot: Slot, after: int | None = None) -> bytes | None:
        async def note(reply: Any) -> None:
            self._note(slot, reply[0], DELETION_KEPT_FOR)

        arguments = _expected(after), milliseconds(DELETION_KEPT_FOR)
        reply = await self._connection.run(SCRIPT, "delete", *arguments, keys=keys_of(slot), undo=note)
        if not reply:
            return None
        await note(reply)
        return bytes(reply[1])

    def _note(self, slot: Slot, version: int, lifetime: float) -> None:
        self._connection.backup.keep(_COPIES, slot.name, {"version": version}, lifetime, slot.agent)

    async def _restore(self, loss: Loss) -> AsyncIterator[Command]:
        async for copies in self._connection.backup.pages(_COPIES):
            for copy in copies:
                arguments = "adopt", copy.fields["version"], "", milliseconds(copy.lifetime) or 1
                yield Command(SCRIPT, arguments, keys=keys_of(Slot.named(copy.name)))

    async def all_of(self, kind: str) -> list[tuple[Slot, bytes]]:
        keys, found = await self._connection.scan(f"token:{kind}:*"), []
        for start in range(0, len(keys), _READ_AT_ONCE):
            batch = keys[start : start + _READ_AT_ONCE]
            values = await self._connection.run(SCRIPT, "values", keys=batch)
            slots = (Slot.named(key.removeprefix("token:")) for key in batch)
            found += [(slot, value) for slot, value in zip(slots, values, strict=True) if value]
        return found

    async def lease(self, slot: Slot, holder: str, seconds: float) -> Stored | None:
        found = await self._connection.run(SCRIPT, "lease", holder, milliseconds(seconds), keys=keys_of(slot))
        return _stored(found) if found else None

    async def release(self, slot: Slot, holder: str) -> None:
        await self._connection.run(SCRIPT, "release", holder, keys=keys_of(slot))


def keys_of(slot: Slot) -> list[str]:
    return [f"token:{slot.name}", f"tokens:{slot.group}", f"token-lease:{slot.name}"]


def _expected(version: int | None) -> int | str:
    return "" if version is None else version


def _stored(found: Any) -> Stored:
    return Stored(found[0], found[1] or None)
