"""The editor for each direction of a call, and where a long text is worked on."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TypeVar

from adapters.errors import TooLarge
from proxy.call import Call
from proxy.redaction import linear
from proxy.redaction.editor import Editor, Treatments
from proxy.redaction.kinds import REVERSIBLE, Direction
from proxy.redaction.patterns import KnownValues
from proxy.redaction.vault import Vault

IN_A_THREAD_FROM = 16 * 1024
"""Bytes. Past it, a text full of digits would hold up every other call."""
T = TypeVar("T")


async def beside_the_loop(size: int, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if size >= IN_A_THREAD_FROM else work()


def known(values: Mapping[str, str], kinds: Treatments | None = None) -> list[KnownValues]:
    wanted = {value: kind for value, kind in values.items() if kinds is None or kind in kinds}
    try:
        return [KnownValues(wanted)] if wanted else []
    except linear.BadPattern:
        raise TooLarge("it holds more names than can be searched for") from None


def incoming(call: Call, direction: Direction) -> Editor:
    """For an answer or a result."""
    treatments, vault = call.treatments.get(direction, {}), call.vault
    names = known(call.names, treatments) if call.names else ()
    restored = vault if vault and vault.values else None
    return Editor(
        call.runtime.protection.scanner, treatments, direction, call.tally, names, restored=restored
    )


async def outgoing(call: Call, direction: Direction, treatments: Treatments) -> Editor:
    assert direction in REVERSIBLE
    vault = await vault_of(call) if "replace" in treatments.values() else None
    return Editor(call.runtime.protection.scanner, treatments, direction, call.tally, vault=vault)


async def vault_of(call: Call) -> Vault:
    call.vault = call.vault or Vault(await call.runtime.protection.key_for(call.user))
    return call.vault


def needs_analyzer(call: Call, direction: Direction) -> bool:
    kinds = call.runtime.protection.analyzed_kinds
    return bool(kinds) and not kinds.isdisjoint(call.treatments.get(direction, ()))
