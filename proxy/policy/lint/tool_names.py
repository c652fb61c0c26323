"""Tells a misspelling of a declared tool's name from the name of a tool that is not declared."""

from collections.abc import Collection
from functools import cache

from proxy.config import spelling
from proxy.config.values import matches_any
from proxy.policy.lint.findings import Doubt
from proxy.policy.lint.tools import KnownTools
from proxy.policy.lint.typos import resembled_by, typo_of
from proxy.tools.catalog import spelling_for_models

_PASSTHROUGH = "passthrough"
_OWN_ENDPOINTS = "sidegate."


class ToolNames:
    """The checks of the tools' names under one configuration."""

    def __init__(self, tools: KnownTools) -> None:
        self._tools, config = tools, tools.config
        self._declared = {each.name for each in tools.catalog.declared}
        agents = config.agents.values()
        self._models = [*config.models, *(name for each in agents for name in each.models if name != "*")]
        self._listed = {
            name for each in agents for name in (*each.tools, *each.deny_tools, *each.output_tools)
        }
        """The names that the configuration itself gives, which are therefore meant."""
        self._judged = cache(self._judge)

    def fault_in(self, name: str, beside: Collection[str]) -> str | None:
        """Returns why no action has this name. It is no fault if the name that was meant is `beside` it."""
        fault, meant = self._judged(name)
        return None if meant in beside else fault

    def _judge(self, name: str) -> tuple[str | None, str | None]:
        """Returns the fault in a name, and the name that was meant."""
        if "*" in name and ":" not in name:  # The URI of an MCP resource may have one.
            return f"`*` is no wildcard in `{name}` here; use `startswith` or `glob.match`", None
        tool = self._tools.catalog.named(name)
        if (tool.name == name and tool.is_declared) or matches_any(self._models, name):
            return None, None
        if tool.is_declared:
            return f"a rule sees a tool's declared name, and never `{name}`; write `{tool.name}`", tool.name
        if name.startswith(self._tools.closed_prefixes):
            return self._on_a_closed_upstream(name)
        meant = None if name in self._listed or name.startswith(_OWN_ENDPOINTS) else self._meant_by(name)
        if meant is None:
            return None, None
        return f"unknown tool `{name}`; did you mean `{meant}`? If not, name it in an agent's `tools`", meant

    def _on_a_closed_upstream(self, name: str) -> tuple[str | None, str | None]:
        upstream, _, own_name = name.partition(".")
        if own_name == _PASSTHROUGH:
            return None, None
        close = resembled_by(own_name, [*self._names_under(upstream), _PASSTHROUGH])
        if close is None or name in self._listed:
            return Doubt(f"`{name}` is not declared, so no call has this name until it is registered"), None
        return f"unknown tool `{name}`; did you mean `{upstream}.{close}`?", f"{upstream}.{close}"

    def _names_under(self, start: str) -> list[str]:
        return [each.partition(".")[2] for each in self._declared if each.startswith(f"{start}.")]

    def _meant_by(self, name: str) -> str | None:
        """Returns the declared tool that a name misspells, where it could also be an undeclared tool's."""
        for tool in self._tools.catalog.declared:
            is_closed = tool.server is not None and tool.server.kind != "mcp"
            # The real name of a product's or a server's tool may differ from its descriptor's in this way.
            if not is_closed and spelling.folded(name) == spelling.folded(tool.name):
                return None
        start, dot, own_name = name.partition(".")
        if dot and start in self._tools.config.upstreams:
            close = typo_of(own_name, self._names_under(start))
            return close and f"{start}.{close}"
        namesakes = {each.partition(".")[0]: each for each in self._declared if each.endswith(f".{own_name}")}
        if dot and (close := spelling.nearest(start, namesakes, cutoff=0.66)):
            return namesakes[close]
        if matches_any(self._tools.grants, name):
            return typo_of(name, self._declared)
        # No agent may call a tool of this name, so it is less likely to be real.
        without_its_start = (each for each in sorted(self._declared) if each.partition(".")[2] == name)
        return typo_of(name, self._declared) or next(without_its_start, None)

    def fault_in_prefix(self, prefix: str) -> str | None:
        """Returns why no tool's name has this start, if it is a misspelling of one that some have."""
        start, dot, _ = prefix.partition(".")
        known = (*self._declared, *self._models, *self._listed)
        if any(each.startswith(prefix) for each in known) or (dot and start in self._tools.config.upstreams):
            return None
        starts = {each.partition(".")[0] for each in self._declared if "." in each}
        if dot:
            meant = typo_of(start, starts) or next(
                (each for each in starts if sorted(each) == sorted(start)), None
            )
        else:
            is_granted = matches_any(self._tools.grants, prefix)
            meant = next((each for each in starts if spelling_for_models(f"{each}.") == prefix), None)
            meant = None if is_granted else meant
        return meant and f"no declared tool's name starts with `{prefix}`; did you mean `{meant}.`?"

    def outside_history(self, name: str, beside: Collection[str]) -> str | None:
        """Returns the fault of looking in the history only for tools that Sidegate never sends."""
        tools = [self._tools.catalog.named(each) for each in beside]
        if all(each.is_declared and not each.server for each in tools):
            return f"the product runs `{name}` itself, so it is never in the history; read `tools_used`"
        return None
