"""The tools that `memory`, `knowledge` and `run` add to a configuration, and what may not change in them."""

from collections.abc import Iterator
from typing import Any

from proxy.apps.knowledge import config as knowledge
from proxy.apps.memory import config as memory
from proxy.apps.runner import config as runs
from proxy.config.document import Location, Problem
from proxy.config.schema import Config, Tool


def tools_of(config: Config) -> dict[str, dict[str, Any]]:
    sections = (
        (config.memory.enabled, memory.TOOLS),
        (config.knowledge.enabled, knowledge.TOOLS),
        (any(agent.run for agent in config.agents.values()), runs.TOOLS),
    )
    return {name: tool for is_on, tools in sections if is_on for name, tool in tools.items()}


def added_to(values: dict[str, Any], config: Config) -> dict[str, Any]:
    """The file's own entry for one of them adds to its descriptor. `config` was made of `values`."""
    own, upstreams = values.get("tools") or {}, values.get("upstreams") or {}
    tools = {name: tool | (own.get(name) or {}) for name, tool in tools_of(config).items()}
    if _has_upstream(config):
        upstreams = upstreams | {memory.UPSTREAM: {"kind": "memory"}}
    agents = {
        name: values["agents"][name] | {"tools": [*agent.tools, *runs.TOOLS]}
        for name, agent in config.agents.items()
        if agent.run
    }
    return values | {
        "upstreams": upstreams,
        "tools": own | tools,
        "agents": (values.get("agents") or {}) | agents,
    }


def _has_upstream(config: Config) -> bool:
    return config.memory.enabled or config.knowledge.enabled


def clashes(config: Config) -> Iterator[Problem]:
    """Of the file as it was written."""
    for name, upstream in config.upstreams.items():
        if upstream.kind == "memory":
            yield Problem(("upstreams", name), "remove this, and set `memory.enabled: true`")
        elif name == memory.UPSTREAM and _has_upstream(config):
            yield Problem(("upstreams", name), "the built-in memory has this name; choose another")
    for name, tool in tools_of(config).items():
        if name in config.tools and config.tools[name].upstream not in (None, tool.get("upstream")):
            yield Problem(("tools", name), "a built-in tool has this name; choose another")
    for owner, readers in config.memory.shared.items():
        for name in [each for each in (owner, *readers) if each not in config.agents]:
            known = ", ".join(config.agents)
            yield Problem(("memory", "shared", owner), f"there is no agent {name!r}; choose from: {known}")


def faults_of(name: str, tool: Tool, config: Config, at: Location) -> Iterator[Problem]:
    tools, upstream = tools_of(config), config.upstreams.get(tool.upstream or "")
    if name in tools and tool.parameters != tools[name]["parameters"]:
        yield Problem((*at, "parameters"), "those of a built-in tool cannot be changed")
    if name in tools and tools[name].get("untrusted") and not tool.untrusted:
        yield Problem((*at, "untrusted"), "what documents say is always untrusted; remove this")
    if upstream is None or upstream.kind != "memory":
        return
    if not tools.get(name, {}).get("upstream"):
        known = ", ".join(each for each in tools if tools[each].get("upstream"))
        yield Problem(at, f"the built-in memory has only {known}")
    for key in [key for key, fixed in memory.NO_COPIES.items() if getattr(tool, key) != fixed]:
        yield Problem((*at, key), "this would keep a copy of what is changed or erased since; remove it")
