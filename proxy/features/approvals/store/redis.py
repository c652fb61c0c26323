"""The ledger in Redis."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import orjson
from cachetools import FIFOCache

from adapters import json_text
from proxy.features.approvals.store import base
from proxy.features.approvals.store.base import Entry, Ledger, State
from proxy.features.approvals.store.contents import PARTS, context_of
from proxy.shares import share_of
from proxy.storage.ids import new_id
from proxy.storage.losses import Loss
from proxy.storage.redis.backend import RedisStorage
from proxy.storage.redis.backup import Copy
from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.memory_shares import KEY_OVERHEAD, over_share
from proxy.storage.redis.scripts import Argument, Command, Script, lua_of
from proxy.tools.snapshot import fingerprint

SCRIPT = Script(lua_of(__file__))
INDEXES = ("pending", "open", "due", "unannounced", "approvals")
"""The keys of the indexes that all entries share, with which every command's keys begin."""
_MAX_REMEMBERED = 4096
_SEARCHED_AT_ONCE = 100


class _Opened(NamedTuple):
    """The cached details of an entry that this sidecar has recently opened."""

    keys: tuple[str, ...] = ()
    """The keys that the entry names. Without them, a change takes one more round trip."""
    agent: str = ""
    keep_for: float = 0.0
    """The seconds for which the entry's result counts against the agent's share."""


