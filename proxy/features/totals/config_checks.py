"""Finds totals that would count nothing, since a rule on such a total never refuses a call."""

from collections.abc import Iterator

from adapters.schemas import shared_schemas
from adapters.tools.http_requests import PARAMETER
from proxy.config import spelling
from proxy.config.document import Location, Problem
from proxy.config.schema import Config
from proxy.config.sections.totals import Total
from proxy.config.validation.name_rules import Rule
from proxy.config.validation.selector_checks import empty_selectors, unmatched_patterns
from proxy.config.validation.tool_checks import names_of
from proxy.config.validation.tool_fields import unknown_field
from proxy.config.values import matches_any

NAME_RULES = {Total: {"sum": Rule(spelling.MEMBER, "properties")}}
MAX_WINDOW = 400 * 86400.0


def errors(config: Config) -> Iterator[Problem]:
    for name, total in config.totals.items():
        at: Location = ("totals", name)
        yield from empty_selectors(total, at)
        named = {*total.per, *(key for key, value in total.only or () if value)}
        if "model" in named and (total.sum or named & {"tool", "access"}):
            yield Problem(at, "a call to a model has no tool and no arguments; write two totals")
        if total.window > MAX_WINDOW:
            yield Problem((*at, "window"), "write at most 400d")
        yield from _mistyped_tools(config, total, at)
        yield from _mistyped_amount(config, total, at)


def warnings(config: Config) -> Iterator[Problem]:
    for name, total in config.totals.items():
        yield from unmatched_patterns(config, total, ("totals", name))


def _mistyped_tools(config: Config, total: Total, at: Location) -> Iterator[Problem]:
    """Yields an error for a tool that no agent could call, or that nearly is a declared one."""
    declared = [name for key, tool in config.tools.items() for name in names_of(key, tool)]
    grants = [pattern for agent in config.agents.values() for pattern in agent.tools]
    for pattern in total.only.tool if total.only else ():
        if (
            "*" in pattern
            or pattern in grants
            or any(spelling.restricts([pattern], each) for each in declared)
        ):
            continue
        server = config.upstreams.get(pattern.partition(".")[0])
        close = None if server and server.kind == "mcp" else spelling.nearest(pattern, declared, 0.8)
        if close:
            advice = f"did you mean `{close}`? If not, declare it under `tools`"
            yield Problem((*at, "only", "tool"), f"{pattern!r} is none of `tools`; {advice}")
        elif not matches_any(grants, pattern):
            yield Problem(
                (*at, "only", "tool"), f"{pattern!r} is none of `tools`, and no agent is granted it"
            )


def _mistyped_amount(config: Config, total: Total, at: Location) -> Iterator[Problem]:
    """Yields an error if none of the tools that the total names can have the argument in `sum`."""
    if not (total.sum and total.only and total.only.tool):
        return
    faults = []
    for key, tool in config.tools.items():
        if any(spelling.restricts(total.only.tool, each) for each in names_of(key, tool)):
            in_path = PARAMETER.findall(tool.request.path) if tool.request else []
            schema = shared_schemas.self_contained(tool.parameters, config.schemas)
            fault = None if total.sum in in_path else unknown_field(schema, total.sum)
            faults.append(fault and f"the tool `{key}` has {fault}")
    if faults and all(faults):
        yield Problem((*at, "sum"), str(faults[0]))
