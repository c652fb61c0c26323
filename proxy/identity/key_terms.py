"""Reads the terms that a request asks for in a new key. Whatever would have no effect is an error."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter, ValidationError

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.config import spelling
from proxy.config.schema import Config
from proxy.config.sections.identity import LEVELS
from proxy.config.validation import denials
from proxy.config.values import Duration, matches_any
from proxy.identity.caller import checked

GRANTS = ("models", "tools", "deny_tools", "level")
EXPIRY = ("expires_in", "expires_at")
MAX_PATTERNS = 256
_LONGEST_LIFE = 100 * 365 * 86400.0

Listed = Mapping[str, Iterable[str]]
"""The names of the tools that each MCP server has listed."""


def require_known(given: JsonObject, members: Collection[str]) -> None:
    """Raises Malformed for an unknown member, which would leave the key wider than was meant."""
    for name in given:
        if name not in members:
            meant = spelling.nearest(name, members, cutoff=0.75)
            advice = f"did you mean `{meant}`" if meant else f"the members are {', '.join(members)}"
            raise Malformed(f"{json_text.quote(name)} is not a member of this request; {advice}")


def text_in(given: JsonObject, member: str) -> str | None:
    """Returns a member that is a name or an id. An empty one is an error, as from an unset variable."""
    if (value := given.get(member)) is None:
        return None
    if type(value) not in (str, int) or not checked(text := str(value), f"`{member}`"):
        raise Malformed(f"`{member}` must be text that is not empty")
    if advice := spelling.typo_in(text, spelling.VALUE):
        raise Malformed(f"`{member}`: {advice}")
    return text


def expiry_in(given: JsonObject, now: float) -> float | None:
    """Returns the time that `expires_in` or `expires_at` gives, or None if there is neither."""
    lifetime, time = given.get("expires_in"), given.get("expires_at")
    if lifetime is None and time is None:
        return None
    if lifetime is not None and time is not None:
        raise Malformed("give `expires_in` or `expires_at`, not both")
    expires_at = _time_of(time) if lifetime is None else now + _seconds_of(lifetime)
    if not now < expires_at <= now + _LONGEST_LIFE:
        raise Malformed("the expiry must be in the future, and within 100 years")
    return expires_at


def _seconds_of(value: Any) -> float:
    text = str(value).strip()
    try:
        return TypeAdapter(Duration).validate_python(f"{text}s" if text[-1:].isdigit() else text)
    except ValidationError:
        raise Malformed("write `expires_in` as seconds above zero, or as in 15m, 12h or 90d") from None


def _time_of(value: Any) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e15:
        return float(value)
    try:
        time = datetime.fromisoformat(f"{value}T00:00Z" if len(value) == len("2030-01-31") else value)
        if time.tzinfo:
            return time.timestamp()
    except (TypeError, ValueError, OverflowError):
        pass
    raise Malformed("write `expires_at` as a day in UTC, as in 2030-01-31T18:00:00+08:00, or in Unix seconds")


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
