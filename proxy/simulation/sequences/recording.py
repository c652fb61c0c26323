"""Checks a step against the configuration, and writes it as the record that a sidecar would have made.

A misspelt name would be refused like any call that is not granted, and so would pass a test that expects a
refusal. Each name must therefore be known.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.audit import times
from proxy.config import data_labels
from proxy.config.sections.routing import AUTO
from proxy.config.spelling import nearest
from proxy.config.values import matches_any
from proxy.simulation import hypothetical
from proxy.simulation.hypothetical import HypotheticalCall
from proxy.simulation.recorded_decisions import RecordedDecision
from proxy.simulation.sequences.steps import Step
from proxy.simulation.simulator import Simulator, Verdict
from proxy.simulation.state.labels import searched_labels
from proxy.tools.catalog import Tool

_ENDINGS: dict[str, JsonObject] = {
    "ok": {"outcome": "ok", "status": 200},
    "declined": {"outcome": "failed", "status": 400, "code": "INVALID_ARGUMENTS"},
    "failed": {"outcome": "failed", "status": 500, "may_have_run": True},
    "unknown": {"outcome": "unknown"},
}


@dataclass(frozen=True)
class Call:
    """A step whose names have been looked up."""

    simulator: Simulator
    step: Step
    agent: str
    tool: Tool | None
    stage: str
    """`model`, or the stage of the tool."""

    @property
    def tenant(self) -> str | None:
        listed = self.simulator.config.users.get(self.step.user or "")
        return (listed and listed.tenant) or self.step.tenant

    @property
    def is_observed(self) -> bool:
        return (self.step.mode or self.simulator.config.mode_of(self.agent)) == "observe"

    def record(self, request_id: str, now: float, tools_shown: list[str], failures: int) -> JsonObject:
        """Returns the record of the call, or of the model request in which a tool is offered or proposed."""
        step, time = self.step, times.of_epoch(now)
        described = HypotheticalCall(
            self.agent, step.user, self.tenant, step.roles, labels=step.labels, flags=step.flags, time=time
        )
        record = hypothetical.record_of(self.simulator.config, described)
        given, action = record["policy"]["input"], self._action(self.stage)
        given["user"]["claims"] = step.claims
        record["verified"] |= bool(step.claims)
        given["context"] |= {"session": step.session, "task": step.task, "intent": step.intent}
        if self.stage != "execute":
            given["context"] |= {"tools_used": tools_shown, "steps": len(tools_shown), "failures": failures}
            record["proposals"], action = [action] * (self.stage == "propose"), self._action("model")
        given["context"]["findings"], given["action"] = step.findings, action
        record |= {"request_id": request_id, "session": step.session, "result": step.result}
        record |= {"kind": action["kind"], "name": action["name"], "result_labels": self._result_labels()}
        return record | _ENDINGS[step.outcome if self.stage in ("execute", "model") else "ok"]

    def _action(self, stage: str) -> JsonObject:
        step = self.step
        if stage == "model":
            return {"kind": "model", "name": step.model, "upstream": self._mount, "findings": step.findings}
        action: JsonObject = {"kind": "tool", "name": step.tool, "descriptor": {"declared": False}}
        return (
            action if stage == "offer" else action | {"arguments": step.arguments, "findings": step.findings}
        )

    @property
    def _mount(self) -> str | None:
        upstreams = self.simulator.config.upstreams
        providers = [name for name, each in upstreams.items() if each.is_provider]
        return self.step.upstream or (providers[0] if len(providers) == 1 else None)

    def _result_labels(self) -> list[str]:
        """Returns the labels of a built-in tool's result. A search finds a passage in each collection."""
        if self.step.result_labels is not None or not (self.tool and self.tool.name == "memory.search"):
            return self.step.result_labels or []
        return sorted(searched_labels(self.simulator.config, self.agent, self.step.arguments))

    def decisions(self, record: JsonObject) -> Iterator[RecordedDecision | None]:
        """Yields what policy is asked, in order. None stands for a request to a model that has no name."""
        allowed = {"allow": True, "reasons": []}
        if self.stage != "execute":
            action = record["policy"]["input"]["action"]
            yield RecordedDecision(record, action, allowed, "model") if self.step.model else None
        if self.tool:
            yield RecordedDecision(record, self._action(self.stage), allowed, self.stage)

    def require_reached_policy(self, verdict: Verdict) -> None:
        """Raises Malformed if the verdict shows that the step itself is mistaken."""
        if verdict.action is None and "BOUND_ARGUMENT" not in verdict.codes:
            raise Malformed(
                f"a sidecar would refuse it before policy is asked. {verdict.decision.explanation()}"
            )
        if verdict.action and verdict.action.kind == "model" and verdict.action.upstream is None:
            raise Malformed(f"`models` does not list '{verdict.name}', so name its `upstream`")


def call_of(simulator: Simulator, step: Step) -> Call:
    """Returns the step with its names looked up. Raises Malformed for one that the configuration lacks."""
    config, catalog = simulator.config, simulator.catalog
    agent = hypothetical.agent_named(config, step.agent)
    for name in filter(None, [step.tool, *(step.conversation or ())]):
        if not (step.undeclared or catalog.named(name).is_declared):
            known = (each.name for each in catalog.declared)
            raise Malformed(f"no descriptor has the name '{name}'{_advice(name, known)}")
    if step.model and not (step.undeclared or _is_known_model(simulator, step.model)):
        advice = _advice(step.model, config.models)
        raise Malformed(f"the configuration does not name the model '{step.model}'{advice}")
    if step.claims and not (step.user and config.jwt):
        raise Malformed("a claim comes from a JWT, so it needs a user and a `jwt` section")
    if step.upstream and step.upstream not in config.upstreams:
        raise Malformed(f"there is no upstream '{step.upstream}'")
    if unknown := set(step.result_labels or ()) - data_labels.given_in(config):
        raise Malformed(f"no tool or collection has the data label '{min(unknown)}'")
    tool = catalog.named(step.tool) if step.tool else None
    if step.result_labels and not (tool and tool.is_built_in):
        raise Malformed("only a built-in tool takes `result_labels`; any other has those of its descriptor")
    return Call(simulator, step, agent, tool, _stage_of(step, tool))


def _stage_of(step: Step, tool: Tool | None) -> str:
    if tool is None:
        if not step.model:
            raise Malformed("name a `tool` or a `model`")
        return "model"
    stage = step.stage or ("execute" if tool.server and not step.model else "propose")
    if stage == "execute" and step.model:
        raise Malformed("a `model` has no part in a call at the stage `execute`")
    if stage == "execute" and not tool.server:
        raise Malformed(f"'{tool.name}' has no upstream, so Sidegate sees only its proposal")
    return stage


def _is_known_model(simulator: Simulator, name: str) -> bool:
    config = simulator.config
    routed = (each for route in config.routes for each in route.when.model or ())
    patterns = [*routed, *(each for agent in config.agents.values() for each in agent.models)]
    return name == AUTO or name in config.models or matches_any(patterns, name)


def _advice(name: str, known: Iterable[str]) -> str:
    meant = nearest(name, known, cutoff=0.75)
    return (f"; did you mean '{meant}'?" if meant else ".") + ' To play it anyway, add `"undeclared": true`.'
