"""Lua scripts, and how their keys reach them.

Redis requires a script to be given every key that it touches in `KEYS`. A command therefore lists the names
of its keys, without the namespace's prefix, and they arrive in that order as `KEYS[1]`, `KEYS[2]` and so on.
`common.lua` explains the two cases in which only Redis knows a name.
"""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from redis import exceptions

from proxy.storage.redis.clients import Client
from proxy.storage.redis.epochs import UNCHECKED, Epoch, EpochEnded

Argument = str | bytes | int | float
_COMMON = Path(__file__).with_name("common.lua")
_DROPPED_AT_ONCE = 1000


class Keys(list[str]):
    """The names of a command's keys, for a command whose JSON argument refers to them by position."""

    def position(self, name: str) -> int:
        """Declares a key, and returns its index in Lua's `KEYS`."""
        self.append(name)
        return len(self)


def lua_of(module_file: str) -> Path:
    """Returns the Lua file that lies beside a module and has its name. Pass the module's `__file__`."""
    return Path(module_file).with_suffix(".lua")


class Script:
    """A Lua script, made of `common.lua` and the given files.

    Each file adds to the table `operations`, and a command's first argument names one of those.
    """

    def __init__(self, *files: Path) -> None:
        self.files = files
        parts = [each.read_text(encoding="utf-8") for each in (_COMMON, *files)]
        self.source = "\n".join([*parts, "return run()"])
        self.digest = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    async def run(
        self, client: Client, prefix: str, epoch: Epoch, keys: Sequence[str], arguments: Sequence[Argument]
    ) -> Any:
        """Runs an operation and returns its reply. The operation is repeated while it asks for more keys."""
        while True:
            reply, missing, surplus = await self._evaluate(client, prefix, epoch, keys, arguments)
            if not missing:
                break
            keys = [*keys, *(each.decode() for each in missing)]
        for start in range(0, len(surplus), _DROPPED_AT_ONCE):
            batch = surplus[start : start + _DROPPED_AT_ONCE]
            names = [name.decode() for each in batch for name in each[:2]]
            members = [each[2] for each in batch]
            await self._evaluate(client, prefix, UNCHECKED, names, ("drop_surplus", *members))
        return reply

    async def _evaluate(
        self, client: Client, prefix: str, epoch: Epoch, keys: Sequence[str], arguments: Sequence[Argument]
    ) -> Any:
        # The prefix is a key that never exists, so a Cluster refuses every command while its slot moves.
        names = [prefix + each for each in (*keys, "epoch", f"own-write:{epoch.sidecar}", "")]
        given = (len(names), *names, *arguments, epoch.id, epoch.writes, epoch.own_write)
        try:
            found = await client.send("EVALSHA", self.digest, *given)
        except exceptions.NoScriptError:  # Nothing ran. A restart empties the server's cache of scripts.
            found = await client.send("EVAL", self.source, *given)
        if found is None:
            raise EpochEnded
        if (count := found.pop()) > epoch.own_write:
            epoch.own_write, epoch.writes = count, max(epoch.writes, count)
        return found


class Command(NamedTuple):
    """One operation of a script, with its arguments and the names of its keys."""

    script: Script
    arguments: tuple[Argument, ...]
    when_over: Callable[[], object] = tuple
    """A function that is called once it is known that the command will not be sent again."""
    keys: Sequence[str] = ()
    is_checked: bool = True
    """Whether the command runs only in the epoch that the sidecar knows."""
    agent: str = ""
    """The agent whose share of the backlog the command takes while Redis is down."""

    @property
    def size(self) -> int:
        return sum(len(each) for each in (*self.keys, *self.arguments) if isinstance(each, str | bytes))
