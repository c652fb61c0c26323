"""Notes erasures in Redis, so that the files of a sidecar that moves there later do not undo them."""

from proxy.state.fleet.link import Link, Script
from proxy.state.memories import Space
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


async def note(link: Link, *digests: str) -> None:
    await link.run(_SCRIPT, "note_erased", *digests, keys=[KEY])
