"""Lists the models, tools and paths on which two configurations are compared.

A pattern is tried as if it were a name. Only a wildcard matches its `*`, so it stands for all of its names
that nothing else singles out.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Literal, NamedTuple

from proxy.config.schema import Agent
from proxy.config.values import matches_any
from proxy.simulation.simulator import Simulator


class Target(NamedTuple):
    """A model, a tool, or a method and a path that an upstream may pass through."""

    kind: Literal["model", "tool", "passthrough"]
    name: str
    upstream: str = ""
    method: str = ""

    @property
    def title(self) -> str:
        return f"{self.method} /{self.upstream}{self.name}" if self.upstream else self.name

    def covers(self, other: "Target") -> bool:
        """Returns whether this is a pattern that matches the other target."""
        return self.kind == other.kind and self != other and matches_any([self.name], other.name)


def targets_of(agent: str, sides: Sequence[Simulator]) -> list[Target]:
    """Returns everything that either configuration declares, or names in the agent's grants."""
    configs = [each.config for each in sides]
    versions = [each.agents[agent] for each in configs if agent in each.agents]
    models = {name for each in configs for name in each.models}
    models.update(pattern for each in versions for pattern in each.models)
    declared = {key for each in configs for key in each.tools}
    others = {alias for each in configs for tool in each.tools.values() for alias in tool.aliases}
    others.update(_named_by(versions))
    tools = declared | {name for name in others if not _is_another_name(name, sides)}
    # A wildcard such as `*` also grants the tools of an MCP server that only one side has.
    old, new = ({name for name, each in config.upstreams.items() if each.kind == "mcp"} for config in configs)
    grants = {pattern for each in versions for pattern in each.tools}
    tools.update(
        filter(None, (_overlap(grant, f"{server}.*") for grant, server in product(grants, old ^ new)))
    )
    paths = {
        Target("passthrough", path, name, method)
        for each in configs
        for name, upstream in each.upstreams.items()
        for path, method in product(upstream.passthrough, ("GET", "POST"))
    }
    return sorted(
        {*(Target("model", each) for each in models), *(Target("tool", each) for each in tools), *paths}
    )


def _named_by(versions: list[Agent]) -> Iterator[str]:
    grants = {pattern for each in versions for pattern in each.tools}
    denials = {pattern for each in versions for pattern in each.deny_tools}
    yield from grants
    yield from filter(None, (_overlap(*pair) for pair in product(grants, denials)))
    output_tools = [set(each.output_tools) for each in versions]
    yield from output_tools[0] ^ output_tools[-1]


def _is_another_name(name: str, sides: Iterable[Simulator]) -> bool:
    """Returns whether the name leads to a declared tool, which is compared under its own name.

    For a tool that the product runs, the name counts by itself if only one side ties it to the descriptor.
    """
    tools = [each.catalog.named(name) for each in sides]
    return all(each.is_declared for each in tools) or any(each.is_declared and each.server for each in tools)


def _overlap(grant: str, denial: str) -> str | None:
    """Returns a pattern for the granted names that an entry of `deny_tools` matches, or None for none."""
    if "*" not in grant:
        return None
    (start, *middle, end), denied = grant.split("*"), denial.split("*")
    if len(denied) == 1:
        is_granted = matches_any([_as_denied(grant)], _as_denied(denial))
        return start + denial[len(start) : len(denial) - len(end)] + end if is_granted else None
    first, last = _joined(start, denied[0]), _joined(end[::-1], denied[-1][::-1])
    if first is None or last is None:
        return None
    return "*".join([first, *middle, *denied[1:-1], last[::-1]])


def _joined(granted: str, denied: str) -> str | None:
    """Returns the longer of two prefixes, spelt as it is granted, or None if they contradict each other."""
    shared = min(len(granted), len(denied))
    return granted + denied[shared:] if _as_denied(granted[:shared]) == _as_denied(denied[:shared]) else None


def _as_denied(name: str) -> str:
    return name.replace(".", "_").lower()
