"""A configuration as a flat list of what it sets, so that two can be compared."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic import SecretStr

from proxy.config.section import Section
from proxy.config.values import Rate, RequestLine


def settings(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """A list is one setting. So is a section that is named and left empty."""
    members = _members(value) if isinstance(value, Section | dict) else {}
    if not members:
        yield path, SecretStr(value) if path[2:3] == ("environment",) and isinstance(value, str) else value
    for name, member in members.items():
        yield from settings(member, (*path, name))


def shown(value: Any, scrub: Callable[[str], str], secret: str) -> Any:
    """As JSON. A duration is in seconds, and a size in bytes."""
    match value:
        case SecretStr():
            return secret
        case Section() | dict():
            return {scrub(name): shown(each, scrub, secret) for name, each in _members(value).items()}
        case list():
            return [shown(each, scrub, secret) for each in value]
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
