"""Explains a verdict part by part: the user, the agent, the context, the action and the operator's rules."""

import math
import time
from collections.abc import Sequence

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.audit.log import terms
from proxy.policy import confirmations, history
from proxy.simulation import hypothetical, recorded_decisions, timeline
from proxy.simulation.hypothetical import HypotheticalCall
from proxy.simulation.simulator import RESPONSE, Simulator, Verdict, as_observed
from proxy.simulation.state.simulated_call import SimulatedCall

_PARTS = ("user", "agent", "context", "action", "policy")
_ACTION_FIELDS = ("name", "requested", "upstream", "method", "path", "arguments", "findings", "barred")
_OF_EARLIER_CALLS = ("totals", "history")
_TAINTING = {"untrusted", "instruction_override", "invisible_characters"}
_SHOWN_IF_EMPTY = {
    *(("user", "id"), ("agent", "models"), ("agent", "tools"), ("context", "labels")),
    *(("action", "declared"), ("action", "enabled")),
}


async def of_hypothetical(simulator: Simulator, call: HypotheticalCall) -> JsonObject:
    """Returns the explanation of how a hypothetical call would be decided.

    Raises Malformed if the description is not a possible call, and ProxyError if the engine gives no
    decision.
    """
    original, state = hypothetical.decision_on(simulator.config, call), simulator.new_state()
    if unknown := set(call.data_labels) - state.labels.given:
        raise Malformed(f"no tool or collection has the data label '{min(unknown)}'")
    simulated = SimulatedCall(state, original.record, time.time(), is_redacted=False)
    simulated.inherit(set(call.data_labels))
    verdict = await simulator.verdict(original, simulated, is_redacted=False)
    agent, notes = original.record["agent"], []
    if verdict.claims or any(simulator.engine.may_read(each, verdict.action) for each in history.MEMBERS):
        notes.append("It is judged as a first call: no earlier one is in its totals or its history.")
    if call.tool and not simulator.catalog.named(call.tool).is_declared:
        notes.append(f"No descriptor has the name '{call.tool}', so it is judged as an undeclared tool.")
    if call.user and verdict.input and verdict.input["user"]["id"] is None:
        notes.append(f"Agent '{agent}' lacks `trust_user`, so policy takes the user for an anonymous one.")
    mode = _mode(simulator.config.mode_of(agent), is_refused=as_observed(verdict).outcome == "refused")
    return mode | {"decisions": [_of_verdict(verdict)], "notes": notes}


async def of_record(simulator: Simulator, record: JsonObject) -> JsonObject:
    """Returns the explanation of each decision in a record, with the simulator's own verdict under `now`.

    Offers of a tool that were allowed and still are allowed are left out.
    """
    decisions = []
    call = recorded_decisions.of_call(record)
    simulated = _as_it_began(simulator, record) if call else None
    others = [recorded_decisions.of_response(call), *recorded_decisions.of_tools(record)] if call else []
    for original in filter(None, [call, *others]):
        assert simulated is not None
        now = await simulator.verdict(original, simulated)
        if original.stage != "offer" or "refused" in (original.outcome, now.outcome):
            given = {name: original.subject[name] for name in ("user", "agent")}
            given |= {"context": original.context, "action": original.action}
            reasons = original.recorded["reasons"] + (_outside_policy(record) if original is call else [])
            verdict = "refused" if reasons else original.outcome
            stage = RESPONSE if original.response_flags else original.stage
            then = _described(stage, original.action["name"], verdict, reasons, given)
            then |= _approval(original.recorded.get("confirm_reasons", ()), given, is_held=verdict == "held")
            if sources := _label_sources(record):
                then["label_sources"] = sources
            today = {"verdict": now.outcome, "reasons": now.decision.reasons, "doubts": sorted(now.doubts)}
            decisions.append(then | {"now": today})
    header = {name: record.get(name) for name in ("request_id", "time", "outcome", "code", "message")}
    mode = _mode(record.get("mode", "enforce"), is_refused=record.get("outcome") == "refused")
    return header | mode | {"decisions": decisions}


def _mode(mode: str, *, is_refused: bool) -> JsonObject:
    """Returns the mode, and whether the verdict holds in it, since observe mode enforces some refusals."""
    return {"mode": mode, "enforced": mode == "enforce" or is_refused}


def _as_it_began(simulator: Simulator, record: JsonObject) -> SimulatedCall:
    """Returns the call with the totals, history and labels that its record has. Any others are in doubt."""
    policy, context = record["policy"], record["policy"]["input"]["context"]
    is_same_policy = record.get("policy_revision") == simulator.engine.revision
    if is_same_policy or "history" in context or context["tools_used"]:  # So the history was kept.
        record = record | {"policy": {"conversation": context} | policy}
    state = simulator.new_state(complete_since=math.inf)
    return SimulatedCall(state, record, timeline.began_at(record), is_redacted=True)


