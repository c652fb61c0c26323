"""Finds where two configurations would decide differently about a recorded call."""

import math
from contextlib import suppress
from itertools import compress
from typing import Literal, NamedTuple

from adapters.json_text import JsonObject
from proxy.errors import ProxyError
from proxy.policy import confirmations
from proxy.simulation import recorded_decisions
from proxy.simulation.rebuilding import ToolCall
from proxy.simulation.recorded_decisions import Outcome, RecordedDecision
from proxy.simulation.simulator import (
    ABOUT_THE_GRANT,
    ABOUT_THE_USER,
    NOT_VALIDATED,
    Simulator,
    Verdict,
    as_observed,
)
from proxy.simulation.state import calls
from proxy.simulation.state.facts import Facts
from proxy.simulation.state.simulated_call import SimulatedCall

Change = Literal["refused", "held", "allowed", "hidden", "offered", "unjudged"]

_OFFER_CHANGES: dict[Outcome, Change] = {"refused": "hidden", "allowed": "offered"}
_INDEPENDENT_OF_ARGUMENTS = ABOUT_THE_GRANT | {"CONTEXT_LABEL_MISSING", "TAINTED_OUTBOUND", "BARRED_CONTENT"}
_INDEPENDENT_OF_ARGUMENTS |= {"DATA_LABEL_REFUSED"}


class Difference(NamedTuple):
    """One decision that the candidate would change, or that cannot be evaluated from the record."""

    change: Change
    stage: str
    name: str
    why: tuple[str, ...]
    """The codes that refuse the action now, or did before. For `unjudged`, what the record lacks."""
    message: str = ""
    arguments: JsonObject | None = None
    facts: Facts | None = None
    """What the candidate sees of earlier calls."""

    def summary(self) -> JsonObject:
        """Returns the difference without its message and arguments, since a message may quote an argument."""
        return {"change": self.change, "stage": self.stage, "name": self.name, "why": self.why}


class Begun(NamedTuple):
    """A call that has been decided under both configurations, and has yet to end."""

    differences: list[Difference]
    decisions: int = 0
    sides: tuple[SimulatedCall, ...] = ()

    def end(self) -> None:
        for each in self.sides:
            each.end()


class _Side(NamedTuple):
    """One call under one of the two configurations."""

    simulator: Simulator
    call: SimulatedCall
    is_untrusted: bool | None
    is_observed: bool


