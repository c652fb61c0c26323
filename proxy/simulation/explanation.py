"""Explains a verdict part by part: the user, the agent, the context, the action and the operator's rules."""

from collections.abc import Sequence
from dataclasses import dataclass

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.audit import times
from proxy.audit.log import terms
from proxy.config import approvers
from proxy.simulation import recorded_decisions
from proxy.simulation.recorded_decisions import RecordedDecision
from proxy.simulation.simulator import Simulator, Verdict

_PARTS = ("user", "agent", "context", "action", "policy")
_ACTION_FIELDS = ("name", "requested", "upstream", "method", "path", "arguments", "findings", "barred")
_TAINTING = {"untrusted", "instruction_override", "invisible_characters"}
_SHOWN_IF_EMPTY = {
    *(("user", "id"), ("agent", "models"), ("agent", "tools"), ("context", "labels")),
    *(("action", "declared"), ("action", "enabled")),
}


@dataclass(frozen=True)
class HypotheticalCall:
    """A hypothetical call, as an operator describes it."""

    agent: str | None = None
    user: str | None = None
    tenant: str | None = None
    roles: Sequence[str] = ()
    """The roles that the user's JWT would have."""
    tool: str | None = None
    model: str | None = None
    arguments: JsonObject | None = None
    labels: Sequence[str] = ()
    flags: Sequence[str] = ()
    time: str | None = None


async def of_hypothetical(simulator: Simulator, call: HypotheticalCall) -> JsonObject:
    """Returns the explanation of how a hypothetical call would be decided.

    Raises Malformed if the description is not a possible call, and ProxyError if the engine gives no
    decision.
    """
    verdict = await simulator.verdict(_as_if_recorded(simulator, call), is_redacted=False)
    agent, notes = _agent(simulator, call), []
    if call.tool and not simulator.catalog.named(call.tool).is_declared:
        notes.append(f"No descriptor has the name '{call.tool}', so it is judged as an undeclared tool.")
    if call.user and verdict.input and verdict.input["user"]["id"] is None:
        notes.append(f"Agent '{agent}' lacks `trust_user`, so policy takes the user for an anonymous one.")
    return {"mode": simulator.config.mode_of(agent), "decisions": [_of_verdict(verdict)], "notes": notes}


async def of_record(simulator: Simulator, record: JsonObject) -> JsonObject:
    """Returns the explanation of each decision in a record, with the simulator's own verdict under `now`.

    Offers of a tool that were allowed and still are allowed are left out.
    """
    decisions = []
    call = recorded_decisions.of_call(record)
    for original in [call, *recorded_decisions.of_tools(record)] if call else ():
        now = await simulator.verdict(original)
        if original.stage != "offer" or "refused" in (original.outcome, now.outcome):
            given = {name: original.subject[name] for name in ("user", "agent", "context")} | {
                "action": original.action
            }
            reasons = original.recorded["reasons"] + (_outside_policy(record) if original is call else [])
            verdict = "refused" if reasons else original.outcome
            then = _described(original.stage, original.action["name"], verdict, reasons, given)
            today = {"verdict": now.outcome, "reasons": now.decision.reasons, "doubts": sorted(now.doubts)}
            decisions.append(then | {"now": today})
    header = {name: record.get(name) for name in ("request_id", "time", "outcome", "code", "message")}
    return header | {"mode": record.get("mode", "enforce"), "decisions": decisions}


def _outside_policy(record: JsonObject) -> list[JsonObject]:
    """Returns the reasons why a call that policy allowed was refused, or would have been."""
    if record.get("outcome") == "refused" and record["policy"]["allow"] and record["code"] != terms.PENDING:
        part = "limit" if record["status"] == 429 else "action"
        return [{"part": part, "code": record["code"], "message": record["message"]}]
    observed = (each for each in record.get("observed", ()) if each["would"] == "refuse")
    return [
        reason for each in observed for reason in each["reasons"] if reason not in record["policy"]["reasons"]
    ]


def _agent(simulator: Simulator, call: HypotheticalCall) -> str:
    agents = simulator.config.agents
    name = call.agent or simulator.config.default_agent or (next(iter(agents)) if len(agents) == 1 else "")
    if name not in agents:
        raise Malformed(f"name one of the agents: {', '.join(agents)}")
    return name


def _as_if_recorded(simulator: Simulator, call: HypotheticalCall) -> RecordedDecision:
    config, agent = simulator.config, _agent(simulator, call)
    if bool(call.tool) == bool(call.model):
        raise Malformed("name a tool or a model, and not both")
    is_verified = bool(call.roles) or (config.agents[agent].require_jwt and bool(call.user))
    if is_verified and not (call.user and config.jwt):
        raise Malformed(
            "a role comes from a JWT, so it needs a user and a `jwt` section; or list the user in `users`"
        )
    try:
        minute = f"{(times.bound(call.time or '0s') or '')[:16]}:00Z"
    except ValueError as error:
        raise Malformed(str(error)) from None
    context: JsonObject = {
        "time": minute,
        "labels": list(call.labels),
        "flags": list(call.flags),
        "tools_used": [],
        "has_approver": approvers.may_have_admin(config),
    }
    context |= dict.fromkeys(("session", "task", "intent"))
    user: JsonObject = {"roles": list(call.roles), "tenant": call.tenant, "claims": {}}
    record: JsonObject = {
        "request_id": "",
        "agent": agent,
        "user": call.user,
        "tenant": call.tenant,
        "verified": is_verified,
    }
    record["policy"] = {"input": {"user": user, "context": context}}
    if call.tool:
        return RecordedDecision(
            record,
            {"name": call.tool, "arguments": call.arguments, "descriptor": {"declared": False}},
            {},
            "execute",
        )
    provider = next((name for name, each in config.upstreams.items() if each.is_provider), None)
    return RecordedDecision(record, {"name": call.model, "upstream": provider, "findings": []}, {}, "model")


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
    parts = []
    for part in dict.fromkeys([*_PARTS, *(reason["part"] for reason in reasons)]):
        own = [reason for reason in reasons if reason["part"] == part]
        shown = {
            key: each for key, each in facts.get(part, {}).items() if each or (part, key) in _SHOWN_IF_EMPTY
        }
        if given or own:
            parts.append({"part": part, "passes": not own, "facts": shown, "reasons": own})
    held = {"held_because": _why_held(given)} if outcome == "held" else {}
    return {"stage": stage, "name": name, "verdict": outcome, "parts": parts, **held, "input": given}


def _why_held(given: JsonObject) -> list[str]:
    """Returns why a call needs approval.

    The decision says only that a person must confirm, so this reads the input as the stock rules do.
    """
    descriptor, flags = given["action"].get("descriptor", {}), set(given["context"]["flags"])
    causes = {
        "The tool has requires_confirmation.": descriptor.get("requires_confirmation"),
        "It repeats a recent write.": "duplicate" in flags,
        "The conversation is tainted.": flags & _TAINTING and descriptor.get("permission") != "read_only",
    }
    found = [text for text, holds in causes.items() if holds] or ["A `confirm` rule of your own holds."]
    if given["context"].get("has_approver") is False:
        found.append(
            "No admin can approve, so it is refused at once unless the tool has its own `approvers`."
        )
    return found
