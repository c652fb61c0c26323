"""Follows `$ref` inside a document, and nowhere else."""

from typing import Any
from urllib.parse import unquote

from adapters.json_text import JsonObject
from adapters.openapi.document import BadValue
from adapters.openapi.errors import Inexpressible

_UNUSED = ("example", "examples", "externalDocs", "tags", "callbacks", "xml")


def target(document: JsonObject, referring: JsonObject) -> Any:
    """Returns what the `$ref` of this object points at."""
    reference = readable(referring["$ref"])
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        raise Inexpressible(
            f"{reference} is not a pointer into this document, and nothing is fetched", referring
        )
    value: Any = document
    for escaped in reference.split("/")[1:]:
        step = unquote(escaped).replace("~1", "/").replace("~0", "~")  # RFC 6901, sections 4 and 6.
        try:
            value = readable(value[int(step) if isinstance(value, list) else step])
        except (LookupError, TypeError, ValueError):
            raise Inexpressible(f"{reference} points at nothing", referring) from None
    return value


def resolved(document: JsonObject, value: Any, what: str) -> JsonObject:
    """Returns a path, parameter, body or response with its references followed.

    What stands beside a reference overrides its target.
    """
    followed: list[Any] = []
    members = mapping(value, what)
    while "$ref" in members:
        if (reference := members.pop("$ref")) in followed:
            raise Inexpressible(f"{reference} points at itself", value)
        followed.append(reference)
        value = target(document, value)
        members = mapping(value, what) | members
    return members


def readable(value: Any) -> Any:
    """Returns the value, unless the document's reader could make nothing of it."""
    if isinstance(value, BadValue):
        raise Inexpressible(value.cause, value)
    return value


def with_readable_members(members: JsonObject) -> JsonObject:
    """Returns the object, unless a bad member would be taken for an absent one, as `required` would."""
    for key, value in members.items():
        if isinstance(value, BadValue) and key not in _UNUSED and not key.startswith("x-"):
            readable(value)
    return members


def mapping(value: Any, what: str) -> JsonObject:
    """Returns a copy of an object, or an empty one for null, which generators write for what is absent."""
    if not isinstance(readable(value), dict | None):
        raise Inexpressible(f"{what} is not an object")
    return dict(value or {})


def sequence(value: Any, what: str) -> list[Any]:
    if not isinstance(readable(value), list | None):
        raise Inexpressible(f"{what} is not a list")
    return value or []
