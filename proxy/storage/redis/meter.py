"""The fleet's meter: one script to admit a call, one to settle it, and this sidecar's memory in an outage."""

import asyncio
import itertools
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import orjson

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.features.quotas.calendar import month_of
from proxy.features.quotas.config import RECENT_CALLS
from proxy.features.quotas.reservations import (
    CONCURRENT,
    MONEY,
    TOKENS,
    Bill,
    Line,
    QuotaCounter,
    Reading,
    Reservation,
    SessionDelta,
    SessionKey,
    Totals,
)
from proxy.features.quotas.runaway import sessions
from proxy.features.quotas.runaway.sessions import Progress
from proxy.features.quotas.store.base import MAX_LINES_A_DAY, OTHER, QuotaStore, Row, Tally, labels_of
from proxy.storage import bills
from proxy.storage.bills import Lease
from proxy.storage.journal import REMOVED, Journal
from proxy.storage.redis.connection import (
    Command,
    Keys,
    Loss,
    Overloaded,
    RedisConnection,
    Script,
    milliseconds,
    unavailable,
)
from proxy.storage.redis.known_spend import LIFETIME, KnownSpend
from proxy.storage.sqlite.meter import LocalCounters

MAX_SESSIONS = 1_000_000
_SCRIPT = Script("amounts", "sessions", "meter")
_RENEWALS_PER_LEASE = 4
_RENEWED_AT_ONCE = 500
_RECOVERED_AT_ONCE = 16


@dataclass(slots=True)
class _Receipt:
    """Of a claim that was sent to Redis."""

    leases: list[Lease]
    answer: "asyncio.Task[Any]"
    renewed_at: float


class _Identity(NamedTuple):
    """What lets Redis count a settlement once, however often it is sent."""

    sidecar: str
    number: int
    floor: int
    """The sidecar has had the answer to every settlement below this number."""


