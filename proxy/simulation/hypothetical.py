"""Writes a call that an operator describes as if it had been recorded, so that it can be evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.audit import times
from proxy.config import approvers
from proxy.config.schema import Config
from proxy.simulation.recorded_decisions import RecordedDecision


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
    data_labels: Sequence[str] = ()


def agent_named(config: Config, given: str | None) -> str:
    """Returns the agent that makes a described call. Raises Malformed if there is no such agent."""
    agents = config.agents
    name = given or config.default_agent or (next(iter(agents)) if len(agents) == 1 else "")
    if name not in agents:
        raise Malformed(f"name one of the agents: {', '.join(agents)}")
    return name


def record_of(config: Config, call: HypotheticalCall) -> JsonObject:
    """Returns a record with the call's caller and context, but no action. Raises Malformed."""
    agent = agent_named(config, call.agent)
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
    return {
        "request_id": "",
        "agent": agent,
        "user": call.user,
        "tenant": call.tenant,
        "verified": is_verified,
        "policy": {"input": {"user": user, "context": context}},
    }


def decision_on(config: Config, call: HypotheticalCall) -> RecordedDecision:
    """Returns the call as a recorded decision. Raises Malformed if the description is no possible call."""
    agent_named(config, call.agent)
    if bool(call.tool) == bool(call.model):
        raise Malformed("name a tool or a model, and not both")
    record = record_of(config, call)
    if call.tool:
        action = {"name": call.tool, "arguments": call.arguments, "descriptor": {"declared": False}}
        return RecordedDecision(record, action, {}, "execute")
    provider = next((name for name, each in config.upstreams.items() if each.is_provider), None)
    return RecordedDecision(record, {"name": call.model, "upstream": provider, "findings": []}, {}, "model")
