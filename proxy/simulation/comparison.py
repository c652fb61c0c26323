"""Where two configurations would decide differently about a recorded call."""

from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

from adapters.json_text import JsonObject
from proxy.errors import ProxyError
from proxy.policy.decision import Decision
from proxy.simulation import questions
from proxy.simulation.questions import Outcome, Question
from proxy.simulation.rebuilding import Use
from proxy.simulation.simulator import Simulator, Verdict

Change = Literal["refused", "held", "allowed", "hidden", "offered", "unjudged"]

_MAX_REMEMBERED = 100_000
_OF_AN_OFFER: dict[Outcome, Change] = {"refused": "hidden", "allowed": "offered"}
_WHATEVER_THE_ARGUMENTS = {
    *("MODEL_NOT_GRANTED", "TOOL_NOT_GRANTED", "TOOL_DENIED", "TOOL_DISABLED", "AGENT_LEVEL_TOO_LOW"),
    *("CONTEXT_LABEL_MISSING", "TAINTED_OUTBOUND", "BARRED_CONTENT"),
}
_OF_THE_USER = {"AGENT_ROLE_REQUIRED", "TOOL_ROLE_REQUIRED", "USER_LEVEL_TOO_LOW", "IDENTITY_REQUIRED"}
_IN_BOTH_MODES = {"UNAUTHENTICATED", "NOT_FOUND", "BAD_REQUEST", "NO_FALLBACK", "BARRED_CONTENT"}

Distrust = tuple[bool, bool]
"""Whether each configuration takes a tool in the call's history for `untrusted`."""
_NEITHER = (False, False)


class Difference(NamedTuple):
    change: Change
    stage: str
    name: str
    why: tuple[str, ...]
    """The codes that refuse it now, or did before. If it cannot be judged, what its record lacks."""
    message: str = ""
    arguments: JsonObject | None = None

    def summary(self) -> JsonObject:
        """Without the message, which may quote an argument."""
        return {"change": self.change, "stage": self.stage, "name": self.name, "why": self.why}


