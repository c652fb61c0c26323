"""Checks each agent's `run`: its models, its bounds and the steps of its flow."""

import json
from collections.abc import Iterator

from adapters.schemas import json_schema
from proxy.apps.runner.config import END, GIVEN, KINDS, LONGEST_RETENTION, REFERENCE, TOOLS, FlowStep, Run
from proxy.config.document import Location, Problem
from proxy.config.schema import Agent, Config
from proxy.config.sections.routing import AUTO
from proxy.config.validation.routing_checks import callers_key_errors
from proxy.config.validation.tool_checks import names_of
from proxy.config.values import matches_any

_KEYS_OF_KIND = {
    "model": {"output", "next", "otherwise"},
    "tool": {"arguments", "next", "otherwise"},
    "delegate": {"message", "output", "next", "otherwise"},
    "branch": {"cases", "otherwise"},
    "confirm": {"next", "otherwise"},
    "answer": set(),
}


def errors(config: Config) -> Iterator[Problem]:
    for name, agent in config.agents.items():
        if agent.run:
            yield from _of_run(config, agent, agent.run, ("agents", name, "run"))


def _of_run(config: Config, agent: Agent, run: Run, at: Location) -> Iterator[Problem]:
    for key, model in (("model", run.model), ("downgrade", run.downgrade and run.downgrade.to)):
        model = agent.default_model or AUTO if model == AUTO else model
        if model and model not in config.models:
            advice = "give the agent a `default_model`" if model == AUTO else f"list {model!r} under `models`"
            yield Problem((*at, key), f"{advice}, so that the runner knows its upstream")
        elif model and not matches_any(agent.models, model):
            yield Problem((*at, key), f"add {model!r} to the agent's `models`")
        elif model:
            yield from callers_key_errors(config, config.models[model].upstreams, (*at, key))
    if run.total_tokens < 2 * run.answer_tokens:
        yield Problem((*at, "total_tokens"), "allow at least twice `answer_tokens`")
    if run.retention > LONGEST_RETENTION:
        yield Problem((*at, "retention"), "write at most 7d")
    if run.remember and not (config.memory.enabled and matches_any(agent.tools, "memory.put")):
        yield Problem((*at, "remember"), "set `memory.enabled: true`, and grant the agent memory.put")
    if (run.planning == "flow") != bool(run.flow):
        yield Problem((*at, "planning"), "`planning: flow` and a list of steps in `flow` go together")
    ids = [step.id for step in run.flow if step.id]
    for position, step in enumerate(run.flow):
        here = (*at, "flow", position)
        if step.id and (step.id in (END, *GIVEN) or ids.count(step.id) > 1):
            yield Problem((*here, "id"), "this name is taken; choose another")
        yield from _of_step(config, step, ids, here)
        if step.delegate and step.delegate not in agent.delegates_to:
            yield Problem((*here, "delegate"), f"add {step.delegate!r} to the agent's `delegates_to`")
        elif step.delegate in config.agents and not config.agents[step.delegate].run:
            yield Problem((*here, "delegate"), f"give the agent {step.delegate!r} a `run` section")


def _of_step(config: Config, step: FlowStep, ids: list[str], at: Location) -> Iterator[Problem]:
    kinds = [kind for kind in KINDS if getattr(step, kind)]
    if len(kinds) != 1:
        yield Problem(at, f"give exactly one of {', '.join(KINDS)}")
        return
    for key in sorted(step.model_fields_set - {"id", *kinds, *_KEYS_OF_KIND[kinds[0]]}):
        yield Problem((*at, key), f"has no effect on a `{kinds[0]}` step; remove it")
    for target in filter(None, (step.next, step.otherwise, *step.cases.values())):
        if target not in (END, *ids):
            yield Problem(at, f"no step has the id {target!r}; choose from: {', '.join([*ids, END])}")
    templates = json.dumps([getattr(step, kinds[0]), step.arguments, step.message], ensure_ascii=False)
    for path in REFERENCE.findall(templates):
        if path.partition(".")[0] not in (*GIVEN, *ids):
            yield Problem(at, f"{{{{{path}}}}} must start with one of: {', '.join([*GIVEN, *ids])}")
    if step.branch and not (step.cases and REFERENCE.search(step.branch)):
        yield Problem(at, 'write a value such as "{{order.status}}", and the `cases` for it')
    if step.tool and not _can_be_called(config, step.tool):
        yield Problem((*at, "tool"), "name one of `tools` that has an `upstream`, or an MCP server's")
    for path, keyword in json_schema.misspelt(step.output):
        yield Problem((*at, "output", *path), f"unknown keyword; did you mean `{keyword}`?")
    if step.output and step.output.get("type") != "object":
        yield Problem((*at, "output"), "write a JSON Schema with `type: object` and `properties`")
    elif step.output:
        try:
            json_schema.Validator(step.output)
        except json_schema.BadSchema as error:
            yield Problem((*at, "output", *error.path), str(error))


def _can_be_called(config: Config, name: str) -> bool:
    server = config.upstreams.get(name.partition(".")[0])
    is_declared = any(tool.upstream and name in names_of(key, tool) for key, tool in config.tools.items())
    return name not in TOOLS and (is_declared or (server is not None and server.kind == "mcp"))