def _label_sources(record: JsonObject) -> list[str]:
    return [
        f"'{each['name']}' came from {each['source']}"
        + ("." if each["request_id"] in ("", record["request_id"]) else f" in request {each['request_id']}.")
        for each in record.get("label_sources", ())
    ]


def _outside_policy(record: JsonObject) -> list[JsonObject]:
    """Returns the reasons why a call that policy allowed was refused, or would have been."""
    is_allowed = record["policy"]["allow"] and record.get("response_policy", {}).get("allow", True)
    if record.get("outcome") == "refused" and is_allowed and record["code"] != terms.PENDING:
        part = "limit" if record["status"] == 429 else "action"
        return [{"part": part, "code": record["code"], "message": record["message"]}]
    observed = (each for each in record.get("observed", ()) if each["would"] == "refuse")
    of_policy = [*record["policy"]["reasons"], *record.get("response_policy", {}).get("reasons", ())]
    return [reason for each in observed for reason in each["reasons"] if reason not in of_policy]


def _of_verdict(verdict: Verdict) -> JsonObject:
    decision = verdict.decision
    described = _described(
        verdict.stage, verdict.name, verdict.outcome, decision.reasons, verdict.input or {}
    )
    directions = (
        ("to_upstream", "to_caller") if verdict.stage == "model" else ("tool_arguments", "tool_results")
    )
    actions = {
        name: dict(kinds)
        for name, kinds in decision.redaction_actions.items()
        if name in directions and kinds
    }
    fields = {each.path: each.action for each in decision.fields}
    described |= _approval(decision.confirm_reasons, verdict.input or {}, is_held=verdict.outcome == "held")
    return described | {
        "redact": actions | ({"fields": fields} if fields else {}),
        "doubts": sorted(verdict.doubts),
    }


def _described(
    stage: str, name: str, outcome: str, reasons: list[JsonObject], given: JsonObject
) -> JsonObject:
    action = given.get("action", {})
    facts = {part: given.get(part, {}) for part in _PARTS}
    facts["action"] = {key: action.get(key) for key in _ACTION_FIELDS} | action.get("descriptor", {})
    facts["action"]["pin"] = action.get("pin", {}).get("state")
    # These have rows of their own, and a history is shown even if it is empty.
    earlier = {name: facts["context"][name] for name in _OF_EARLIER_CALLS if name in facts["context"]}
    facts["context"] = {name: each for name, each in facts["context"].items() if name not in earlier}
    parts = []
    for part in dict.fromkeys([*_PARTS, *(reason["part"] for reason in reasons)]):
        own = [reason for reason in reasons if reason["part"] == part]
        shown = {
            key: each for key, each in facts.get(part, {}).items() if each or (part, key) in _SHOWN_IF_EMPTY
        }
        if given or own:
            parts.append({"part": part, "passes": not own, "facts": shown, "reasons": own})
    return {"stage": stage, "name": name, "verdict": outcome, "parts": parts, **earlier, "input": given}


def _approval(reasons: Sequence[JsonObject], given: JsonObject, *, is_held: bool) -> JsonObject:
    """Returns why a call needed approval. One that did not get it was refused, and keeps its reasons."""
    if not (is_held or (reasons and given["action"].get("stage") != "offer")):
        return {}
    found = list(map(_as_sentence, reasons)) or _stock_causes(given)
    if given["context"].get("has_approver") is False and not any("approvers" in each for each in reasons):
        found.append(
            "No admin can approve, so it is refused at once unless the tool has its own `approvers`."
        )
    return {"held_because": found, "confirm_reasons": list(reasons)}


def _as_sentence(reason: JsonObject) -> str:
    sentence = f"{reason['code']}: {confirmations.explanation_of([reason])}"
    if "approvers" not in reason:
        return sentence
    group = confirmations.ApproverGroup.of(reason["approvers"])
    return f"{sentence} It needs the approval of {group.described() or 'a group that has nobody'}."


def _stock_causes(given: JsonObject) -> list[str]:
    """Returns why the stock rules would hold the call, for a record that has no `confirm_reasons`."""
    descriptor, flags = given["action"].get("descriptor", {}), set(given["context"]["flags"])
    causes = {
        "The tool has requires_confirmation.": descriptor.get("requires_confirmation"),
        "It repeats a recent write.": "duplicate" in flags,
        "The conversation is tainted.": flags & _TAINTING and descriptor.get("permission") != "read_only",
    }
    return [text for text, holds in causes.items() if holds] or ["A `confirm` rule of your own holds."]
