"""Erases memory and documents from every store that may hold a copy: the ledger, runs and reasoning.

The built-in tools have no cache, pages or resumes, and a key stores no result of one that only reads.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from adapters import json_text
from adapters.errors import Unreadable
from proxy.apps.knowledge.config import SEARCH
from proxy.apps.memory import spaces
from proxy.apps.memory.copies import (
    DocumentErasure,
    Erasure,
    MemoryErasure,
    is_memory_result,
    without_contents,
)
from proxy.apps.memory.store.base import Remembered, Space
from proxy.call import Call
from proxy.features.approvals.store.base import Entry
from proxy.identity.caller import User
from proxy.runtime import Runtime
from proxy.stages.caller import caller_digest, digest_of
from proxy.tools.snapshot import Snapshot, pack_result, unpack_result

_OF_MEMORY = b'"tool":"memory.'
_OF_A_STEP, _OF_TURNS = b'"memory.', b'[["'
_NO_RESULT = json_text.dump(
    {
        "code": "NOT_FOUND",
        "message": "This call was made, and its result has since been erased.",
        "reasons": [],
    }
)
_ESCAPED_IN_JSON = re.compile(r'["\\\x00-\x1f]')


class Counts(NamedTuple):
    values: int
    runs: int


async def erase_user(runtime: Runtime, tenant: str | None, user: str, agent: str | None, by: str) -> Counts:
    """Erases what one agent, or every agent, remembers of a user, and their runs."""
    stores, owner = runtime.stores, spaces.owner_of(tenant, user)
    found = [each for each in await stores.memories.all_of(owner) if agent in (None, each.space.agent)]
    erasure = MemoryErasure(agent, erased=found, readers=_readers(runtime, agent))
    for entry_id in await stores.ledger.ids_containing(_OF_MEMORY):
        if (held := await _held(runtime, entry_id)) and (held[1].tenant, held[1].user) == (tenant, user):
            await _erase_held(runtime, erasure, *held, by)
    # Releases before this one stored the result of a keyed read.
    scopes = _scopes(list(runtime.config.agents), tenant, user)
    for entry_id in await stores.ledger.ids_containing(b'"updated_at":', scopes):
        if (entry := await stores.ledger.get(entry_id)) and entry.kind == "keyed":
            await _rewrite_result(runtime, entry, lambda result: None if is_memory_result(result) else result)
    values = await stores.memories.erase(owner, agent)
    unvouched = [spaces.owner_for(each, User(user, tenant)) for each in runtime.config.agents]
    runs = sum([await stores.runs.erase(each, agent) for each in (owner, *unvouched)])
    await _erase_from_runs(runtime, erasure, owner, [_OF_A_STEP, _OF_TURNS])
    await stores.trails.erase_reasoning(_scopes(erasure.readers, tenant, user))  # It may quote a value.
    await stores.wipe_erased(is_command=True)
    return Counts(values, runs)


async def after_delete(call: Call, space: Space, key: str, deleted: Remembered | None) -> None:
    """Erases the copies of a key that `memory.delete` was called for."""
    runtime, user = call.runtime, call.user
    readers = [space.agent] if space.session else _readers(runtime, space.agent)
    erasure = MemoryErasure(space.agent, space, key, [deleted] if deleted else [], readers)
    scopes = [caller_digest(call)] if space.session else _scopes(readers, user.tenant, user.id)
    for entry_id in await runtime.ledger.held_ids(scopes, _OF_MEMORY):
        # A call that has yet to run will store something new, and is no copy.
        if (held := await _held(runtime, entry_id)) and held[0].state not in ("pending", "ready"):
            await _erase_held(runtime, erasure, *held, call.agent)
    marks = [
        max(_ESCAPED_IN_JSON.split(each), key=len).encode()
        for each in (key, deleted.value if deleted else key)
    ]
    await _erase_from_runs(runtime, erasure, spaces.owner_for(call.agent, user), marks)
    await runtime.stores.wipe_erased(is_command=False)


async def erase_passages(runtime: Runtime, erasure: DocumentErasure) -> None:
    """Erases the copies of removed documents' passages."""
    mark = b'"collection":' + json_text.dump(erasure.collection)
    for entry_id in await runtime.ledger.ids_containing(mark):
        if (entry := await runtime.ledger.get(entry_id)) is None:
            continue
        snapshot = Snapshot.unpack(entry.snapshot) if entry.snapshot else Snapshot(SEARCH, {})
        if snapshot.tool == SEARCH:
            await _rewrite_result(runtime, entry, partial(erasure.from_result, snapshot.tenant))
    await _erase_from_runs(runtime, erasure, None, [mark])
    await runtime.stores.wipe_erased(is_command=True)


def _readers(runtime: Runtime, agent: str | None) -> list[str]:
    return [agent, *runtime.config.memory.shared.get(agent, ())] if agent else list(runtime.config.agents)


def _scopes(agents: Sequence[str], tenant: str | None, user: str | None) -> list[str]:
    return [digest_of(each, tenant, user, is_trusted) for each in agents for is_trusted in (True, False)]


async def _held(runtime: Runtime, entry_id: str) -> tuple[Entry, Snapshot] | None:
    entry = await runtime.ledger.get(entry_id)
    return (entry, Snapshot.unpack(entry.snapshot)) if entry and entry.snapshot else None


async def _erase_held(
    runtime: Runtime, erasure: MemoryErasure, entry: Entry, held: Snapshot, by: str
) -> None:
    """The entry itself stays, so that its call is not made again."""
    if not erasure.covers(held.agent, held.stated.get("session"), held.tool, held.arguments):
        return
    reason = "The user's memory was erased."
    if entry.state in ("pending", "ready") and await runtime.ledger.decide(entry.id, "rejected", by, reason):
        runtime.note_approval(entry.id, "rejected", by=by, reason=reason)
    emptied = replace(held, arguments=without_contents(held.arguments), request=None)
    has_read = entry.state == "done" and held.tool in ("memory.get", "memory.list")
    await runtime.ledger.overwrite(
        entry.id,
        snapshot=emptied.packed(),
        summary=emptied.summary(),
        ending=_NO_RESULT if has_read else None,
    )


async def _rewrite_result(runtime: Runtime, entry: Entry, rewrite: Callable[[Any], Any]) -> None:
    """`rewrite` takes the JSON of the entry's result, and returns what may stay, or None."""
    ending = await runtime.ledger.ending(entry.id)
    if not ending or not ending.startswith(b"["):
        return
    with suppress(Unreadable):  # It is some other tool's.
        result = unpack_result(ending)
        before = json_text.parse(result.body)
        if (left := rewrite(before)) != before:
            ending = _NO_RESULT if left is None else pack_result(result._replace(body=json_text.dump(left)))
            await runtime.ledger.overwrite(entry.id, ending=ending)


async def _erase_from_runs(runtime: Runtime, erasure: Erasure, owner: str | None, marks: list[bytes]) -> None:
    runs = runtime.stores.runs
    for slot in await runs.slots_containing(owner, marks):
        while saved := await runs.get(slot):
            stored = json_text.parse_own(saved.value)
            if isinstance(stored, list):
                stored = erasure.from_turns(slot.agent, slot.name, stored)
            else:
                erasure.from_run(slot.agent, stored)
            value = json_text.dump(stored)
            if value == saved.value or await runs.overwrite(slot, saved.version, value):
                break
