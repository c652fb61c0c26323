"""Lua scripts, and how their keys reach them.

Redis requires a script to be given every key that it touches in `KEYS`. A command therefore lists the names
of its keys, without the namespace's prefix, and they arrive in that order as `KEYS[1]`, `KEYS[2]` and so on.
`common.lua` explains the two cases in which only Redis knows a name.
"""

import hashlib
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any, NamedTuple

from redis import exceptions

from proxy.state.fleet.clients import Client

Argument = str | bytes | int | float
_DROPPED_AT_ONCE = 1000


class Keys(list[str]):
    """The names of a command's keys, for a command whose JSON argument refers to them by position."""

    def position(self, name: str) -> int:
        """Declares a key, and returns its index in Lua's `KEYS`."""
        self.append(name)
        return len(self)


class Script:
    def __init__(self, *names: str) -> None:
        """Each file adds to the table `operations`, of which a command names one."""
        files = resources.files(__package__)
        parts = [files.joinpath(f"{name}.lua").read_text(encoding="utf-8") for name in ("common", *names)]
        self.source = "\n".join([*parts, "return run(unpack(ARGV))"])
        self.digest = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    async def run(
        self, client: Client, prefix: str, keys: Sequence[str], arguments: Sequence[Argument]
    ) -> Any:
        """Returns the operation's answer. It is run again for as long as it asks for more keys."""
        while True:
            answer, missing, surplus = await self._evaluate(client, prefix, keys, arguments)
            if not missing:
                break
            keys = [*keys, *(each.decode() for each in missing)]
        for start in range(0, len(surplus), _DROPPED_AT_ONCE):
            batch = surplus[start : start + _DROPPED_AT_ONCE]
            names = [name.decode() for each in batch for name in each[:2]]
            await self._evaluate(client, prefix, names, ("drop_surplus", *(each[2] for each in batch)))
        return answer

    async def _evaluate(
        self, client: Client, prefix: str, keys: Sequence[str], arguments: Sequence[Argument]
    ) -> Any:
        # A Cluster refuses a command with two missing keys while their slot moves, and these two never exist.
        given = (len(keys) + 2, *(prefix + each for each in keys), f"{prefix}unmoved", prefix, *arguments)
        try:
            return await client.send("EVALSHA", self.digest, *given)
        except exceptions.NoScriptError:  # Nothing ran. A restart empties the server's cache of scripts.
            return await client.send("EVAL", self.source, *given)


class Command(NamedTuple):
    script: Script
    arguments: tuple[Argument, ...]
    when_over: Callable[[], object] = tuple
    """Called once it is known that it will not be sent again."""
    keys: Sequence[str] = ()

    @property
    def size(self) -> int:
        return sum(len(each) for each in (*self.keys, *self.arguments) if isinstance(each, str | bytes))
