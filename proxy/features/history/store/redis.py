"""The histories in Redis. A sidecar backs up which tools were called, but never a remembered value."""

import asyncio
from collections.abc import AsyncIterator, Sequence

import orjson

from proxy.features.history.store import base
from proxy.features.history.store.base import OWNER_LENGTH, Address, HistoryStore
from proxy.policy.history import Change, Entry
from proxy.storage.losses import Loss
from proxy.storage.redis import erasures
from proxy.storage.redis.backend import RedisStorage
from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.scripts import Argument, Command, Script, lua_of

SCRIPT = Script(lua_of(__file__))
_ERASED_AT_ONCE = 1000


class RedisHistoryStore(HistoryStore):
    def __init__(self, storage: RedisStorage) -> None:
        self._connection = storage.connection
        self._connection.on_loss.append(self._restore)

    async def read(self, address: Address) -> dict[str, Entry]:
        return _unpacked(await self._connection.run(SCRIPT, "read", keys=[f"history:{address.key}"]))

    async def change(self, address: Address, change: Change) -> dict[str, Entry]:
        command = self._command(address, change, replies=True)
        return _unpacked(await self._connection.run(SCRIPT, *command.arguments, keys=command.keys))

    def change_soon(self, address: Address, change: Change) -> asyncio.Future[bool]:
        command = self._command(address, change, replies=False)

        async def write() -> bool:
            await self._connection.send_or_keep(command)
            return True

        return self._connection.spawn(write())

    def _command(self, address: Address, change: Change, *, replies: bool) -> Command:
        for name in change.delete:
            self._connection.backup.forget("history", f"{address.key} {name}")
        for name, entry in change.put.items():
            self.back_up(address, name, entry)
        lifetime = milliseconds(address.lifetime)
        put = [each for name, entry in change.put.items() for each in (name, entry.packed())]
        arguments = "change", lifetime, base.MAX_HISTORIES, int(replies), orjson.dumps(change.delete), *put
        keys = [f"history:{address.key}", f"histories:{address.agent}:{lifetime}"]
        return Command(SCRIPT, arguments, keys=keys, agent=address.agent)

    def back_up(self, address: Address, name: str, entry: Entry) -> None:
        # Another sidecar may have merged a count, which would be counted twice if it came back.
        if entry.kind not in ("step", "failure"):
            bare = entry._replace(
                remembered=entry.remembered and {"omitted": True}, fingerprint="", masked=None
            )
            fields = {"value": bare.packed().decode()}
            self._connection.backup.keep(
                "history", f"{address.key} {name}", fields, address.lifetime, address.agent
            )

    async def erase(self, callers: Sequence[str]) -> None:
        owners = {each[:OWNER_LENGTH] for each in callers}
        await erasures.note(self._connection, *map(erasure_digest, owners))
        names = [each for each in await self._connection.scan("history:*") if each.split(":")[1] in owners]
        for start in range(0, len(names), _ERASED_AT_ONCE):
            await self._connection.run(SCRIPT, "erase", keys=names[start : start + _ERASED_AT_ONCE])

    async def _restore(self, loss: Loss) -> AsyncIterator[Command]:
        async for page in self._connection.backup.pages("history"):
            yield restoring(
                [(*each.name.split(" ", 1), each.fields["value"], each.lifetime) for each in page]
            )


def restoring(entries: Sequence[Sequence[Argument]]) -> Command:
    """Returns the command that puts entries back. Each is a history's key, a name, a value and a lifetime."""
    given = [each for _, name, value, left in entries for each in (name, value, milliseconds(float(left)))]
    return Command(SCRIPT, ("restore", *given), keys=[f"history:{each[0]!s}" for each in entries])


def erasure_digest(key: str) -> str:
    """Returns the digest under which the erasure of a history's caller is noted."""
    return erasures.digest_of("history", key[:OWNER_LENGTH])


def _unpacked(fields: list[bytes]) -> dict[str, Entry]:
    return {name.decode(): Entry.unpack(value) for name, value in zip(fields[::2], fields[1::2], strict=True)}
