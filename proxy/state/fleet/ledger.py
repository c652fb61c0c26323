"""The ledger in Redis."""

import asyncio
from typing import Any

import orjson

from adapters import json_text
from proxy.state import ledger
from proxy.state.fleet.link import Argument, Link, Script, milliseconds
from proxy.state.ids import new_id
from proxy.state.ledger import Entry, Ledger, State
from proxy.tools.snapshot import fingerprint

_SCRIPT = Script("ledger")


class RedisLedger(Ledger):
    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link

    async def open(
        self, draft: Entry, *, expires: float, keep_for: float, rejoin: float
    ) -> tuple[Entry, bool]:
        members = {
            "id": new_id("apr"),
            "kind": draft.kind,
            "scope": draft.scope,
            "fingerprint": draft.fingerprint,
            "is_detached": str(int(draft.is_detached)),
            "keep_for": milliseconds(keep_for),
            "shown_for": milliseconds(ledger.EXPIRED_SHOWN_FOR) if draft.kind != "keyed" else 0,
            "found_by": _name("call", draft.scope, draft.fingerprint, draft.kind),
            "own": _name("pending", draft.scope),
            "twins": _name("sent", draft.scope, draft.fingerprint),
        }
        if draft.key:
            members |= {"key": draft.key, "found_by": _name("key", draft.scope, draft.key)}
        given = {"members": members, "expires": milliseconds(expires), "rejoin": milliseconds(rejoin)}
        given |= {"most": ledger.MAX_PENDING, "most_own": ledger.MAX_PENDING_PER_CALLER}
        found = await self._run("open", json_text.dump_plain(given), draft.snapshot, draft.summary)
        if found is None:
            raise ledger.too_many_pending()
        return _entry(found[1]), bool(found[0])

    async def get(self, entry_id: str) -> Entry | None:
        row = await self._run("get", entry_id)
        return _entry(row) if row else None

    async def ending(self, entry_id: str) -> bytes | None:
        ending: bytes | None = await self._run("ending", entry_id)
        return ending

    async def approvals(self, state: State | None) -> list[Entry]:
        entries = await self._entries("approvals", state or "")
        return sorted(entries, key=lambda entry: entry.created_at, reverse=True)

    async def count_pending(self) -> int:
        return int(await self._run("count_pending"))

    async def has_sent(self, draft: Entry) -> bool:
        return bool(await self._run("has_sent", _name("sent", draft.scope, draft.fingerprint)))

    async def decide(self, entry_id: str, state: State, by: str, reason: str | None) -> Entry | None:
        row = await self._run("decide", entry_id, state, by.encode(errors="replace"), *filter(None, [reason]))
        self._wake()
        return _entry(row) if row else None

    async def claim(self, entry_id: str) -> bool:
        if is_ours := bool(await self._run("claim", entry_id, milliseconds(ledger.LEASE))):
            self._running.add(entry_id)
        return is_ours

    async def use_up(self, entry_id: str, ending: bytes) -> bool:
        return bool(await self._run("use_up", entry_id, ending))

    async def release(self, entry_id: str, *, retry_in: float | None) -> None:
        """It is never sent twice: by then another sidecar may be running the call."""
        self._running.discard(entry_id)
        await self._run("release", entry_id, *([] if retry_in is None else [milliseconds(retry_in)]))
        self._wake()

    async def finish(self, entry_id: str, ending: bytes | None, outcome: str, *, is_delivered: bool) -> None:
        self._running.discard(entry_id)
        given = [] if ending is None else [ending]
        await asyncio.shield(
            self._link.deliver(_SCRIPT, "finish", entry_id, outcome, int(is_delivered), *given)
        )
        self._wake()

    async def note_delivered(self, entry_id: str) -> None:
        await self._run("note_delivered", entry_id)

    async def renew_leases(self) -> None:
        if self._running:
            await self._run("renew", milliseconds(ledger.LEASE), orjson.dumps(list(self._running)))

    async def unattended(self) -> list[Entry]:
        return [entry for entry in await self._entries("unattended") if entry.id not in self._waiters]

    async def take_unannounced(self, again_in: float) -> list[Entry]:
        return await self._entries("take_unannounced", milliseconds(again_in))

    async def note_announced(self, entry_id: str) -> None:
        await self._run("note_announced", entry_id)

    async def purge(self) -> list[Entry]:
        return await self._entries("purge")

    async def _entries(self, *arguments: Argument) -> list[Entry]:
        return list(map(_entry, await self._run(*arguments, ledger.MAX_PENDING)))

    async def _run(self, *arguments: Argument) -> Any:
        return await self._link.run(_SCRIPT, *arguments)


def _entry(row: list[Any]) -> Entry:
    members: dict[str, Any] = dict(zip(Entry._fields, row, strict=False))
    members |= {
        name: each.decode() for name, each in members.items() if name != "snapshot" and each is not None
    }
    members |= {name: float(members[name]) / 1000 for name in ("created_at", "expires_at")}
    return Entry(**members | {"is_detached": members["is_detached"] == "1"})


def _name(kind: str, *parts: str) -> str:
    return f"{kind}:{fingerprint(*parts)[:40]}"