class Comparison:
    """Evaluates records under the current configuration and a candidate. Each has a state of its own."""

    def __init__(
        self,
        current: Simulator,
        candidate: Simulator,
        *,
        is_redacted: bool = True,
        complete_since: float = -math.inf,
    ) -> None:
        """Calls before the time `complete_since` may be missing. If it is infinite, any call may be."""
        self._simulators = current, candidate
        self._states = [each.new_state(current.config, complete_since) for each in self._simulators]
        self._is_redacted, self.complete_since = is_redacted, complete_since
        self._follows_the_log = True
        """Whether the current configuration has so far decided as the records say."""
        self.unaccounted = 0
        """The number of decisions that saw a larger total than the records before them add up to."""

    @property
    def memory(self) -> float:
        """The seconds for which a call bears directly on later ones. It is zero if neither side remembers."""
        return max(each.memory for each in self._states)

    async def begin(self, record: JsonObject, now: float, *, with_offers: bool = True) -> Begun:
        """Decides on a call that began at this time, and finds what the candidate would change.

        Calls must begin and end in their real order. Raises ProxyError when an engine gives no decision.
        """
        if (own := recorded_decisions.of_call(record)) is None:
            return self._of_unmatched(record)
        sides = self._sides_of(record, now)
        # The response is decided on what the call itself saw, so before the call changes the state.
        response = recorded_decisions.of_response(own)
        of_response = await self._decide(response, sides, [False, False]) if response else []
        before, after = await self._decide(own, sides, [True, True])
        found, is_observed = [self._difference(own, before, after)], [each.is_observed for each in sides]
        # A model that is not called is offered nothing, and proposes nothing.
        goes_on = [all(is_observed) or each.outcome != "refused" for each in (before, after)]
        if response and "refused" not in (before.outcome, after.outcome):
            found.append(self._difference(response, *of_response))
        for each in recorded_decisions.of_tools(record):
            if all(goes_on) and (with_offers or each.stage == "propose"):
                found.append(self._difference(each, *await self._decide(each, sides, goes_on)))
            elif any(goes_on) and each.stage == "propose":
                await self._decide(each, sides, goes_on)
        decisions = len(found)
        if is_observed == [True, False] and (codes := _limits_exceeded(record)):
            why = tuple(f"a limit would have said {code}" for code in codes)
            found.append(Difference("unjudged", own.stage, after.name, why))
        return Begun(list(filter(None, found)), decisions, tuple(each.call for each in sides))

    def _sides_of(self, record: JsonObject, now: float) -> list[_Side]:
        taints = [each.untrusted.is_in(record) for each in self._states]
        sides = []
        for simulator, state, taint in zip(self._simulators, self._states, taints, strict=True):
            state.untrusted.note(record)
            call = SimulatedCall(state, record, now, is_redacted=self._is_redacted)
            is_observed = all(map(simulator.only_observes, recorded_decisions.chain_of(record)))
            sides.append(_Side(simulator, call, taint if any(taints) else None, is_observed))
        recorded = record["policy"]["input"]["context"].get("data_labels", ())
        if untraced := set(recorded) - sides[0].call.labels.keys():
            for each in sides:
                each.call.inherit(untraced)
        return sides

    async def _decide(
        self, original: RecordedDecision, sides: list[_Side], counts: list[bool]
    ) -> list[Verdict]:
        """Returns the verdicts of the current configuration and of the candidate.

        The action changes the state of each side for which it `counts`. If only one of the two enforces, the
        other's verdict is what observe mode would really do.
        """
        verdicts = [
            await simulator.verdict(original, call, is_redacted=self._is_redacted, is_untrusted=is_untrusted)
            for simulator, call, is_untrusted, _ in sides
        ]
        if original.response_flags:
            _drop_settled_doubt(recorded_decisions.of_call(original.record) or original, verdicts)
        elif original.stage != "offer":
            _drop_settled_doubt(original, verdicts)
            self._check_totals(original, verdicts[0])
            for side, verdict in compress(zip(sides, verdicts, strict=True), counts):
                self._settle(original, side, verdict, is_as_current=_are_alike(verdicts[0], verdict))
        if sides[0].is_observed == sides[1].is_observed:
            return verdicts
        return [as_observed(x) if side.is_observed else x for side, x in zip(sides, verdicts, strict=True)]

    def _settle(
        self, original: RecordedDecision, side: _Side, verdict: Verdict, *, is_as_current: bool
    ) -> None:
        if side.is_observed:
            verdict = as_observed(verdict)
        if verdict.action is None:
            return
        outcome = _certain_outcome(verdict)
        if outcome is None and self._states[0].is_of_a_sample:  # Doubt would leave a new total at zero.
            outcome = verdict.outcome
        if outcome is None and is_as_current:
            outcome = self._as_recorded(original, verdict)
        if outcome != "refused" and not side.is_observed and _limits_exceeded(original.record):
            outcome = None  # Only observe mode let it past a limit.
        doubt = "" if outcome else calls.UNJUDGED
        side.call.settle(original, verdict.action, verdict.claims, outcome or verdict.outcome, doubt)

    def _check_totals(self, original: RecordedDecision, verdict: Verdict) -> None:
        """Counts a recorded total that is larger than the recomputed one, as when a log lacks a sidecar's."""
        if original.totals and self._follows_the_log and verdict.facts and not verdict.facts.open_totals:
            own = verdict.facts.least.get("totals", {})
            seen = [(each, own[name]) for name, each in original.totals.items() if name in own]
            self.unaccounted += any(isinstance(then, int | float) and then > now for then, now in seen)
        if verdict.outcome == "refused" and original.recorded["allow"]:
            self._follows_the_log = False

    def _difference(self, original: RecordedDecision, before: Verdict, after: Verdict) -> Difference | None:
        stage, name = after.stage if after.input else before.stage, after.name
        if _are_alike(before, after):
            return None
        was = _certain_outcome(before) or self._as_recorded(original, before)
        now, given = _certain_outcome(after), original.action.get("arguments")
        if was is None or now is None:
            return Difference("unjudged", stage, name, tuple(sorted(before.doubts | after.doubts)), "", given)
        if was == now:
            return None
        refusal_source = before if was == "refused" else after
        message = refusal_source.decision.explanation() if refusal_source.codes else ""
        if now == "held":
            message = confirmations.explanation_of(after.decision.confirm_reasons)
        change = _OFFER_CHANGES[now] if stage == "offer" else now
        return Difference(change, stage, name, refusal_source.codes, message, given, after.facts)

    def _as_recorded(self, original: RecordedDecision, verdict: Verdict) -> Outcome | None:
        """Returns the recorded outcome if the policy and its input are unchanged, or else None.

        That outcome is reliable, because it was decided on the real arguments and not on masked ones.
        """
        if any(each["code"] == "SUSPENDED" for each in original.recorded["reasons"]):
            return None  # It was not policy that removed the call.
        engine, then = self._simulators[0].engine, original.subject | {"action": original.action}
        # A server's policy may have changed without a new revision.
        is_same_policy = (
            engine.revision != "server" and original.record.get("policy_revision") == engine.revision
        )
        is_whole = "arguments" in original.action and not original.record.get("observed")
        unread = () if engine.may_read("history", verdict.action) else ("history",)
        then["context"] = {name: each for name, each in original.context.items() if name not in unread}
        is_same = is_same_policy and is_whole and _is_same_input(verdict.input, then)
        return original.outcome if is_same else None

    def _of_unmatched(self, record: JsonObject) -> Begun:
        """Returns a difference if the two route a refused request differently.

        A request that matched nothing was refused before its user and context were read, so it cannot be
        evaluated.
        """
        if record.get("code") != "DENIED" or not record.get("upstream") or not record.get("path"):
            return Begun([])
        names: list[str | None] = [None, None]
        for side, simulator in enumerate(self._simulators):
            with suppress(ProxyError):
                found = simulator.actions.at_mount(
                    record["upstream"], record["method"], record["path"], None, []
                )
                names[side] = found.tool.name if isinstance(found, ToolCall) else found.name
        before, after = names
        why = ("it was refused before it was read",)
        return Begun(
            [] if before == after else [Difference("unjudged", "execute", after or before or "", why)], 1
        )


