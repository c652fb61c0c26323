"""Follows `$ref` inside a document, and nowhere else."""

from typing import Any
from urllib.parse import unquote

from adapters.json_text import JsonObject
from adapters.openapi.errors import Inexpressible


def target(document: JsonObject, reference: Any) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#/"):
        raise Inexpressible(f"{reference} is not a pointer into this document, and nothing is fetched")
    value: Any = document
    for escaped in reference[2:].split("/"):
        step = unquote(escaped).replace("~1", "/").replace("~0", "~")  # RFC 6901, sections 4 and 6.
        try:
            value = value[int(step) if isinstance(value, list) else step]
        except (LookupError, TypeError, ValueError):
            raise Inexpressible(f"{reference} points at nothing") from None
    return value


def resolved(document: JsonObject, value: Any, what: str) -> JsonObject:
    """A path, parameter, body or response. What stands beside a reference overrides its target."""
    followed = []
    while "$ref" in (value := mapping(value, what)):
        reference = value.pop("$ref")
        if reference in followed:
            raise Inexpressible(f"{reference} points at itself")
        followed.append(reference)
        value = mapping(target(document, reference), what) | value
    return dict(value)


def mapping(value: Any, what: str) -> JsonObject:
    """A copy. Generators write null for what is absent."""
    if not isinstance(value, dict | None):
        raise Inexpressible(f"{what} is not an object")
    return dict(value or {})


def sequence(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list | None):
        raise Inexpressible(f"{what} is not a list")
    return value or []
