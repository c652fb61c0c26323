"""Adds the built-in tools of features and apps to a configuration, and checks what the file says of them.

A `config.py` adds tools with `built_in_tools(config)`, and may grant them with `built_in_grants(agent)`.
"""

from collections.abc import Iterator
from typing import Any

from proxy import discovery
from proxy.config.document import Location, Problem
from proxy.config.schema import Agent, Config, Tool
from proxy.config.sections.tools import BUILT_IN_UPSTREAM, NO_COPIES


def tools_of(config: Config) -> dict[str, dict[str, Any]]:
    """Returns the descriptors of the built-in tools that this configuration turns on, by name."""
    sources = discovery.members("config", "built_in_tools")
    return {name: tool for source in sources for name, tool in source(config).items()}


def grants_of(agent: Agent) -> list[str]:
    """Returns the built-in tools that an agent has without listing them. They reach nothing by themselves."""
    return [name for source in discovery.members("config", "built_in_grants") for name in source(agent)]


def added_to(values: dict[str, Any], config: Config) -> dict[str, Any]:
    """Returns the file's `values`, from which `config` was made, with the built-in tools added.

    The file's own entry for a built-in tool adds to that tool's descriptor.
    """
    own, upstreams = values.get("tools") or {}, values.get("upstreams") or {}
    tools = {name: tool | (own.get(name) or {}) for name, tool in tools_of(config).items()}
    if _needs_upstream(config):
        upstreams = upstreams | {BUILT_IN_UPSTREAM: {"kind": BUILT_IN_UPSTREAM}}
    agents = {
        name: values["agents"][name] | {"tools": [*agent.tools, *grants]}
        for name, agent in config.agents.items()
        if (grants := grants_of(agent))
    }
    return values | {
        "upstreams": upstreams,
        "tools": own | tools,
        "agents": (values.get("agents") or {}) | agents,
    }


def _needs_upstream(config: Config) -> bool:
    return any(tool.get("upstream") == BUILT_IN_UPSTREAM for tool in tools_of(config).values())


def clashes(config: Config) -> Iterator[Problem]:
    """Yields a problem for each built-in name that the file takes. Runs before the built-ins are added."""
    for name, upstream in config.upstreams.items():
        if upstream.kind == BUILT_IN_UPSTREAM:
            yield Problem(("upstreams", name), "remove this, and set `memory.enabled: true`")
        elif name == BUILT_IN_UPSTREAM and _needs_upstream(config):
            yield Problem(("upstreams", name), "the built-in memory has this name; choose another")
    for name, tool in tools_of(config).items():
        if name in config.tools and config.tools[name].upstream not in (None, tool.get("upstream")):
            yield Problem(("tools", name), "a built-in tool has this name; choose another")


def tool_errors(name: str, tool: Tool, config: Config, at: Location) -> Iterator[Problem]:
    """Yields an error for each setting of a built-in tool that the file changes and may not change."""
    tools, upstream = tools_of(config), config.upstreams.get(tool.upstream or "")
    if name in tools and tool.parameters != tools[name]["parameters"]:
        yield Problem((*at, "parameters"), "those of a built-in tool cannot be changed")
    if name in tools and tools[name].get("untrusted") and not tool.untrusted:
        yield Problem((*at, "untrusted"), "what documents say is always untrusted; remove this")
    if upstream is None or upstream.kind != BUILT_IN_UPSTREAM:
        return
    if not tools.get(name, {}).get("upstream"):
        known = ", ".join(each for each in tools if tools[each].get("upstream"))
        yield Problem(at, f"the built-in memory has only {known}")
    for key in [key for key, fixed in NO_COPIES.items() if getattr(tool, key) != fixed]:
        yield Problem((*at, key), "this would keep a copy of what is changed or erased since; remove it")
