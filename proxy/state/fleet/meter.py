"""The fleet's meter: one script to admit a call, one to settle it, and this sidecar's memory in an outage."""

import asyncio
import itertools
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import orjson

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.config.quotas import RECENT_CALLS
from proxy.config.schema import Config
from proxy.limits import sessions
from proxy.limits.claims import CONCURRENT, MONEY, TOKENS, Bill, Claim, Gate, Reading, SessionNews, Totals
from proxy.limits.sessions import Progress
from proxy.refusals import Refusal
from proxy.state.embedded.meter import Memory
from proxy.state.fleet.link import Command, Link, Overloaded, Script, milliseconds, unavailable
from proxy.state.meter import MAX_LINES_A_DAY, OTHER, Meter, Row, Tally, labels_of

MAX_SESSIONS = 1_000_000
_SCRIPT = Script("amounts", "sessions", "meter")
_RENEWALS_PER_LEASE = 4
_RENEWED_AT_ONCE = 500


@dataclass(slots=True)
class _Receipt:
    """Of a claim that was sent to Redis."""

    leases: list[tuple[str, str]]
    answer: "asyncio.Task[Any]"
    renewed_at: float


class FleetMeter(Meter):
    def __init__(self, link: Link, memory: Memory, config: Callable[[], Config]) -> None:
        self._link = link
        self._memory = memory
        self._config = config
        self._sidecar = os.urandom(8).hex()
        self._numbers = itertools.count(1)
        self._receipts: dict[Claim, _Receipt] = {}
        self._releasing: set[asyncio.Task[Any]] = set()
        self._unanswered: dict[int, None] = {}
        """The numbers of settlements that may have to be sent again, in order."""
        self._tally = Tally()
        link.owed = self._owed

    def now(self) -> float:
        return self._link.now()

    @property
    def reservations(self) -> int:
        return len(self._receipts) + len(self._memory.leases)

    async def admit(self, claim: Claim) -> None:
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
        except Refusal:
            self._admit_alone(claim)

    async def _ask(self, claim: Claim) -> None:
        claim.blocked_by = ()
        if not self._link.is_up:
            raise unavailable()
        name = f"{self._sidecar}-{next(self._numbers)}"
        given: JsonObject = {
            "id": name,
            "lease": self._lease_ms,
            "may_downgrade": claim.may_downgrade,
            "gates": [_gate(claim, gate) for gate in claim.gates],
        }
        if step := claim.step:
            guards = [step.guards.steps, step.guards.tokens, step.guards.repeats, step.guards.failures]
            told = {
                "guards": guards,
                "fingerprint": step.fingerprint,
                "proposal": list(step.proposal or ("", "")),
            }
            given["session"] = _session(step.session) | told
        answer = self._link.spawn(self._link.send(Command(_SCRIPT, ("admit", orjson.dumps(given)))))
        held = [gate for gate in claim.gates if gate.measure >= CONCURRENT]
        if held:
            leases = [(gate.key, f"{name}:{claim.holds[gate.measure]}") for gate in held]
            self._receipts[claim] = _Receipt(leases, answer, time.monotonic())
        verdict, *details = await asyncio.shield(answer)
        if verdict == b"admitted":
            claim.is_admitted, claim.delay = True, float(details[0])
            return
        self._receipts.pop(claim, None)
        claim.is_runaway = verdict == b"runaway"
        claim.blocked_by = [_reading(claim.gates, *each) for each in (details[0] if details else ())]

    def _admit_alone(self, claim: Claim) -> None:
        outage = self._config().state.outage
        budgets = sum(gate.measure == MONEY for gate in claim.gates)
        has_limits = claim.step is not None or len(claim.gates) > budgets
        if (budgets and outage.budgets == "refuse") or (has_limits and outage.limits == "refuse"):
            raise unavailable()
        self._memory.admit(claim, lambda _: 0)

    def settle(
        self, claim: Claim | None, bill: Bill | None = None, news: SessionNews | None = None
    ) -> "asyncio.Task[Any] | None":
        receipt = self._receipts.pop(claim, None) if claim else None
        if claim in self._memory.leases or not self._link.is_up:
            self._memory.settle(claim, bill, news)
        if not self._link.is_up and receipt is None:
            if bill:
                self._tally.add(bill.line, bill.totals)
            return None
        if not (receipt or bill or news):
            return None
        task = self._link.spawn(self._send_settlement(receipt, bill, news))
        if receipt:
            self._releasing.add(task)
            task.add_done_callback(self._releasing.discard)
        return task

    async def _send_settlement(
        self, receipt: _Receipt | None, bill: Bill | None, news: SessionNews | None
    ) -> None:
        if receipt and not receipt.answer.done():  # Its caller left. The release must not overtake the claim.
            await asyncio.wait([receipt.answer])
        await self._link.send_or_keep(self._settlement(receipt.leases if receipt else [], bill, news))

    def _settlement(
        self, leases: list[tuple[str, str]], bill: Bill | None, news: SessionNews | None
    ) -> Command:
        number = next(self._numbers)
        self._unanswered[number] = None
        given: JsonObject = {
            "sidecar": self._sidecar,
            "number": number,
            "floor": next(iter(self._unanswered)),
            "leases": leases,
        }
        if bill:
            given["bill"] = _bill(bill) | {"retention": milliseconds(self._config().spend.retention + 86400)}
        if news:
            told = {
                "tokens": str(news.tokens),
                "failure": news.failure,
                "has_succeeded": news.has_succeeded,
                "proposal": list(news.proposal or ("", "")),
                "duration": int(news.duration * 1000),
                "failures_shown": sessions.FAILURES_SHOWN,
            }
            given["session"] = _session(news.session) | told
        return Command(
            _SCRIPT, ("settle", json_text.dump_plain(given)), lambda: self._unanswered.pop(number, None)
        )

    def _owed(self, most: int) -> list[Command]:
        """What was spent during an outage."""
        lines = self._tally.lines
        owed = [lines.popitem() for _ in range(min(len(lines), most))]
        return [self._settlement([], Bill(line, totals, ()), None) for line, totals in owed]

    async def progress(self, session: str) -> Progress:
        try:
            found = await self._link.run(_SCRIPT, "progress", orjson.dumps(_session(session)))
        except Refusal as refusal:
            if isinstance(refusal, Overloaded) or self._config().state.outage.limits == "refuse":
                raise
            return replace(self._memory.sessions.progress(session, time.monotonic()))
        its_round, mark, last_failures, *counts = found
        steps, tokens, repeats, failures = (int(each or 0) for each in counts)
        shown = tuple(orjson.loads(last_failures or b"[]"))
        return Progress(steps, tokens, repeats, failures, shown, its_round.decode(), (mark or b"").decode())

    async def forgive(self, session: str, approved_round: str, mark: str) -> None:
        await self._link.run(_SCRIPT, "forgive", orjson.dumps(_session(session)), approved_round, mark)

    async def spent(self, budgets: Sequence[Gate]) -> list[int]:
        return list(
            map(int, await self._link.run(_SCRIPT, "spent", orjson.dumps([each.key for each in budgets])))
        )

    async def rows(self, day: str) -> list[Row]:
        found: dict[bytes, bytes] = {}
        cursor = b"0"
        while True:
            cursor, page = await self._link.run(_SCRIPT, "usage", day, cursor)
            found.update(zip(page[::2], page[1::2], strict=True))
            if cursor == b"0":
                break
        return [
            Row._make([day, *orjson.loads(line), Totals(*map(int, orjson.loads(totals)))])
            for line, totals in found.items()
        ]

    async def maintain(self) -> None:
        self._memory.maintain()
        for claim in [each for each in self._receipts if each.holder and each.holder.done()]:
            del self._receipts[claim]  # Nobody will settle it, so its lease runs out.
        now, rest = time.monotonic(), self._config().state.lease / _RENEWALS_PER_LEASE
        due = [each for each in self._receipts.values() if each.renewed_at + rest <= now]
        with suppress(Refusal):
            for start in range(0, len(due), _RENEWED_AT_ONCE):
                batch = due[start : start + _RENEWED_AT_ONCE]
                leases = orjson.dumps([lease for each in batch for lease in each.leases])
                await self._link.run(_SCRIPT, "renew", leases, self._lease_ms)
                for each in batch:
                    each.renewed_at = now

    @property
    def _lease_ms(self) -> int:
        return milliseconds(self._config().state.lease)