class FleetMeter(QuotaStore):
    def __init__(self, link: RedisConnection, memory: LocalCounters, config: Callable[[], Config]) -> None:
        state = config().state
        super().__init__(Journal(state.dir / "journal" / f"redis-{state.namespace}"))
        self._link = link
        self._memory = memory
        self._config = config
        self._numbers = itertools.count(1)
        self._receipts: dict[Reservation, _Receipt] = {}
        self._releasing: set[asyncio.Task[Any]] = set()
        self._unanswered: dict[int, None] = {}
        """The numbers of settlements that may have to be sent again, in order."""
        self._tally = Tally()
        self._tally_keys: dict[Line, str] = {}
        """The journal's entry for each line of the tally."""
        self._known = KnownSpend(link.backup)
        link.owed = self._owed
        link.on_loss.append(self._restore)

    def now(self) -> float:
        return self._link.now()

    @property
    def reservations(self) -> int:
        return len(self._receipts) + len(self._memory.leases)

    async def admit(self, claim: Reservation) -> None:
        if not claim.gates and not claim.step:
            claim.is_admitted = True
            return
        try:
            releasing = set(self._releasing)
            await self._ask(claim)
            if releasing and any(each.held for each in claim.blocked_by):
                # An SDK sends its next call at a stream's last event, and must not meet its own reservation.
                await asyncio.wait(releasing)
                await self._ask(claim)
        except Overloaded:
            raise
        except ProxyError:
            self._admit_alone(claim)

    async def _ask(self, claim: Reservation) -> None:
        claim.blocked_by = ()
        if not self._link.is_up:
            raise unavailable()
        name, keys = f"{claim.margin}~{self.journal.id}-{next(self._numbers)}", Keys()
        given: JsonObject = {
            "id": name,
            "lease": self._lease_ms,
            "may_downgrade": claim.may_downgrade,
            "gates": [_gate(claim, gate, keys) for gate in claim.gates],
        }
        if step := claim.step:
            guards = [step.guards.steps, step.guards.tokens, step.guards.repeats, step.guards.failures]
            told = {
                "guards": guards,
                "fingerprint": step.fingerprint,
                "proposal": list(step.proposal or ("", "")),
            }
            given["session"] = _session(step.session, keys) | told
        command = Command(_SCRIPT, ("admit", orjson.dumps(given)), keys=keys)
        answer = self._link.spawn(self._link.send(command))
        held = [gate for gate in claim.gates if gate.measure >= CONCURRENT]
        if held:
            leases = [(gate.key, f"{name}:{claim.holds[gate.measure]}") for gate in held]
            self._receipts[claim] = _Receipt(leases, answer, time.monotonic())
        verdict, details, spent = await asyncio.shield(answer)
        if spent:
            self._note_spent([gate for gate in claim.gates if gate.measure == MONEY], spent)
        if verdict == b"admitted":
            claim.is_admitted, claim.delay = True, float(details)
            return
        self._receipts.pop(claim, None)
        claim.is_runaway = verdict == b"runaway"
        claim.blocked_by = [_reading(claim.gates, *each) for each in details]

    def _admit_alone(self, claim: Reservation) -> None:
        outage = self._config().state.outage
        budgets = sum(gate.measure == MONEY for gate in claim.gates)
        has_limits = claim.step is not None or len(claim.gates) > budgets
        if (budgets and outage.budgets == "refuse") or (has_limits and outage.limits == "refuse"):
            raise unavailable()
        self._memory.admit(claim, lambda _: 0)

    def _leases_of(self, claim: Reservation) -> Sequence[Lease]:
        receipt = self._receipts.get(claim)
        return receipt.leases if receipt else ()

    def release_slots(self, claim: Reservation) -> None:
        slots = {gate.key for gate in claim.gates if gate.measure == CONCURRENT}
        self._memory.release_slots(claim)
        if slots and (receipt := self._receipts.get(claim)):
            freed = replace(receipt, leases=[each for each in receipt.leases if each[0] in slots])
            receipt.leases = [each for each in receipt.leases if each[0] not in slots]
            self._begin_settlement(freed, None, None, "")

    def settle(
        self, claim: Reservation | None, bill: Bill | None = None, news: SessionDelta | None = None
    ) -> "asyncio.Task[Any] | None":
        receipt = self._receipts.pop(claim, None) if claim else None
        estimate = claim.journal_key if claim else ""
        if claim in self._memory.leases or not self._link.is_up:
            self._memory.settle(claim, bill, news)
        if receipt or (self._link.is_up and (bill or news)):
            return self._begin_settlement(receipt, bill, news, estimate)
        changes = {estimate: REMOVED} if estimate else {}
        if bill:
            line = self._tally.add(bill.line, bill.totals)
            key = self._tally_keys.setdefault(line, f"{bills.UNSENT}{next(self._numbers)}")
            changes[key] = bills.encode(line, self._tally.lines[line])
        self.journal.write(changes)
        return None

    def _begin_settlement(
        self, receipt: _Receipt | None, bill: Bill | None, news: SessionDelta | None, replaced: str
    ) -> "asyncio.Task[Any]":
        command = self._own_settlement(receipt.leases if receipt else [], bill, news, replaced)
        task = self._link.spawn(self._send_settlement(receipt, command, bill))
        if receipt:
            self._releasing.add(task)
            task.add_done_callback(self._releasing.discard)
        return task

    async def _send_settlement(self, receipt: _Receipt | None, command: Command, bill: Bill | None) -> None:
        if receipt and not receipt.answer.done():  # Its caller left. The release must not overtake the claim.
            await asyncio.wait([receipt.answer])
        try:
            self._note_totals(bill, await self._link.send(command))
        except ProxyError:
            await self._link.send_or_keep(command)
        self.queues.released.set()

    def _own_settlement(
        self, leases: list[Lease], bill: Bill | None, news: SessionDelta | None, replaced: str
    ) -> Command:
        """Numbers a settlement, and journals its bill in the place of the entry `replaced`."""
        number = next(self._numbers)
        self._unanswered[number] = None
        key, changes = f"{bills.NUMBERED}{number}", {replaced: REMOVED} if replaced else {}
        if bill:
            changes[key] = bills.encode(bill.line, bill.totals, leases)
        self.journal.write(changes)

        def when_over() -> None:
            self._unanswered.pop(number, None)
            self.journal.finish(key)

        identity = _Identity(self.journal.id, number, next(iter(self._unanswered)))
        return self._settlement(identity, leases, bill, news)._replace(when_over=when_over)

    def _settlement(
        self, identity: _Identity, leases: list[Lease], bill: Bill | None, news: SessionDelta | None
    ) -> Command:
        keys = Keys()
        given: JsonObject = {
            "settled": keys.position(f"settled:{identity.sidecar}"),
            "number": identity.number,
            "floor": identity.floor,
            "leases": [_lease(each, keys) for each in leases],
        }
        if bill:
            given["bill"] = _bill(bill, keys) | {"retention": self._retention_ms}
        if news:
            told = {
                "tokens": str(news.tokens),
                "failure": news.failure,
                "has_succeeded": news.has_succeeded,
                "proposal": list(news.proposal or ("", "")),
                "duration": int(news.duration * 1000),
                "failures_shown": sessions.FAILURES_SHOWN,
            }
            given["session"] = _session(news.session, keys) | told
        return Command(_SCRIPT, ("settle", json_text.dump_plain(given)), keys=keys)

    def _owed(self, most: int) -> list[Command]:
        """What was spent during an outage."""
        lines = self._tally.lines
        owed = [lines.popitem() for _ in range(min(len(lines), most))]
        return [
            self._own_settlement([], Bill(line, totals, ()), None, self._tally_keys.pop(line))
            for line, totals in owed
        ]

    async def recover(self, journal_id: str, left: Sequence[bills.Recovered]) -> None:
        async def settle(each: bills.Recovered) -> None:
            command = self._settlement(_Identity(journal_id, each.number, 0), each.leases, each.bill, None)
            self._note_totals(each.bill, await self._link.send(command))

        for start in range(0, len(left), _RECOVERED_AT_ONCE):
            await asyncio.gather(
                *map(self._link.spawn, map(settle, left[start : start + _RECOVERED_AT_ONCE]))
            )

    def _note_spent(self, budgets: Sequence[QuotaCounter], amounts: list[bytes]) -> None:
        for gate, amount in zip(budgets, amounts, strict=True):
            if amount != b"0":
                self._known.note(f"spent:{gate.table}", [(gate.key.rpartition(":")[2], amount)])

    def _note_totals(self, bill: Bill | None, answer: list[Any] | None) -> None:
        if not (bill and answer):
            return
        (day, payer, _, _), (is_own_line, totals, *spent) = bill.line, answer
        self._known.note(
            f"usage:{day}", [(_field_of(bill.line) if is_own_line else _others(bill.line), totals)]
        )
        for period, amounts in zip((day, month_of(day)), spent, strict=False):
            self._known.note(f"spent:{period}", zip(payer.accounts, amounts.split(), strict=True))
        for gate in bill.gates:
            if gate.measure == MONEY:
                self._known.note_budget(f"spent:{gate.table}", gate.key.rpartition(":")[2], self.now())

    async def _restore(self, loss: Loss) -> AsyncIterator[Command]:
        async for key, fields in self._known.batches(loss.found_at):
            lifetime = self._retention_ms if key.startswith("usage:") else milliseconds(LIFETIME)
            arguments = "restore", fields, int(loss.cause == "emptied"), lifetime
            yield Command(_SCRIPT, arguments, keys=[key, f"restored:{loss.id}:{key}"])

    async def progress(self, session: SessionKey) -> Progress:
        try:
            given = orjson.dumps(_session(session, keys := Keys()))
            found = await self._link.run(_SCRIPT, "progress", given, keys=keys)
        except ProxyError as refusal:
            if isinstance(refusal, Overloaded) or self._config().state.outage.limits == "refuse":
                raise
            return replace(self._memory.sessions.progress(session, time.monotonic()))
        its_round, mark, last_failures, *counts = found
        steps, tokens, repeats, failures = (int(each or 0) for each in counts)
        shown = tuple(orjson.loads(last_failures or b"[]"))
        return Progress(steps, tokens, repeats, failures, shown, its_round.decode(), (mark or b"").decode())

    async def forgive(self, session: SessionKey, approved_round: str, mark: str) -> None:
        given = orjson.dumps(_session(session, keys := Keys()))
        await self._link.run(_SCRIPT, "forgive", given, approved_round, mark, keys=keys)

    async def spent(self, budgets: Sequence[QuotaCounter]) -> list[int]:
        keys = Keys()
        given = orjson.dumps([_account(each, keys) for each in budgets])
        spent = await self._link.run(_SCRIPT, "spent", given, keys=keys)
        self._note_spent(budgets, spent)
        return list(map(int, spent))

    async def rows(self, day: str) -> list[Row]:
        found: dict[bytes, bytes] = {}
        cursor = b"0"
        while True:
            cursor, page = await self._link.run(_SCRIPT, "usage", cursor, keys=[f"usage:{day}"])
            found.update(zip(page[::2], page[1::2], strict=True))
            if cursor == b"0":
                break
        return [
            Row._make([day, *orjson.loads(line), Totals(*map(int, orjson.loads(totals)))])
            for line, totals in found.items()
        ]

    async def maintain(self) -> None:
        self._memory.maintain()
        self.save_known_spend()
        await self.journal.maintain()
        for claim in [each for each in self._receipts if each.holder and each.holder.done()]:
            del self._receipts[claim]  # Nobody will settle it, so its lease runs out.
        now, rest = time.monotonic(), self._config().state.lease / _RENEWALS_PER_LEASE
        due = [each for each in self._receipts.values() if each.renewed_at + rest <= now]
        with suppress(ProxyError):
            for start in range(0, len(due), _RENEWED_AT_ONCE):
                batch = due[start : start + _RENEWED_AT_ONCE]
                keys = Keys()
                leases = orjson.dumps([_lease(lease, keys) for each in batch for lease in each.leases])
                await self._link.run(_SCRIPT, "renew", leases, self._lease_ms, keys=keys)
                for each in batch:
                    each.renewed_at = now

    def save_known_spend(self) -> None:
        self._known.save()

    @property
    def _lease_ms(self) -> int:
        return milliseconds(self._config().state.lease)

    @property
    def _retention_ms(self) -> int:
        return milliseconds(self._config().spend.retention + 86400)


