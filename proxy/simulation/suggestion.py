"""Works out the least privilege that each agent needs for the calls that it was seen to make."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from adapters.json_text import JsonObject
from adapters.openapi.names import snake_case
from adapters.schemas import json_schema
from proxy.config.schema import Config
from proxy.config.sections.identity import LEVELS, Level
from proxy.config.sections.routing import AUTO
from proxy.simulation import recorded_decisions
from proxy.simulation.endpoints import Endpoint, Endpoints, Shape
from proxy.simulation.recorded_decisions import RecordedDecision, chain_of
from proxy.tools import output_tools
from proxy.tools.catalog import Catalog, spelling_for_models

MAX_NAMES = 5000
_FIXED_BY_A_GRANT = {"MODEL_NOT_GRANTED", "TOOL_NOT_GRANTED", "AGENT_LEVEL_TOO_LOW", "USER_LEVEL_TOO_LOW"}
_FIXED_BY_A_GRANT |= {"UNMATCHED_REQUEST"}
_INJECTED = {"instruction_override", "invisible_characters"}
# A name comes from a caller or a model. In a grant, `*` is a wildcard, and `${...}` reads the environment.
_PLAIN_NAME = re.compile(r"[^*$\[\]]+")
_TOOL_NAME = re.compile(r"[\w.:/-]{1,128}")
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


@dataclass
class Needs:
    """The grants that one agent needs. Models and tools are counted by how often they were used."""

    models: Counter[str] = field(default_factory=Counter)
    tools: Counter[str] = field(default_factory=Counter)
    offered: set[str] = field(default_factory=set)
    """The tools that were offered to a model but never called."""
    level: int = 0
    """The highest permission that a tool needed, as an index into LEVELS."""

    def add(self, other: "Needs") -> None:
        self.models.update(other.models)
        self.tools.update(other.tools)
        self.offered |= other.offered
        self.level = max(self.level, other.level)


class Suggestion:
    """The grants, tool descriptors and passthrough paths that would cover the recorded calls."""

    def __init__(
        self, config: Config, records: Iterable[JsonObject], *, keeps_offered: bool, only: str | None = None
    ) -> None:
        """With `only`, it covers the calls of that agent and of its delegates, and grants to no other."""
        self._config = config
        self._catalog = Catalog(config, {})
        self._endpoints = Endpoints()
        self._undeclared: defaultdict[str, Shape] = defaultdict(Shape)
        self._described: set[tuple[str, str, str]] = set()
        self.calls = 0
        self._chains: defaultdict[tuple[str, ...], Needs] = defaultdict(Needs)
        self.tools: dict[str, JsonObject] = {}
        self.passthrough: defaultdict[str, set[str]] = defaultdict(set)
        self.left_out: Counter[tuple[str, str, str]] = Counter()
        """The number of calls that get no grant, by agent, name and reason."""
        for record in records:
            is_wanted = record.get("agent") in config.agents and only in (None, *chain_of(record))
            if is_wanted and (call := recorded_decisions.of_call(record)):
                self._read(record, call)
        for endpoint in self._endpoints:
            self._describe(endpoint)
        self.agents = self._needs_of_agents(only)
        self._declare_the_rest()
        self._respell_needs()
        self._grant_what_runs_need()
        if keeps_offered:
            self._grant_offered()

    def _needs_of_agents(self, only: str | None) -> dict[str, Needs]:
        """Returns the needs of each agent that made a call. A delegator needs what its delegates used too."""
        agents = {chain[-1]: Needs() for chain in self._chains if only in (None, chain[-1])}
        for chain, needs in self._chains.items():
            for name in agents.keys() & chain:
                agents[name].add(needs)
        return agents

    def _declare_the_rest(self) -> None:
        """Declares the tools that models called, and that no descriptor or endpoint accounts for."""
        self.tools |= {
            name: {} if shape.unread else {"parameters": shape.schema([])}
            for name, shape in sorted(self._undeclared.items())
            if _TOOL_NAME.fullmatch(name)
            and not self._stands_for_a_declared_tool(name)
            and ("." not in name or spelling_for_models(name) not in self._undeclared)
        }

    def _stands_for_a_declared_tool(self, name: str) -> bool:
        """Returns whether the tool has a descriptor's totals, labels and guards, which its own would end."""
        tool = self._catalog.named(name)
        return bool(self._catalog.behind_a_prefix(tool) or tool.settings.model_fields_set)

    def _respell_needs(self) -> None:
        """Replaces a model's spelling of each new tool with that tool's own name."""
        by_spelling = {spelling_for_models(name): name for name in self.tools}
        for needs in self.agents.values():
            for name in [name for name in needs.tools if by_spelling.get(name, name) != name]:
                needs.tools[by_spelling[name]] += needs.tools.pop(name)
            needs.offered = {by_spelling.get(name, name) for name in needs.offered} - needs.tools.keys()

    def _grant_what_runs_need(self) -> None:
        """Keeps the grants without which an agent's `run` section would not load, used or not."""
        for name, needs in self.agents.items():
            agent = self._config.agents[name]
            if (run := agent.run) is None:
                continue
            for model in (run.model, run.downgrade and run.downgrade.to):
                if model := agent.default_model if model == AUTO else model:
                    needs.models[model] += 0
            if run.remember:
                self._grant(needs, "memory.put", self._permission("memory.put"), calls=0)

    def _grant_offered(self) -> None:
        for needs in self.agents.values():
            for name in sorted(needs.offered):
                self._grant(needs, name, self._permission(name), calls=0)
            needs.offered.clear()

    def _read(self, record: JsonObject, call: RecordedDecision) -> None:
        self.calls += 1
        needs, action = self._chains[chain_of(record)], call.action
        if not self._is_worth_granting(call):
            return
        if call.stage == "model":
            tried = [
                each["model"] for each in record.get("route", {}).get("attempts", ()) if "status" in each
            ]
            needs.models.update({action["name"], *filter(_PLAIN_NAME.fullmatch, tried)})
        elif call.stage == "execute":
            self._use_tool(needs, call)
        elif action["name"].endswith(".passthrough"):
            self._use_passthrough(needs, record, call)
        elif action.get("upstream_kind") == "mcp" and not action["descriptor"].get("discovery"):
            self._grant(needs, action["name"], "read_only")
        for each in recorded_decisions.of_tools(record):
            if self._is_output(each) or not self._is_worth_granting(each):
                continue
            if each.stage == "propose":
                self._use_tool(needs, each)
            elif len(needs.offered) < MAX_NAMES:
                needs.offered.add(each.action["name"])

    def _is_output(self, original: RecordedDecision) -> bool:
        """Returns whether the tool is an output tool, which needs no grant and must stay undeclared."""
        agent, tool = (
            self._config.agents[original.record["agent"]],
            self._catalog.named(original.action["name"]),
        )
        return output_tools.is_output(output_tools.as_used_by(agent, tool))

    def _is_worth_granting(self, original: RecordedDecision) -> bool:
        """Returns whether a decision should lead to a grant. If not, it records the reason."""
        record, name = original.record, original.action["name"]
        needs, is_own = self._chains[chain_of(record)], original.stage not in ("offer", "propose")
        if codes := {each["code"] for each in original.recorded["reasons"]} - _FIXED_BY_A_GRANT:
            why = ", ".join(sorted(codes))
        elif not original.recorded["allow"] and record.get("mode") != "observe":
            why = "it was refused"
        elif original.stage != "model" and not _INJECTED.isdisjoint(original.subject["context"]["flags"]):
            why = "its conversation was flagged"
        elif is_own and record.get("status") in (404, 405) and original.stage != "execute":
            why = f"the upstream answered {record['status']}"
        elif not _PLAIN_NAME.fullmatch(name):
            why = "its name is masked, or would be read as a pattern"
        elif max(len(needs.models), len(needs.tools)) >= MAX_NAMES:
            why = f"there are more than {MAX_NAMES} names"
        else:
            return True
        if original.stage != "offer":
            self._leave_out(
                record, f"{record['method']} {record['path']}" if original.stage == "request" else name, why
            )
        return False

    def _leave_out(self, record: JsonObject, name: str, why: str) -> None:
        agent = record["agent"]
        has_room = (agent, name, why) in self.left_out or len(self.left_out) < MAX_NAMES
        self.left_out[agent, name if has_room else "others", why] += 1

    def _permission(self, name: str) -> Level:
        return self.tools.get(name, {}).get("permission") or self._catalog.named(name).settings.permission

    def _grant(self, needs: Needs, name: str, permission: Level, calls: int = 1) -> None:
        needs.tools[name] += calls
        needs.level = max(needs.level, LEVELS.index(permission))

    def _use_tool(self, needs: Needs, original: RecordedDecision) -> None:
        tool, given = self._catalog.named(original.action["name"]), original.action.get("arguments")
        self._grant(needs, tool.name, tool.settings.permission)
        if not tool.is_declared and tool.server is None:
            types = given and {
                name: "" if recorded_decisions.is_masked(each) else json_schema.type_of(each)
                for name, each in given.items()
            }
            self._undeclared[tool.name].add(types)

    def _use_passthrough(self, needs: Needs, record: JsonObject, call: RecordedDecision) -> None:
        action = call.action
        if (upstream := self._config.upstreams.get(action["upstream"])) is None:
            self._leave_out(record, action["name"], "its upstream is gone")
        elif not upstream.passes_through(action["path"]):
            if not self._endpoints.add(record, action):
                self._leave_out(record, action["name"], "it has too many paths")
        elif not upstream.is_provider:
            self._grant(needs, action["name"], action["descriptor"]["permission"])

    def _describe(self, endpoint: Endpoint) -> None:
        upstream = self._config.upstreams[endpoint.upstream]
        permission: Level = (
            "read_only" if endpoint.method in ("GET", "OPTIONS") and upstream.kind == "http" else "execution"
        )
        is_a_tool = upstream.kind == "http" and not endpoint.shape.unread and endpoint.method in _METHODS
        if why := self._why_not_described(endpoint, is_a_tool):
            request = f"{endpoint.method} /{endpoint.upstream}{endpoint.template}"
            for chain, calls in endpoint.chains.items():
                self.left_out[chain[-1], request, why] += calls
            return
        if is_a_tool:
            name = self._name_for(endpoint)
            self._described.add(endpoint.lenient_route)
            self.tools[name] = {
                "upstream": endpoint.upstream,
                "request": f"{endpoint.method} {endpoint.template}",
                "permission": permission,
                "parameters": endpoint.shape.schema(endpoint.in_path),
            }
        else:  # As a tool, it would be refused for a body that cannot be read.
            name = f"{endpoint.upstream}.passthrough"
            self.passthrough[endpoint.upstream].add(endpoint.template)
        for chain, calls in endpoint.chains.items() if not upstream.is_provider else ():
            self._grant(self._chains[chain], name, permission, calls)

    def _why_not_described(self, endpoint: Endpoint, is_a_tool: bool) -> str | None:
        if is_a_tool and endpoint.lenient_route in self._described:
            return "it differs from a commoner path only in case or a final slash"
        if not is_a_tool and endpoint.in_path:
            return (
                "it cannot be inspected, and a `passthrough` with * would open every path and method below it"
            )
        return None

    def _name_for(self, endpoint: Endpoint) -> str:
        """Returns an unused tool name for an endpoint.

        A model's undeclared tool of the same spelling is merged with it, but only if its arguments would
        fit.
        """
        stem = f"{snake_case(endpoint.upstream)}.{endpoint.action}"
        name, number = stem, 1
        while True:
            spelling = spelling_for_models(name)
            is_taken = name in self.tools or self._catalog.named(spelling).is_declared
            twin = self._undeclared.get(spelling)
            if not is_taken and (twin is None or endpoint.accepts(twin)):
                self._undeclared.pop(spelling, None)
                return name
            number += 1
            name = f"{stem}_{number}"
