"""Erases memory and documents from every store that may hold a copy: the ledger, runs, reasoning and
histories.

No other store has one: the built-in tools have no cache, pages or resumes, and the result of a read is not
stored under an idempotency key.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from adapters import json_text
from adapters.errors import Unreadable
from proxy.apps.knowledge.config import SEARCH
from proxy.apps.memory import spaces
from proxy.apps.memory.copies import (
    ERASED,
    DocumentErasure,
    Erasure,
    MemoryErasure,
    is_memory_result,
    without_contents,
)
from proxy.apps.memory.store.base import Memories, Remembered, Space
from proxy.apps.runner.store.base import Runs, Slot
from proxy.core.caller import Caller, digest_of
from proxy.core.context import BuildContext
from proxy.features.approvals.approvals import Approvals
from proxy.features.approvals.store.base import Entry
from proxy.features.history.store.base import HistoryStore
from proxy.identity.caller import User
from proxy.identity.delegation import Chain, possible_chains
from proxy.storage.encryption.cipher import KeyUnavailable
from proxy.storage.hash_store import HashStore
from proxy.tools.snapshot import Snapshot, pack_result, unpack_result

_OF_MEMORY = b'"tool":"memory.'
_OF_A_STEP, _OF_TURNS = b'"memory.', b'[["'
_OF_A_HAND_OVER = (b'"is_delegated":', b'"kind":"delegate"')
_NO_RESULT = json_text.dump(
    {
        "code": "NOT_FOUND",
        "message": "This call was made, and its result has since been erased.",
        "reasons": [],
    }
)
_ESCAPED_IN_JSON = re.compile(r'["\\\x00-\x1f]')


class Erased(NamedTuple):
    """The numbers of values and of runs that were erased."""

    values: int
    runs: int


class _Unreadable:
    """Lets an erasure go on past what it cannot decrypt, and then fail, since that may hold a copy."""

    def __init__(self) -> None:
        self._error: KeyUnavailable | None = None

    @contextmanager
    def skipped(self) -> Iterator[None]:
        try:
            yield
        except KeyUnavailable as error:
            self._error = error

    def report(self) -> None:
        if error := self._error:
            error.message = (
                "The erasure is incomplete, since a stored call or run that cannot be decrypted may hold a "
                f"copy. All else is erased. {error.message}"
            )
            raise error


class Eraser:
    """Finds and erases copies, under one revision of the configuration."""

    def __init__(self, context: BuildContext) -> None:
        self._config, self._storage, self._approvals = context.config, context.storage, Approvals(context)
        self._ledger, self._runs = self._approvals.ledger, context.storage.get(Runs)

    async def erase_user(self, tenant: str | None, user: str, agent: str | None, by: str) -> Erased:
        """Erases what one agent, or every agent, remembers of a user, and their runs."""
        memories, owner, agents = (
            self._storage.get(Memories),
            spaces.owner_of(tenant, user),
            list(self._config.agents),
        )
        found = [each for each in await memories.all_of(owner) if agent in (None, each.space.agent)]
        readers = self._readers(agent)
        erasure = MemoryErasure(agent, erased=found, readers=readers, told=self._told_by(readers))
        unreadable, chains = _Unreadable(), list(possible_chains(self._config, agents))
        for entry_id in await self._ledger.ids_containing(_OF_MEMORY):
            with unreadable.skipped():
                pair = await self._entry_with_snapshot(entry_id)
                if pair and (pair[1].tenant, pair[1].user) == (tenant, user):
                    await self._erase_snapshot(erasure, *pair, by)
        # A ledger of the first format may hold the result of a keyed read.
        for entry_id in await self._ledger.ids_containing(
            b'"updated_at":', _scopes(agents, chains, tenant, user)
        ):
            with unreadable.skipped():
                if (entry := await self._ledger.get(entry_id)) and entry.kind == "keyed":
                    await self._rewrite_result(
                        entry, lambda found: None if is_memory_result(found) else found
                    )
        values = await memories.erase(owner, agent)
        untrusted_owners = [spaces.owner_for(each, User(user, tenant)) for each in agents]
        runs = sum([await self._runs.erase(each, agent) for each in (owner, *untrusted_owners)])
        await self._erase_from_runs(erasure, owner, [_OF_A_STEP, _OF_TURNS, *_OF_A_HAND_OVER], unreadable)
        # A model's stored reasoning may quote a value.
        await self._storage.get(HashStore).erase_reasoning(_scopes(erasure.readers, chains, tenant, user))
        await self._storage.get(HistoryStore).erase(_scopes(erasure.readers, chains, tenant, user))
        await self._storage.wipe_erased(is_command=True)
        unreadable.report()
        return Erased(values, runs)

    async def after_delete(self, caller: Caller, space: Space, key: str, deleted: Remembered | None) -> None:
        """Erases the copies of a key that `memory.delete` was called for."""
        readers = [space.agent] if space.session else self._readers(space.agent)
        erasure = MemoryErasure(
            space.agent, space, key, [deleted] if deleted else [], readers, self._told_by(readers)
        )
        # A chain reads long-term memory only if each of its agents may.
        chains, user = possible_chains(self._config, readers), caller.user
        scopes = [caller.digest] if space.session else _scopes(readers, chains, user.tenant, user.id)
        unreadable = _Unreadable()
        for entry_id in await self._ledger.held_ids(scopes, _OF_MEMORY):
            with unreadable.skipped():
                # A call that has yet to run will store something new, and is no copy.
                pair = await self._entry_with_snapshot(entry_id)
                if pair and pair[0].state not in ("pending", "ready"):
                    await self._erase_snapshot(erasure, *pair, caller.agent)
        needles = [
            max(_ESCAPED_IN_JSON.split(each), key=len).encode()
            for each in (key, deleted.value if deleted else key)
        ]
        await self._erase_from_runs(erasure, spaces.owner_for(caller.agent, caller.user), needles, unreadable)
        await self._storage.wipe_erased(is_command=False)
        unreadable.report()

    async def erase_passages(self, erasure: DocumentErasure) -> None:
        """Erases the copies of removed documents' passages."""
        needle = b'"collection":' + json_text.dump(erasure.collection)
        unreadable = _Unreadable()
        for entry_id in await self._ledger.ids_containing(needle):
            with unreadable.skipped():
                if (entry := await self._ledger.get(entry_id)) is None:
                    continue
                snapshot = Snapshot.unpack(entry.snapshot) if entry.snapshot else Snapshot(SEARCH, {})
                if snapshot.tool == SEARCH:
                    await self._rewrite_result(entry, partial(erasure.from_result, snapshot.tenant))
        await self._erase_from_runs(erasure, None, [needle], unreadable)
        await self._storage.wipe_erased(is_command=True)
        unreadable.report()

    def _readers(self, agent: str | None) -> list[str]:
        return [agent, *self._config.memory.shared.get(agent, ())] if agent else list(self._config.agents)

    def _told_by(self, readers: Sequence[str]) -> set[str]:
        """Returns the agents of each chain of delegations that one of these agents can be in."""
        chains = ({last, *others} for last, others in possible_chains(self._config, self._config.agents))
        return {agent for chain in chains if not chain.isdisjoint(readers) for agent in chain}

    async def _entry_with_snapshot(self, entry_id: str) -> tuple[Entry, Snapshot] | None:
        entry = await self._ledger.get(entry_id)
        return (entry, Snapshot.unpack(entry.snapshot)) if entry and entry.snapshot else None

    async def _erase_snapshot(
        self, erasure: MemoryErasure, entry: Entry, snapshot: Snapshot, by: str
    ) -> None:
        """Empties an approval's snapshot. The entry itself stays, so that its call is not made again."""
        if not erasure.covers(
            snapshot.agent, snapshot.stated.get("session"), snapshot.tool, snapshot.arguments
        ):
            return
        reason = "The user's memory was erased."
        if entry.state in ("pending", "ready") and await self._ledger.decide(
            entry.id, "rejected", by, reason
        ):
            self._approvals.record_step(entry.id, "rejected", by=by, reason=reason)
        emptied = replace(snapshot, arguments=without_contents(snapshot.arguments), request=None)
        emptied.confirm_reasons = [each | {"message": ERASED} for each in snapshot.confirm_reasons]
        has_read = entry.state == "done" and snapshot.tool in ("memory.get", "memory.list")
        await self._ledger.overwrite(
            entry.id,
            snapshot=emptied.packed(),
            summary=emptied.summary(),
            ending=_NO_RESULT if has_read else None,
        )

    async def _rewrite_result(self, entry: Entry, rewrite: Callable[[Any], Any]) -> None:
        """Edits a stored result. `rewrite` takes its JSON, and returns what may stay, or None."""
        ending = await self._ledger.ending(entry.id)
        if not ending or not ending.startswith(b"["):
            return
        with suppress(Unreadable):  # The result is some other tool's.
            result = unpack_result(ending)
            before = json_text.parse(result.body)
            if (left := rewrite(before)) != before:
                ending = (
                    _NO_RESULT if left is None else pack_result(result._replace(body=json_text.dump(left)))
                )
                await self._ledger.overwrite(entry.id, ending=ending)

    async def _erase_from_runs(
        self, erasure: Erasure, owner: str | None, needles: list[bytes], unreadable: _Unreadable
    ) -> None:
        """Applies the erasure to each stored run or list of turns that contains one of these strings."""
        for slot in await self._runs.slots_containing(owner, needles):
            with unreadable.skipped():
                await self._erase_from_run(erasure, slot)

    async def _erase_from_run(self, erasure: Erasure, slot: Slot) -> None:
        while saved := await self._runs.get(slot):
            stored = json_text.parse_own(saved.value)
            if isinstance(stored, list):
                stored = erasure.from_turns(slot.agent, slot.name, stored)
            else:
                erasure.from_run(slot.agent, stored)
            value = json_text.dump(stored)
            if value == saved.value or await self._runs.overwrite(slot, saved.version, value):
                break


def _scopes(
    agents: Sequence[str], chains: Iterable[Chain], tenant: str | None, user: str | None
) -> list[str]:
    """Returns the digest of each caller that the user can be with these agents, also by delegation."""
    callers = [*((each, ()) for each in agents), *(each for each in chains if each[0] in agents)]
    return [
        digest_of(agent, tenant, user, is_trusted, delegators)
        for agent, delegators in callers
        for is_trusted in (True, False)
    ]