def _gate(claim: Reservation, gate: QuotaCounter, keys: Keys) -> JsonObject:
    """Amounts go as text, which Lua cannot round."""
    given = {
        "measure": gate.measure,
        "key": keys.position(f"gate:{gate.key}"),
        "capacity": str(gate.capacity),
        "near": str(gate.near),
        "per_second": gate.per_second,
        "slack": gate.slack,
        "need": str(claim.needed(gate)),
        "hold": str(claim.holds[gate.measure]),
    }
    if gate.measure >= CONCURRENT:
        given["leases"] = keys.position(f"leases:{gate.key}")
    return given | _account(gate, keys) if gate.measure == MONEY else given


def _account(budget: QuotaCounter, keys: Keys) -> JsonObject:
    period, _, account = budget.key.rpartition(":")
    return {"period": keys.position(f"spent:{period}"), "account": account}


def _lease(lease: Lease, keys: Keys) -> JsonObject:
    gate, member = lease
    return {"key": keys.position(f"gate:{gate}"), "leases": keys.position(f"leases:{gate}"), "member": member}


def _reading(
    gates: Sequence[QuotaCounter], position: int, used: bytes, held: bytes, margin: bytes
) -> Reading:
    gate = gates[position]
    return Reading(gate, int(used) if gate.measure == MONEY else float(used), int(held), int(margin) > 0)