def _drop_settled_doubt(original: RecordedDecision, verdicts: list[Verdict]) -> None:
    """Takes masked arguments for valid if they were at the time, and both sides have the same schema."""
    before, after = (each.doubts.get(NOT_VALIDATED) for each in verdicts)
    was_valid = "arguments" in original.action and not original.record.get("observed")
    if before and before == after and was_valid and not calls.was_stopped(original):
        for each in verdicts:
            del each.doubts[NOT_VALIDATED]


def _are_alike(before: Verdict, after: Verdict) -> bool:
    """Returns whether the verdicts agree, and what is unknown would affect both in the same way."""
    return (before.codes, before.outcome, before.doubts) == (after.codes, after.outcome, after.doubts)


def _limits_exceeded(record: JsonObject) -> list[str]:
    """Returns the codes of the limits that would have refused the call, had it not been observed."""
    reasons = (reason for each in record.get("observed", ()) for reason in each.get("reasons", ()))
    return sorted({each["code"] for each in reasons if each["part"] == "limit"})


def _certain_outcome(verdict: Verdict) -> Outcome | None:
    """Returns the verdict's outcome, or None if what the record lacks could change it."""
    is_user_known = not any(each.startswith("the user") for each in verdict.doubts)
    binding = _INDEPENDENT_OF_ARGUMENTS | ABOUT_THE_USER if is_user_known else _INDEPENDENT_OF_ARGUMENTS
    # Arguments that turn out to be invalid can only refuse a call.
    doubts = verdict.doubts.keys() - {NOT_VALIDATED} if verdict.outcome == "refused" else verdict.doubts
    return verdict.outcome if not doubts or not binding.isdisjoint(verdict.codes) else None


def _is_same_input(rebuilt: JsonObject | None, recorded: JsonObject) -> bool:
    def plain(given: JsonObject) -> JsonObject:
        action = {
            name: each for name, each in given["action"].items() if each and name != "arguments_omitted"
        }
        return given | {"action": action}

    return rebuilt is not None and plain(rebuilt) == plain(recorded)
