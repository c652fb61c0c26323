"""Finds where two configurations would decide differently about a recorded call."""

from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

from cachetools import FIFOCache

from adapters.json_text import JsonObject
from proxy.errors import ProxyError
from proxy.policy.decision import Decision
from proxy.simulation import recorded_decisions
from proxy.simulation.rebuilding import ToolCall
from proxy.simulation.recorded_decisions import Outcome, RecordedDecision
from proxy.simulation.simulator import ABOUT_THE_GRANT, ABOUT_THE_USER, Simulator, Verdict

Change = Literal["refused", "held", "allowed", "hidden", "offered", "unjudged"]

_MAX_TAINTS = 100_000
_OFFER_CHANGES: dict[Outcome, Change] = {"refused": "hidden", "allowed": "offered"}
_INDEPENDENT_OF_ARGUMENTS = ABOUT_THE_GRANT | {"CONTEXT_LABEL_MISSING", "TAINTED_OUTBOUND", "BARRED_CONTENT"}
_ENFORCED_IN_OBSERVE_MODE = {"UNAUTHENTICATED", "NOT_FOUND", "BAD_REQUEST", "NO_FALLBACK", "BARRED_CONTENT"}

Taint = tuple[bool, bool]
"""Whether the current configuration, and the candidate, find an untrusted tool in a call's history."""
_NEITHER = (False, False)


class Difference(NamedTuple):
    """One decision that the candidate would change, or that cannot be evaluated from the record."""

    change: Change
    stage: str
    name: str
    why: tuple[str, ...]
    """The codes that refuse the action now, or did before. For `unjudged`, what the record lacks."""
    message: str = ""
    arguments: JsonObject | None = None

    def summary(self) -> JsonObject:
        """Returns the difference without its message and arguments, since a message may quote an argument."""
        return {"change": self.change, "stage": self.stage, "name": self.name, "why": self.why}


