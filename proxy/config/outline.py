"""Flattens a configuration into a list of its settings, so that two can be compared."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import SecretStr

from proxy.config.document import Location
from proxy.config.section import Section
from proxy.config.values import Rate, RequestLine
from proxy.detection.scrubber import REDACTED

_NEVER_SECRET = ("mode", "level", "permission", "default_agent")


def settings(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yields the path and value of each setting. A list is one setting, and so is a section that is empty."""
    members = _members(value) if isinstance(value, Section | dict) else {}
    if not members:
        yield path, SecretStr(value) if path[2:3] == ("environment",) and isinstance(value, str) else value
    for name, member in members.items():
        yield from settings(member, (*path, name))


def shown(
    value: Any, at: Location, scrub: Callable[[str], str], variables: Mapping[Location, list[str]]
) -> Any:
    """Returns a setting as JSON that is safe to record, with durations in seconds and sizes in bytes.

    Text from the environment is shown as its variable, because it may be a secret.
    """
    match value:
        case SecretStr():
            return REDACTED
        case [SecretStr()] if at[-1] == "key":  # It may be written as one value.
            return REDACTED
        case Section() | dict():
            members = _members(value).items()
            return {scrub(name): shown(each, (*at, name), scrub, variables) for name, each in members}
        case list() if at not in variables:
            return [shown(each, (*at, position), scrub, variables) for position, each in enumerate(value)]
        case str() | list() if at in variables and at[-1] not in _NEVER_SECRET:
            return " ".join(f"${{{name}}}" for name in variables[at])
        case None | bool() | int() | float():
            return value
        case Rate():
            return value.text
        case RequestLine():
            return " ".join(value)
    return scrub(str(value))


def _members(value: Section | dict[str, Any]) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    return {name: member for name, member in value if name in value.model_fields_set}
