"""Finds an `only` or an `unless` that selects no call, in a limit, a budget or a total."""

from collections.abc import Iterator

from proxy.config import spelling
from proxy.config.document import Location, Problem
from proxy.config.schema import Config
from proxy.config.section import Section
from proxy.config.sections.calls import Callers
from proxy.config.validation.tool_checks import names_of
from proxy.config.values import matches_any


def empty_selectors(rule: Section, at: Location) -> Iterator[Problem]:
    for key, given in _selectors(rule):
        if not any(dict(given).values()):
            yield Problem((*at, key), "name something here, or remove it")


def unmatched_patterns(config: Config, rule: Section, at: Location) -> Iterator[Problem]:
    """Yields a problem for each pattern that matches no agent, upstream, tool or granted model."""
    tools = [name for key, tool in config.tools.items() for name in names_of(key, tool)]
    servers = tuple(f"{name}." for name, each in config.upstreams.items() if each.kind == "mcp")
    names = {"agent": list(config.agents), "upstream": list(config.upstreams), "tool": tools}
    for key, dimension, pattern in _patterns(rule):
        is_undeclared = dimension == "tool" and (pattern.startswith(servers) or (servers and "*" in pattern))
        if dimension not in names or is_undeclared:
            continue
        matches = matches_any if key == "unless" else spelling.restricts
        if not any(matches([pattern], name) for name in names[dimension]):
            close = spelling.nearest(pattern, names[dimension])
            advice = f"; the nearest is `{close}`" if close else ""
            yield Problem((*at, key, dimension), f"{pattern!r} is none of `{dimension}s`{advice}")
    yield from _ungranted_models(config, rule, at)


def _ungranted_models(config: Config, rule: Section, at: Location) -> Iterator[Problem]:
    grants = [pattern for agent in config.agents.values() for pattern in agent.models]
    names = {model.id: name for name, model in config.models.items() if model.id not in config.models}
    for key, dimension, pattern in _patterns(rule):
        if dimension != "model" or "*" in pattern:
            continue
        if pattern in names:
            yield Problem(
                (*at, key, dimension), f"this is the `id` of a model; write its name, `{names[pattern]}`"
            )
        elif not spelling.matches_in_any_case(grants, pattern):
            yield Problem((*at, key, dimension), f"{pattern!r} is in no agent's `models`")


def _selectors(rule: Section) -> Iterator[tuple[str, Callers]]:
    return ((key, given) for key, given in rule if isinstance(given, Callers))


def _patterns(rule: Section) -> Iterator[tuple[str, str, str]]:
    """Yields the key, the dimension and the pattern for each pattern of a rule."""
    for key, given in _selectors(rule):
        for dimension, patterns in given:
            yield from ((key, dimension, each) for each in patterns) if isinstance(patterns, list) else ()
