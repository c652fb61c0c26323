"""What must hold between `memory` and the rest of a configuration."""

from collections.abc import Iterator

from proxy.config import memory
from proxy.config.document import Location, Problem
from proxy.config.schema import Config, Tool


def clashes(config: Config) -> Iterator[Problem]:
    """Of the file as it was written."""
    for name, upstream in config.upstreams.items():
        if upstream.kind == "memory":
            yield Problem(("upstreams", name), "remove this, and set `memory.enabled: true`")
        elif name == memory.UPSTREAM and config.memory.enabled:
            yield Problem(("upstreams", name), "the built-in memory has this name; choose another")
    for name in [each for each in memory.TOOLS if config.memory.enabled and each in config.tools]:
        if config.tools[name].upstream not in (None, memory.UPSTREAM):
            yield Problem(("tools", name), "a built-in memory tool has this name; choose another")
    for owner, readers in config.memory.shared.items():
        for name in [each for each in (owner, *readers) if each not in config.agents]:
            known = ", ".join(config.agents)
            yield Problem(("memory", "shared", owner), f"there is no agent {name!r}; choose from: {known}")


def of_tool(name: str, tool: Tool, at: Location) -> Iterator[Problem]:
    """For one whose upstream is the memory."""
    if name not in memory.TOOLS:
        yield Problem(at, f"the built-in memory has only {', '.join(memory.TOOLS)}")
    elif tool.parameters != memory.TOOLS[name]["parameters"]:
        yield Problem((*at, "parameters"), "those of a built-in tool cannot be changed")
    for key in [key for key, fixed in memory.NO_COPIES.items() if getattr(tool, key) != fixed]:
        yield Problem((*at, key), "this would keep a copy of what is changed or erased since; remove it")