def _bill(bill: Bill, keys: Keys) -> JsonObject:
    day, payer, _, _ = line = bill.line
    buckets = [
        {"measure": TOKENS, "key": keys.position(f"gate:{gate.key}"), "per_second": gate.per_second}
        for gate in bill.gates
        if gate.measure == TOKENS
    ]
    return {
        "gates": buckets,
        "tokens": bill.tokens,
        "day": keys.position(f"spent:{day}"),
        "month": keys.position(f"spent:{month_of(day)}"),
        "usage": keys.position(f"usage:{day}"),
        "accounts": payer.accounts,
        "cost": str(bill.totals.cost),
        "totals": list(map(str, (*bill.totals.counts(), bill.totals.cost))),
        "line": _field_of(line),
        "other_line": _others(line),
        "lines": keys.position(f"lines:{day}"),
        "agent": payer.agent,
        "most_lines": MAX_LINES_A_DAY,
    }


def _field_of(line: Line) -> str:
    return json_text.dump_plain(labels_of(line)).decode()


def _others(line: Line) -> str:
    """Returns the field that takes this line's totals on a day that has too many lines."""
    return json_text.dump_plain([line[1].agent, *[OTHER] * 4]).decode()


def _session(session: SessionKey, keys: Keys) -> JsonObject:
    return {
        "key": keys.position(f"session:{session.id}"),
        "index": keys.position(f"sessions:{session.agent}"),
        "new_round": os.urandom(8).hex(),
        "most": MAX_SESSIONS,
        "idle_for": milliseconds(sessions.IDLE_FOR),
        "recent_length": RECENT_CALLS * sessions.FINGERPRINT_LENGTH,
    }
