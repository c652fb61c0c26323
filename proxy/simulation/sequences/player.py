"""Plays the steps of one sequence, from a state in which nothing has happened yet."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.audit import times
from proxy.policy.history import SESSION_KEPT_FOR
from proxy.simulation.recorded_decisions import RecordedDecision
from proxy.simulation.sequences import recording
from proxy.simulation.sequences.recording import Call
from proxy.simulation.sequences.steps import MAX_STEPS, Step
from proxy.simulation.simulator import Simulator, Verdict, as_observed
from proxy.simulation.state.calls import Caller
from proxy.simulation.state.simulated_call import SimulatedCall
from proxy.simulation.state.table import ExpiringTable
from proxy.tools.snapshot import fingerprint

_START = "2027-01-04T10:00:00Z"
"""The time of the first step unless it gives one. The other helpers' inputs have the same."""


@dataclass
class _Conversation:
    """What a product sends to its model of the calls that the model has made."""

    tools: list[str] = field(default_factory=list)
    failures: int = 0


class Player:
    """Takes each step through the state that a replay uses, as if a sidecar had recorded it."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self._state = simulator, simulator.new_state()
        self._now = datetime.fromisoformat(_START).timestamp()
        self._conversations = defaultdict[Caller, _Conversation](_Conversation)
        self._proposers = ExpiringTable[str](2 * MAX_STEPS)
        """The latest step that proposed each call."""

    async def play(self, steps: list[Step]) -> list[JsonObject]:
        """Returns the result of each step. Raises Malformed for a step that is no possible call."""
        results = []
        for position, step in enumerate(steps):
            try:
                self._move_clock(step, is_first=not position)
                results.append(await self._play(recording.call_of(self._simulator, step), f"step{position}"))
            except Malformed as error:
                raise Malformed(f"steps[{position}]: {error}") from None
        return results

    def _move_clock(self, step: Step, *, is_first: bool) -> None:
        if step.time is not None:
            try:
                stated = datetime.fromisoformat(times.bound(step.time) or "").timestamp()
            except ValueError:
                raise Malformed(f"{step.time!r} is not a time such as {_START}") from None
            if stated < self._now and not is_first:
                raise Malformed("its time is before that of the step before it")
            self._now = stated
        self._now += step.after

    async def _play(self, call: Call, request_id: str) -> JsonObject:
        step, caller = call.step, Caller(call.agent, call.tenant, call.step.user, call.step.session)
        conversation = self._conversations[caller]
        if step.conversation is not None:
            conversation = self._conversations[caller] = _Conversation(list(step.conversation))
        links = self._links_of(call, caller)
        record = call.record(request_id, self._now, conversation.tools, conversation.failures)
        if call.stage == "execute":
            record["proposed_by"] = next(
                filter(None, (self._proposers.get(x, self._now) for x in links)), None
            )
        simulated = SimulatedCall(self._state, record, self._now, is_redacted=False)
        for original in call.decisions(record):
            if original is None:
                simulated.ask_some_model()
                continue
            verdict, has_gone_on = await self._decide(call, original, simulated)
            if not has_gone_on:
                break
        simulated.end()
        self._state.untrusted.note(record | ({} if has_gone_on else {"outcome": "refused", "proposals": []}))
        if call.stage == "propose" and call.tool and has_gone_on:
            for link, lifetime in links.items():
                self._proposers.put(link, request_id, self._now + lifetime)
            conversation.tools.append(call.tool.name)
            conversation.failures += step.outcome != "ok"
        return _result(verdict, simulated)

    def _links_of(self, call: Call, caller: Caller) -> dict[Hashable, float]:
        """Returns the keys by which a call finds its proposal, best first, with the seconds that each lasts.

        It is its session's latest proposal of the tool, or else its caller's with the same arguments.
        """
        name = call.tool and call.tool.name
        in_session: dict[Hashable, float] = {(caller, name): SESSION_KEPT_FOR} if caller.session else {}
        identical = caller.without_session(), name, fingerprint(call.step.arguments)
        return in_session | {identical: self._state.labels.link_lifetime}

    async def _decide(
        self, call: Call, original: RecordedDecision, simulated: SimulatedCall
    ) -> tuple[Verdict, bool]:
        """Returns policy's verdict, and whether the action goes on."""
        is_untrusted = self._state.untrusted.is_in(original.record) or None
        verdict = await self._simulator.verdict(
            original, simulated, is_redacted=False, is_untrusted=is_untrusted
        )
        call.require_reached_policy(verdict)
        outcome = (as_observed(verdict) if call.is_observed else verdict).outcome
        # A held proposal is given to the product if it can wait at its endpoint.
        waits_later = original.stage == "propose" and call.tool is not None and call.tool.server is not None
        if outcome == "held" and not waits_later:
            outcome = "allowed" if call.step.approved else "refused"
        if verdict.action:
            simulated.settle(original, verdict.action, verdict.claims, outcome, "")
        return verdict, outcome != "refused"


def _result(verdict: Verdict, simulated: SimulatedCall) -> JsonObject:
    decision, seen = verdict.decision, verdict.facts.least if verdict.facts else {}
    return {
        "verdict": verdict.outcome,
        "reasons": list(decision.confirm_reasons) if verdict.outcome == "held" else decision.reasons,
        "totals": seen.get("totals", {}),
        "data_labels": sorted(name for name, doubt in simulated.labels.items() if not doubt),
        **simulated.of_history.least,
    }