def _gate(claim: Claim, gate: Gate) -> JsonObject:
    """Amounts go as text, which Lua cannot round."""
    return {
        "measure": gate.measure,
        "key": gate.key,
        "capacity": str(gate.capacity),
        "near": str(gate.near),
        "per_second": gate.per_second,
        "slack": gate.slack,
        "need": str(claim.needed(gate)),
        "hold": str(claim.holds[gate.measure]),
    }


def _reading(gates: Sequence[Gate], position: int, used: bytes, held: bytes) -> Reading:
    gate = gates[position]
    return Reading(gate, int(used) if gate.measure == MONEY else float(used), int(held))


def _bill(bill: Bill) -> JsonObject:
    day, payer, _, _ = line = bill.line
    buckets = [gate for gate in bill.gates if gate.measure == TOKENS]
    return {
        "gates": [{"measure": TOKENS, "key": gate.key, "per_second": gate.per_second} for gate in buckets],
        "tokens": bill.tokens,
        "day": day,
        "accounts": payer.accounts,
        "cost": str(bill.totals.cost),
        "totals": list(map(str, (*bill.totals.counts(), bill.totals.cost))),
        "line": json_text.dump_plain(labels_of(line)).decode(),
        "other_line": json_text.dump_plain([payer.agent, *[OTHER] * 4]).decode(),
        "most_lines": MAX_LINES_A_DAY,
    }


def _session(name: str) -> JsonObject:
    return {
        "id": name,
        "new_round": os.urandom(8).hex(),
        "most": MAX_SESSIONS,
        "idle_for": milliseconds(sessions.IDLE_FOR),
        "recent_length": RECENT_CALLS * sessions.FINGERPRINT_LENGTH,
    }
