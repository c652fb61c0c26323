"""Notes erasures in Redis, so that the files of a sidecar that moves there later do not undo them."""

from proxy.apps.memory.store.base import Space
from proxy.storage.redis.connection import Command, RedisConnection, Script
from proxy.tools.snapshot import fingerprint

KEY = "erased"
BY_ANY_CALL, BY_ANY_COMMAND = "call", "command"
_SCRIPT = Script("erasures")


def of_memories(owner: str, agent: str | None) -> str:
    """Returns the digest for all that one agent, or every agent, remembers of an owner."""
    return fingerprint("memories", owner, agent)[:24]


def of_key(space: Space, key: str) -> str:
    return fingerprint("key", *space, key)[:24]


def of_runs(owner: str) -> str:
    """Returns the digest for an owner's runs, any of which may quote what was erased."""
    return fingerprint("runs", owner)[:24]


async def note(link: RedisConnection, *digests: str) -> None:
    await link.run(_SCRIPT, "note_erased", *digests, keys=[KEY])


def all_noted() -> Command:
    """Returns the command that lists every digest."""
    return Command(_SCRIPT, ("all_erased",), keys=[KEY])


def of_value(space: Space, key: str) -> list[str]:
    """Returns the digests of the erasures that would have removed this value."""
    return [of_key(space, key), of_memories(space.owner, None), of_memories(space.owner, space.agent)]


def of_run(owner: str, value: bytes) -> list[str]:
    """Returns the digests of the erasures that may have changed this run."""
    return [of_runs(owner), *([BY_ANY_COMMAND] if b'"collection":' in value else [])]


def of_entry(snapshot: bytes, ending: bytes | None) -> list[str]:
    """Returns the digests of the erasures that may have changed this entry of the ledger."""
    result = ending or b""
    is_recalled = b'"updated_at":' in result and (b'{"value":' in result or b'[{"key":' in result)
    if is_recalled or b'"tool":"memory.' in snapshot:
        return [BY_ANY_COMMAND, BY_ANY_CALL]
    return [BY_ANY_COMMAND] if b'"collection":' in result and b'"source":' in result else []
