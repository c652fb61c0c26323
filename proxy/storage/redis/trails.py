"""The trails in Redis. What cannot be added while it is down is added when it is back."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Iterable, Mapping

from proxy.storage import hash_store as limits
from proxy.storage.hash_store import HashFields, HashStore
from proxy.storage.losses import Loss
from proxy.storage.redis.backup import FOR_GOOD, Copy
from proxy.storage.redis.connection import Command, RedisConnection, Script, milliseconds

_SCRIPT = Script("trails")
_READ_AT_ONCE = 1000


class RedisTrails(HashStore):
    def __init__(self, link: RedisConnection) -> None:
        self._link = link
        link.on_loss.append(self._restore)
        link.on_return.append(self._send_unsent)

    async def read(self, keys: list[str]) -> list[HashFields]:
        rows = []
        for start in range(0, len(keys), _READ_AT_ONCE):
            names = [f"trail:{key}" for key in keys[start : start + _READ_AT_ONCE]]
            rows += await self._link.run(_SCRIPT, "read", keys=names)
        found = [{row[i].decode(): row[i + 1].decode() for i in range(0, len(row), 2)} for row in rows]
        if self._link.losses.may_evict:  # A trail may have gone since the last heartbeat.
            own = {each.name: each.fields for each in await self._link.backup.look_up("trail", keys)}
            return [own.get(key, {}) | trail for key, trail in zip(keys, found, strict=True)]
        return found

    async def add(self, trails: Mapping[str, HashFields], lifetime: float, agent: str = "") -> None:
        first, keys = next(iter(trails), ""), _with_indexes(trails, agent)
        arguments = json.dumps(list(trails.values())), limits.bound_of(first), milliseconds(lifetime)
        # Reasoning would crowd what protects calls out of the backup and the backlog.
        if limits.is_reasoning(first):
            await self._link.run(_SCRIPT, "add", *arguments, keys=keys)
            return
        for key, trail in trails.items():
            self._link.backup.keep("trail", key, dict(trail), lifetime, agent)
        await asyncio.shield(self._link.deliver(_SCRIPT, "add", *arguments, keys=keys, agent=agent))
        if not self._link.is_up:  # The link's backlog is bounded, and ends with the process.
            for key, trail in trails.items():
                self._link.backup.keep("unsent trail", key, dict(trail), lifetime, agent)

    async def erase_reasoning(self, callers: list[str]) -> None:
        prefixes = tuple(f"trail:{limits.reasoning_prefix(each)}" for each in callers)
        stored = await self._link.scan(f"trail:{limits.REASONING}:*:*")
        names = [each for each in stored if each.startswith(prefixes)]
        for start in range(0, len(names), _READ_AT_ONCE):
            await self._link.run(_SCRIPT, "erase", keys=names[start : start + _READ_AT_ONCE])

    async def _first_secret(self) -> bytes:
        secret = bytes(await self._link.run(_SCRIPT, "secret", os.urandom(32), keys=["secret"]))
        self._link.backup.keep("secret", "secret", {"hex": secret.hex()}, FOR_GOOD)
        return secret

    async def _restore(self, loss: Loss) -> AsyncIterator[Command]:
        for copy in await self._link.backup.look_up("secret", ["secret"]):
            yield Command(_SCRIPT, ("secret", bytes.fromhex(copy.fields["hex"])), keys=["secret"])
        async for page in self._link.backup.pages("trail"):
            yield _restoring(page)

    async def _send_unsent(self) -> AsyncIterator[Command]:
        async for page in self._link.backup.pages("unsent trail"):
            yield _restoring(page)
            for copy in page:
                self._link.backup.forget("unsent trail", copy.name)


def _restoring(copies: list[Copy]) -> Command:
    trails = [{"fields": each.fields, "lifetime": milliseconds(each.lifetime)} for each in copies]
    return Command(_SCRIPT, ("restore", json.dumps(trails)), keys=_with_indexes(each.name for each in copies))


def _with_indexes(keys: Iterable[str], agent: str = "") -> list[str]:
    return [name for key in keys for name in (f"trail:{key}", f"trails:{key.partition(':')[0]}:{agent}")]
