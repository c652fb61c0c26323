"""Applies the tool changes that were made through the admin API on top of the configuration file."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import ValidationError

from adapters.json_text import JsonObject
from proxy.config.document import Problem
from proxy.config.schema import Config, Tool
from proxy.config.validation import tool_checks

_DURATIONS = [("", "timeout"), ("", "cache"), ("retry", "delay"), ("retry", "max_delay")]
_DURATIONS += [("breaker", "window"), ("breaker", "cooldown")]


class Change(NamedTuple):
    """One tool that was registered, changed or retired through the admin API."""

    name: str
    descriptor: JsonObject
    base: str
    """The digest of the file's descriptor for this tool when the change was made."""


def digest_of(tool: Tool | None) -> str:
    """Returns a digest of the keys that a descriptor sets, or "" for no tool.

    Defaults are left out, so a key that a later release adds does not change the digest.
    """
    return hashlib.sha256(repr(sorted(as_written(tool).items())).encode()).hexdigest() if tool else ""


def as_written(tool: Tool) -> JsonObject:
    """Returns the descriptor as it would be written in the file, from which it reads back the same."""
    written = tool.model_dump(exclude_defaults=True, exclude={"request"})
    if tool.breaker:  # A key that `breaker` leaves out takes the upstream's value, not the default.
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
    """Returns a message for each error in the configuration's tools."""
    return list(map(describe, tool_checks.errors(config)))


def apply(file: Config, changes: Iterable[Change]) -> tuple[Config, list[str]]:
    """Returns the configuration with the changes applied, and a warning for each that no longer fits.

    A retired tool stays retired.
    """
    tools, warnings = {}, []
    for name, descriptor, base in changes:
        own = file.tools.get(name)
        try:
            tool = Tool.model_validate(descriptor)
        except ValidationError:
            tool = Tool(enabled=False)
        if own and digest_of(own) != base:  # The file was edited since, and the later change wins.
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
