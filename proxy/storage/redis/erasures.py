"""Notes erasures in Redis, so that the files of a sidecar that moves there later do not undo them."""

import hashlib

from adapters import json_text
from proxy.storage.redis.connection import RedisConnection
from proxy.storage.redis.scripts import Command, Script, lua_of

KEY = "erased"
BY_ANY_CALL, BY_ANY_COMMAND = "call", "command"
"""The digests which say that some agent's call, or some admin's command, has erased something."""
LUA = lua_of(__file__)
"""The file that defines `was_erased`, for the scripts of movers."""
_SCRIPT = Script(LUA)


def digest_of(*parts: object) -> str:
    """Returns the digest under which an erasure is noted. It does not reveal what was erased."""
    return hashlib.sha256(json_text.dump_sorted(parts)).hexdigest()[:24]


def of_owner(owner: str) -> str:
    """Returns the digest that keeps out an owner's stored runs, any of which may quote what was erased."""
    return digest_of("runs", owner)


async def note(connection: RedisConnection, *digests: str) -> None:
    """Notes in Redis that what these digests stand for has been erased now."""
    await connection.run(_SCRIPT, "note_erased", *digests, keys=[KEY])


def all_noted() -> Command:
    """Returns the command that lists every digest."""
    return Command(_SCRIPT, ("all_erased",), keys=[KEY])
