"""The tools of the configuration file, with the changes made through the admin API laid over them."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import ValidationError

from adapters.json_text import JsonObject
from proxy.config import tool_checks
from proxy.config.document import Problem
from proxy.config.schema import Config, Tool

_DURATIONS = [("", "timeout"), ("", "cache"), ("retry", "delay"), ("retry", "max_delay")]
_DURATIONS += [("breaker", "window"), ("breaker", "cooldown")]


class Change(NamedTuple):
    name: str
    descriptor: JsonObject
    base: str
    """The digest of what the file said of this tool when the change was made."""


def digest_of(tool: Tool | None) -> str:
    """Of what was written, so that a key which a later release adds leaves it as it is."""
    return hashlib.sha256(repr(sorted(as_written(tool).items())).encode()).hexdigest() if tool else ""


def as_written(tool: Tool) -> JsonObject:
    """In the configuration's own language, from which it reads back the same."""
    written = tool.model_dump(exclude_defaults=True, exclude={"request"})
    if tool.breaker:  # A key that it leaves out is the upstream's, and not the default.
        written["breaker"] = tool.breaker.model_dump(exclude_unset=True)
    for part, key in _DURATIONS:
        section = written.get(part, {}) if part else written
        if key in section:
            section[key] = f"{section[key]:f}".rstrip("0").rstrip(".") + "s"
    return written | ({"request": " ".join(tool.request)} if tool.request else {})


def with_tool(config: Config, name: str, tool: Tool) -> Config:
    return config.model_copy(update={"tools": config.tools | {name: tool}})


def describe(problem: Problem) -> str:
    return f"{'.'.join(map(str, problem.location[1:]))}: {problem.message}"


def problems(config: Config) -> list[str]:
    return list(map(describe, tool_checks.errors(config)))


def apply(file: Config, changes: Iterable[Change]) -> tuple[Config, list[str]]:
    """Also returns a warning for each change that no longer fits. A retired tool stays retired."""
    tools, warnings = {}, []
    for name, descriptor, base in changes:
        own = file.tools.get(name)
        try:
            tool = Tool.model_validate(descriptor)
        except ValidationError:
            tool = Tool(enabled=False)
        if own and digest_of(own) != base:  # The file was edited since, and the later word counts.
            tool = own if tool.enabled else own.model_copy(update={"enabled": False})
        elif base and own is None:
            tool = tool.model_copy(update={"enabled": False})
        tools[name] = tool
    config = file.model_copy(update={"tools": file.tools | tools})
    if not tools or not problems(config):
        return config, []
    config = file
    for name, tool in tools.items():
        candidate = with_tool(config, name, tool)
        if found := problems(candidate):
            warnings.append(f"The tool {name}, registered at run time, is disabled: {found[0]}")
            disabled = file.tools.get(name, Tool()).model_copy(update={"enabled": False})
            candidate = with_tool(config, name, disabled)
            candidate = config if problems(candidate) else candidate
        config = candidate
    return config, warnings
