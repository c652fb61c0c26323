"""Reads the grants that a request asks for in a new key. Whatever would have no effect is an error."""

from collections.abc import Iterable, Mapping
from typing import Any

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.config import spelling
from proxy.config.schema import Config
from proxy.config.sections.identity import LEVELS
from proxy.config.validation import denials
from proxy.config.values import matches_any
from proxy.identity.caller import checked

GRANTS = ("models", "tools", "deny_tools", "level")
MAX_PATTERNS = 256

Listed = Mapping[str, Iterable[str]]
"""The names of the tools that each MCP server has listed."""


def grants_in(given: JsonObject, config: Config, agent: str, listed: Listed) -> JsonObject:
    """Returns the members that narrow the agent's grants. An empty `models` or `tools` grants nothing."""
    grants = {name: given[name] for name in GRANTS if given.get(name) is not None}
    if grants.get("level", LEVELS[0]) not in LEVELS:
        raise Malformed(f"`level` is one of {', '.join(LEVELS)}")
    for member in grants.keys() - {"level"}:
        grants[member] = _patterns(grants[member], member)
        for pattern in grants[member]:
            fault = _typo_in(pattern, member) or (
                _unknown_model(pattern, config, agent)
                if member == "models"
                else denials.unknown_tool(pattern, config, agent, listed)
            )
            if fault:
                raise Malformed(f"{json_text.quote(pattern)} in `{member}`: {fault}")
    return grants


def _patterns(value: Any, member: str) -> list[str]:
    patterns = [value] if isinstance(value, str) else value
    if not isinstance(patterns, list) or not all(isinstance(each, str) for each in patterns):
        raise Malformed(f'`{member}` is a list of names, such as ["crm.*"]')
    if len(patterns) > MAX_PATTERNS:
        raise Malformed(f"`{member}` takes at most {MAX_PATTERNS} names")
    return [checked(each, f"a name in `{member}`") or "" for each in patterns]


def _typo_in(pattern: str, member: str) -> str | None:
    if pattern.startswith(("!", "！")):
        return "! takes nothing out of a grant"
    if pattern.count("*") > 2 or "＊" in pattern:
        return "write a name with at most two ASCII * in it"
    return spelling.typo_in(pattern, spelling.NAME if member == "models" else spelling.TOOL)


def _unknown_model(pattern: str, config: Config, agent: str) -> str | None:
    """Returns advice for a name that is no configured model, and that none of the agent's grants covers."""
    granted = config.agents[agent].models
    if "*" in pattern or pattern in config.models or matches_any(granted, pattern):
        return None
    meant = spelling.nearest(pattern, [*config.models, *granted], cutoff=0.6)
    return f"agent '{agent}' has no such model" + (f"; the nearest is `{meant}`" if meant else "")