class Comparison:
    """Evaluates records under the current configuration and a candidate, and tracks taint between them."""

    def __init__(self, current: Simulator, candidate: Simulator, *, is_redacted: bool = True) -> None:
        self._simulators = current, candidate
        self._is_redacted = is_redacted
        self._taints: FIFOCache[object, Taint] = FIFOCache(_MAX_TAINTS)
        """The taint of recent sessions, and of recent model calls that proposed a tool call."""
        self.decisions = 0

    async def differences(self, record: JsonObject) -> list[Difference]:
        """Returns the decisions in a record that the candidate would change.

        Records must be given oldest first. Raises ProxyError when an engine gives no decision.
        """
        if (call := recorded_decisions.of_call(record)) is None:
            return self._of_unmatched(record)
        taint = self._taint_of(record)
        before, after = await self._verdicts(call, taint)
        found = [self._difference(call, before, after)]
        is_observed = [simulator.only_observes(record["agent"]) for simulator in self._simulators]
        # Otherwise no model is called.
        if all(is_observed) or "refused" not in (before.outcome, after.outcome):
            for each in recorded_decisions.of_tools(record):
                found.append(self._difference(each, *await self._verdicts(each, taint)))
        if is_observed == [True, False] and (codes := _limits_exceeded(record)):
            why = tuple(f"a limit would have said {code}" for code in codes)
            found.append(Difference("unjudged", call.stage, after.name, why))
        return list(filter(None, found))

    def _taint_of(self, record: JsonObject) -> Taint:
        """Returns a call's taint, from its own history, the call that proposed it, and its session."""
        used, session = record["policy"]["input"]["context"]["tools_used"], record.get("session")
        session_key = session and (record["agent"], record.get("tenant"), record["user"], session)
        inherited = (self._taints.get(key, _NEITHER) for key in (record.get("proposed_by"), session_key))
        taint = _either(self._taint_from(used), *inherited)
        if record.get("proposals"):
            self._remember(record["request_id"], taint)
        if session:
            has_run = record.get("kind") == "tool" and record.get("outcome") != "refused"
            own = self._taint_from([record["name"]]) if has_run else _NEITHER
            self._remember(session_key, _either(taint, own))
        return taint

    def _taint_from(self, tools: list[str]) -> Taint:
        current, candidate = self._simulators
        return current.has_untrusted_tool(tools), candidate.has_untrusted_tool(tools)

    def _remember(self, key: object, taint: Taint) -> None:
        if any(taint):
            self._taints[key] = taint

    async def _verdicts(self, original: RecordedDecision, taint: Taint) -> list[Verdict]:
        """Returns the verdicts of the current configuration and of the candidate.

        If only one of the two enforces, the other's verdict is what observe mode would really do.
        """
        self.decisions += 1
        verdicts = [
            await simulator.verdict(
                original, is_redacted=self._is_redacted, is_untrusted=own if any(taint) else None
            )
            for simulator, own in zip(self._simulators, taint, strict=True)
        ]
        is_observed = [simulator.only_observes(original.record["agent"]) for simulator in self._simulators]
        if sum(is_observed) == 1:
            verdicts[is_observed.index(True)] = _as_observed(verdicts[is_observed.index(True)])
        return verdicts

    def _difference(self, original: RecordedDecision, before: Verdict, after: Verdict) -> Difference | None:
        stage, name = after.stage if after.input else before.stage, after.name
        is_alike = (before.codes, before.outcome) == (after.codes, after.outcome)
        if is_alike and before.doubts == after.doubts:  # What is unknown would affect both in the same way.
            return None
        was = _certain_outcome(before) or self._as_recorded(original, before)
        now, given = _certain_outcome(after), original.action.get("arguments")
        if was is None or now is None:
            return Difference("unjudged", stage, name, tuple(sorted(before.doubts | after.doubts)), "", given)
        if was == now:
            return None
        refusal_source = before if was == "refused" else after
        message = refusal_source.decision.explanation() if refusal_source.codes else ""
        change = _OFFER_CHANGES[now] if stage == "offer" else now
        return Difference(change, stage, name, refusal_source.codes, message, given)

    def _as_recorded(self, original: RecordedDecision, verdict: Verdict) -> Outcome | None:
        """Returns the recorded outcome if the policy and its input are unchanged, or else None.

        That outcome is reliable, because it was decided on the real arguments and not on masked ones.
        """
        engine, then = self._simulators[0].engine, original.subject | {"action": original.action}
        # A server's policy may have changed without a new revision.
        is_same_policy = (
            engine.revision != "server" and original.record.get("policy_revision") == engine.revision
        )
        is_whole = "arguments" in original.action and not original.record.get("observed")
        return (
            original.outcome if is_same_policy and is_whole and _is_same_input(verdict.input, then) else None
        )

    def _of_unmatched(self, record: JsonObject) -> list[Difference]:
        """Returns a difference if the two route a refused request differently.

        A request that matched nothing was refused before its user and context were read, so it cannot be
        evaluated.
        """
        if record.get("code") != "DENIED" or not record.get("upstream") or not record.get("path"):
            return []
        names: list[str | None] = [None, None]
        for side, simulator in enumerate(self._simulators):
            with suppress(ProxyError):
                found = simulator.actions.at_mount(
                    record["upstream"], record["method"], record["path"], None, []
                )
                names[side] = found.tool.name if isinstance(found, ToolCall) else found.name
        self.decisions += 1
        before, after = names
        if before == after:
            return []
        return [
            Difference("unjudged", "execute", after or before or "", ("it was refused before it was read",))
        ]


def _either(*several: Taint) -> Taint:
    return any(each[0] for each in several), any(each[1] for each in several)


def _as_observed(verdict: Verdict) -> Verdict:
    """Returns the verdict with only the reasons that observe mode also enforces."""
    binding = (
        _ENFORCED_IN_OBSERVE_MODE | {"BLOCKED_CONTENT"}
        if verdict.stage == "model"
        else _ENFORCED_IN_OBSERVE_MODE
    )
    reasons = [each for each in verdict.decision.reasons if each["code"] in binding]
    return replace(verdict, decision=Decision(not reasons, reasons), doubts={})


def _limits_exceeded(record: JsonObject) -> list[str]:
    """Returns the codes of the limits that would have refused the call, had it not been observed."""
    reasons = (reason for each in record.get("observed", ()) for reason in each.get("reasons", ()))
    return sorted({each["code"] for each in reasons if each["part"] == "limit"})


def _certain_outcome(verdict: Verdict) -> Outcome | None:
    """Returns the verdict's outcome, or None if what the record lacks could change it."""
    is_user_known = not any(each.startswith("the user") for each in verdict.doubts)
    binding = _INDEPENDENT_OF_ARGUMENTS | ABOUT_THE_USER if is_user_known else _INDEPENDENT_OF_ARGUMENTS
    return verdict.outcome if not verdict.doubts or not binding.isdisjoint(verdict.codes) else None


def _is_same_input(rebuilt: JsonObject | None, recorded: JsonObject) -> bool:
    def plain(given: JsonObject) -> JsonObject:
        action = {
            name: each for name, each in given["action"].items() if each and name != "arguments_omitted"
        }
        return given | {"action": action}

    return rebuilt is not None and plain(rebuilt) == plain(recorded)