class Comparison:
    def __init__(self, current: Simulator, candidate: Simulator, *, is_redacted: bool = True) -> None:
        self._judges = current, candidate
        self._is_redacted = is_redacted
        self._remembered: dict[object, Distrust] = {}
        self.decisions = 0

    async def differences(self, record: JsonObject) -> list[Difference]:
        """Records must come in their order. Raises a refusal when an engine gives no decision."""
        if (call := questions.of_call(record)) is None:
            return self._of_unmatched(record)
        distrust = self._distrust(record)
        before, after = await self._verdicts(call, distrust)
        found = [self._difference(call, before, after)]
        is_observed = [judge.only_observes(record["agent"]) for judge in self._judges]
        if all(is_observed) or "refused" not in (before.outcome, after.outcome):  # Else no model is asked.
            for each in questions.of_tools(record):
                found.append(self._difference(each, *await self._verdicts(each, distrust)))
        if is_observed == [True, False] and (codes := _limits_passed(record)):
            why = tuple(f"a limit would have said {code}" for code in codes)
            found.append(Difference("unjudged", call.stage, after.name, why))
        return list(filter(None, found))

    def _distrust(self, record: JsonObject) -> Distrust:
        """From its own history, from the call that proposed it, and from its session."""
        used, session = record["policy"]["input"]["context"]["tools_used"], record.get("session")
        session_key = session and (record["agent"], record.get("tenant"), record["user"], session)
        inherited = (self._remembered.get(key, _NEITHER) for key in (record.get("proposed_by"), session_key))
        distrust = _either(self._distrusted(used), *inherited)
        if record.get("proposals"):
            self._remember(record["request_id"], distrust)
        if session:
            has_run = record.get("kind") == "tool" and record.get("outcome") != "refused"
            own = self._distrusted([record["name"]]) if has_run else _NEITHER
            self._remember(session_key, _either(distrust, own))
        return distrust

    def _distrusted(self, tools: list[str]) -> Distrust:
        current, candidate = self._judges
        return current.distrusts_any(tools), candidate.distrusts_any(tools)

    def _remember(self, key: object, distrust: Distrust) -> None:
        if any(distrust):
            self._remembered[key] = distrust
            if len(self._remembered) > _MAX_REMEMBERED:
                del self._remembered[next(iter(self._remembered))]

    async def _verdicts(self, question: Question, distrust: Distrust) -> list[Verdict]:
        """Where only one of the two enforces, what counts is what each would do, not what it would say."""
        self.decisions += 1
        verdicts = [
            await judge.verdict(
                question, is_redacted=self._is_redacted, is_untrusted=own if any(distrust) else None
            )
            for judge, own in zip(self._judges, distrust, strict=True)
        ]
        is_observed = [judge.only_observes(question.record["agent"]) for judge in self._judges]
        if sum(is_observed) == 1:
            verdicts[is_observed.index(True)] = _as_observed(verdicts[is_observed.index(True)])
        return verdicts

    def _difference(self, question: Question, before: Verdict, after: Verdict) -> Difference | None:
        stage, name = after.stage if after.input else before.stage, after.name
        is_alike = (before.codes, before.outcome) == (after.codes, after.outcome)
        if is_alike and before.doubts == after.doubts:  # What is unknown would sway both in the same way.
            return None
        was = _certain(before) or self._as_recorded(question, before)
        now, given = _certain(after), question.action.get("arguments")
        if was is None or now is None:
            return Difference("unjudged", stage, name, tuple(sorted(before.doubts | after.doubts)), "", given)
        if was == now:
            return None
        telling = before if was == "refused" else after
        message = telling.decision.explanation() if telling.codes else ""
        change = _OF_AN_OFFER[now] if stage == "offer" else now
        return Difference(change, stage, name, telling.codes, message, given)

    def _as_recorded(self, question: Question, verdict: Verdict) -> Outcome | None:
        """The real arguments were judged at the time, and that stands if all else is as it was then."""
        engine, then = self._judges[0].engine, question.subject | {"action": question.action}
        # A server's policy may have changed without a new revision.
        is_same_policy = (
            engine.revision != "server" and question.record.get("policy_revision") == engine.revision
        )
        is_whole = "arguments" in question.action and not question.record.get("observed")
        return question.outcome if is_same_policy and is_whole and _alike(verdict.input, then) else None

    def _of_unmatched(self, record: JsonObject) -> list[Difference]:
        """A request that matched nothing was refused before its user and its context were read."""
        if record.get("code") != "DENIED" or not record.get("upstream") or not record.get("path"):
            return []
        names: list[str | None] = [None, None]
        for side, judge in enumerate(self._judges):
            with suppress(ProxyError):
                found = judge.actions.at_mount(record["upstream"], record["method"], record["path"], None, [])
                names[side] = found.tool.name if isinstance(found, Use) else found.name
        self.decisions += 1
        before, after = names
        if before == after:
            return []
        return [
            Difference("unjudged", "execute", after or before or "", ("it was refused before it was read",))
        ]


def _either(*several: Distrust) -> Distrust:
    return any(each[0] for each in several), any(each[1] for each in several)


def _as_observed(verdict: Verdict) -> Verdict:
    binding = _IN_BOTH_MODES | {"BLOCKED_CONTENT"} if verdict.stage == "model" else _IN_BOTH_MODES
    reasons = [each for each in verdict.decision.reasons if each["code"] in binding]
    return replace(verdict, decision=Decision(not reasons, reasons), doubts={})


def _limits_passed(record: JsonObject) -> list[str]:
    reasons = (reason for each in record.get("observed", ()) for reason in each.get("reasons", ()))
    return sorted({each["code"] for each in reasons if each["part"] == "limit"})


def _certain(verdict: Verdict) -> Outcome | None:
    is_user_known = not any(each.startswith("the user") for each in verdict.doubts)
    binding = _WHATEVER_THE_ARGUMENTS | _OF_THE_USER if is_user_known else _WHATEVER_THE_ARGUMENTS
    return verdict.outcome if not verdict.doubts or not binding.isdisjoint(verdict.codes) else None


def _alike(rebuilt: JsonObject | None, recorded: JsonObject) -> bool:
    def plain(given: JsonObject) -> JsonObject:
        action = {
            name: each for name, each in given["action"].items() if each and name != "arguments_omitted"
        }
        return given | {"action": action}

    return rebuilt is not None and plain(rebuilt) == plain(recorded)