class RedisLedger(Ledger):
    """The ledger that a fleet shares. Each change of state is one Lua command."""

    def __init__(self, storage: RedisStorage) -> None:
        super().__init__(storage.cipher)
        self._connection = storage.connection
        self._shares = storage.shares
        self._opened: FIFOCache[str, _Opened] = FIFOCache(_MAX_REMEMBERED)
        self._copy_names: dict[str, str] = {}
        """The name in the backup of each entry that this sidecar runs."""
        self._connection.on_loss.append(self._restore)

    def context_of_plain(self, row: Mapping[str, Any], column: str) -> str:
        return context_of(row["key"].removeprefix("entry:"), column)

    async def open(
        self, draft: Entry, *, expires: float, keep_for: float, rejoin: float
    ) -> tuple[Entry, bool]:
        entry_id, own = new_id("apr"), key_name("pending", draft.scope)
        twins = key_name("sent", draft.scope, draft.fingerprint)
        found_by = _found_by(draft)
        members = {
            "id": entry_id,
            "kind": draft.kind,
            "scope": draft.scope,
            "fingerprint": draft.fingerprint,
            "is_detached": str(int(draft.is_detached)),
            "keep_for": milliseconds(keep_for),
            "shown_for": milliseconds(base.EXPIRED_SHOWN_FOR) if draft.kind != "keyed" else 0,
            "found_by": found_by,
            "own": own,
            "twins": twins,
        }
        if draft.key:
            members["key"] = draft.key
        if draft.tenant is not None:
            members["tenant"] = draft.tenant
        if draft.key and self._connection.losses.may_evict:  # The key may have gone since the last heartbeat.
            for copy in await self._connection.backup.look_up("claim", [found_by]):
                await self._connection.send(self._restoring([copy]))
        given = {"members": members, "expires": milliseconds(expires), "rejoin": milliseconds(rejoin)}
        given |= {"most": base.MAX_PENDING, "most_own": base.MAX_PENDING_PER_CALLER}
        given |= {"share": share_of(base.MAX_PENDING), "only_joins": self._shares.is_over(draft.agent)}
        snapshot = self._contents.encrypted(entry_id, "snapshot", draft.snapshot)
        summary = self._contents.encrypted(entry_id, "summary", draft.summary)
        arguments = json_text.dump_plain(given), snapshot, summary
        keys = [f"entry:{entry_id}", found_by, own, f"held-by:{draft.agent}", twins]
        keys += [key_name("approvals", draft.tenant)] if draft.tenant else []
        found = await self._run("open", *arguments, keys=keys)
        if found is None:
            raise over_share(draft.agent) if given["only_joins"] else base.too_many_pending()
        entry = _entry(found[1])
        if found[0] and draft.kind != "keyed":
            lifetime = milliseconds(expires + keep_for + base.EXPIRED_SHOWN_FOR)
            self._connection.deliver(
                SCRIPT, "file_held", entry.id, lifetime, keys=[*INDEXES, key_name("held", draft.scope)]
            )
        self._opened[entry.id] = _Opened((found_by, own, twins), draft.agent, keep_for)
        if found[0]:
            self._shares.note(draft.agent, 2 * KEY_OVERHEAD + len(snapshot), keep_for)
        return self._decrypted(entry), bool(found[0])

    async def find(self, draft: Entry, *, rejoin: float) -> Entry | None:
        members = {"kind": draft.kind, "key": bool(draft.key)}
        given = json_text.dump_plain({"members": members, "rejoin": milliseconds(rejoin)})
        row = await self._run("find", given, keys=[_found_by(draft)])
        return self._decrypted(_entry(row)) if row else None

    async def _stored(self, entry_id: str) -> Entry | None:
        row = await self._run("get", keys=[f"entry:{entry_id}"])
        return _entry(row) if row else None

    async def states(self, entry_ids: Sequence[str]) -> Sequence[str]:
        joined: bytes = await self._run("states", keys=[f"entry:{each}" for each in entry_ids])
        return joined.decode().split()

    async def _stored_ending(self, entry_id: str) -> bytes | None:
        ending: bytes | None = await self._run("ending", keys=[f"entry:{entry_id}"])
        return ending

    async def approvals(self, state: State | None, tenant: str | None = None) -> list[Entry]:
        index = _position({"pending": "pending", "ready": "open"}.get(state or "", "approvals"))
        ids, entries = await self._run("latest_ids", index), list[Entry]()
        while ids and len(entries) < base.most_listed(state):
            batch, ids = ids[: base.MAX_PENDING], ids[base.MAX_PENDING :]
            entries += await self._entries(batch, "approvals", index, state or "")
        if tenant:  # The common index adds those that were stored without their tenant.
            entries = [each for each in entries if each.tenant in (tenant, None)]
            entries += await self._more_of_tenant(tenant, state, {each.id for each in entries})
        entries.sort(key=lambda entry: entry.created_at, reverse=True)
        return list(map(self._listed, entries[: base.most_listed(state)]))

    async def _more_of_tenant(self, tenant: str, state: State | None, known: set[str]) -> list[Entry]:
        """Returns the tenant's latest approvals that other tenants' have pushed out of a list."""
        if state == "pending":  # That list is whole.
            return []
        latest = await self._run("latest_ids", len(INDEXES) + 1, keys=[key_name("approvals", tenant)])
        ids = [each for each in latest if each.decode() not in known]
        return await self._entries(ids, "summaries", state or "") if ids else []

    async def count_pending(self) -> int:
        return int(await self._run("count_pending"))

    async def has_sent(self, draft: Entry) -> bool:
        return bool(await self._run("has_sent", keys=[key_name("sent", draft.scope, draft.fingerprint)]))

    async def _decide(
        self, entry_id: str, state: State, by: str, reason: str | None, stored_snapshot: bytes
    ) -> Entry | None:
        row = await self._change(
            entry_id, "decide", state, by.encode(errors="replace"), stored_snapshot, *filter(None, [reason])
        )
        self._wake(entry_id)
        return _entry(row) if row else None

    async def claim(self, entry_id: str) -> bool:
        if claimed := await self._change(entry_id, "claim", milliseconds(base.LEASE)):
            self._running.add(entry_id)
            self._copy_names[entry_id] = self._back_up(claimed)
        return bool(claimed)

    async def use_up(self, entry_id: str, ending: bytes) -> bool:
        stored = self._contents.encrypted(entry_id, "ending", ending)
        if claimed := await self._change(entry_id, "use_up", stored):
            self._back_up(claimed)
        return bool(claimed)

    def _back_up(self, claimed: bytes) -> str:
        """Keeps a copy of an entry that this sidecar has claimed, and returns the copy's name."""
        members = orjson.loads(claimed)
        name: str = members["found_by" if "key" in members else "id"]
        agent = self._opened.get(members["id"], _Opened()).agent
        self._connection.backup.keep("claim", name, members, float(members["keep_for"]) / 1000, agent)
        return name

    async def _restore(self, loss: Loss) -> AsyncIterator[Command]:
        async for page in self._connection.backup.pages("claim"):
            yield self._restoring(page)

    def _restoring(self, copies: list[Copy]) -> Command:
        """Returns the command that puts backed-up claims into Redis, so that no call is sent again."""
        claims = [
            {
                "members": each.fields,
                "lifetime": milliseconds(each.lifetime),
                "lease": milliseconds(base.LEASE) if each.fields["id"] in self._running else -1,
            }
            for each in copies
        ]
        keys = [*INDEXES, *(f"entry:{each.fields['id']}" for each in copies)]
        keys += [each.fields[name] for each in copies for name in ("found_by", "own", "twins")]
        return Command(SCRIPT, ("restore", orjson.dumps(claims)), keys=keys)

    async def release(self, entry_id: str, *, retry_in: float | None) -> None:
        """Releases an entry. The command is never repeated, as another sidecar may by then run the call."""
        self._forget_claim(entry_id)
        await self._change(entry_id, "release", *([] if retry_in is None else [milliseconds(retry_in)]))
        self._wake(entry_id)

    async def reopen(self, entry_id: str, snapshot: bytes, summary: bytes) -> None:
        self._forget_claim(entry_id)
        stored = map(partial(self._contents.encrypted, entry_id), PARTS, (snapshot, summary))
        await self._change(entry_id, "reopen", *stored)
        self._wake(entry_id)

    def _forget_claim(self, entry_id: str) -> None:
        self._running.discard(entry_id)
        if name := self._copy_names.pop(entry_id, None):
            self._connection.backup.forget("claim", name)

    async def finish(self, entry_id: str, ending: bytes | None, outcome: str, *, is_delivered: bool) -> None:
        self._running.discard(entry_id)
        self._copy_names.pop(entry_id, None)
        given = [] if ending is None else [self._contents.encrypted(entry_id, "ending", ending)]
        _, agent, keep_for = self._opened.get(entry_id, _Opened())
        self._shares.note(agent, sum(map(len, given)), keep_for)
        keys = [*INDEXES, *self._keys_of(entry_id)]
        await asyncio.shield(
            self._connection.deliver(
                SCRIPT, "finish", outcome, int(is_delivered), *given, keys=keys, agent=agent
            )
        )
        self._wake(entry_id)

    async def note_delivered(self, entry_id: str) -> None:
        await self._change(entry_id, "note_delivered")

    async def renew_leases(self) -> None:
        if self._running:
            keys = self._keys_of(*self._running)
            await self._run("renew", milliseconds(base.LEASE), len(self._running), keys=keys)

    async def unattended(self) -> list[Entry]:
        due = await self._due("due", "unattended")
        return self._readable(entry for entry in due if entry.id not in self._waiters)

    async def take_unannounced(self, again_in: float) -> list[Entry]:
        return self._readable(await self._due("unannounced", "take_unannounced", milliseconds(again_in)))

    async def note_announced(self, entry_id: str) -> None:
        await self._change(entry_id, "note_announced")

    async def purge(self) -> list[Entry]:
        return await self._due("open", "purge")

    async def ids_containing(self, mark: bytes, scopes: list[str] | None = None) -> list[str]:
        return await self._containing(await self._connection.scan("entry:*"), mark, scopes)

    async def held_ids(self, scopes: list[str], mark: bytes) -> list[str]:
        ids = [
            each for scope in scopes for each in await self._run("held_ids", keys=[key_name("held", scope)])
        ]
        return await self._containing([f"entry:{each.decode()}" for each in ids], mark, scopes)

    async def _containing(self, keys: list[str], mark: bytes, scopes: list[str] | None) -> list[str]:
        found, start, wanted = [], 0, orjson.dumps(scopes and dict.fromkeys(scopes, True))
        while batch := keys[start : start + _SEARCHED_AT_ONCE]:
            rows = await self._run("contents", wanted, keys=batch)
            start += len(rows)
            for key, (snapshot, ending) in zip(batch, rows, strict=False):
                entry_id = key.removeprefix("entry:")
                if self._contents.may_hold(entry_id, mark, snapshot or b"", ending):
                    found.append(entry_id)
        return found

    async def overwrite(
        self,
        entry_id: str,
        *,
        snapshot: bytes | None = None,
        summary: bytes | None = None,
        ending: bytes | None,
    ) -> None:
        pairs: list[Argument] = []
        for part, plain in zip(PARTS, (snapshot, summary, ending), strict=True):
            if plain is not None:
                pairs += part, self._contents.encrypted(entry_id, part, plain)
        await self._run("overwrite", *pairs, keys=[f"entry:{entry_id}"])

    async def _due(self, index: str, *arguments: Argument) -> list[Entry]:
        """Applies an operation to the entries whose time in an index has come."""
        ids = await self._run("due_ids", _position(index), base.MAX_PENDING)
        return await self._entries(ids, *arguments) if ids else []

    async def _entries(self, ids: list[bytes], *arguments: Argument) -> list[Entry]:
        keys = self._keys_of(*(each.decode() for each in ids))
        return list(map(_entry, await self._run(*arguments, *ids, keys=keys)))

    async def _change(self, entry_id: str, *arguments: Argument) -> Any:
        return await self._run(*arguments, keys=self._keys_of(entry_id))

    def _keys_of(self, *ids: str) -> list[str]:
        named = (key for each in ids for key in self._opened.get(each, _Opened()).keys)
        return [*(f"entry:{each}" for each in ids), *named]

    async def _run(self, *arguments: Argument, keys: Sequence[str] = ()) -> Any:
        return await self._connection.run(SCRIPT, *arguments, keys=[*INDEXES, *keys])


def _found_by(draft: Entry) -> str:
    """Returns the name of the key that holds the id of the entry which this call joins."""
    if draft.key:
        return key_name("key", draft.scope, draft.key)
    return key_name("call", draft.scope, draft.fingerprint, draft.kind)


def _position(index: str) -> int:
    """Returns an index's position in Lua's `KEYS`."""
    return INDEXES.index(index) + 1


def _entry(row: list[Any]) -> Entry:
    members: dict[str, Any] = dict(zip(Entry._fields, row, strict=False))
    members |= {
        name: each.decode() for name, each in members.items() if name != "snapshot" and each is not None
    }
    members |= {name: float(members[name]) / 1000 for name in ("created_at", "expires_at")}
    return Entry(**members | {"is_detached": members["is_detached"] == "1"})


def key_name(kind: str, *parts: str) -> str:
    """Returns the name of a key, with a digest in place of the parts that callers chose."""
    return f"{kind}:{fingerprint(*parts)[:40]}"
