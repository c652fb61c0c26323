"""Finds the members that a JSON Schema marks as secret, with `format: password` or `writeOnly`."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.mcp import mirrors
from adapters.schemas import shared_schemas
from proxy.detection.sensitive import EVERY_NAME

LISTED_AS = "x-sidegate-sensitive"
"""The member that holds a tool's secret names in what is kept of an MCP server's listing."""
_PASSWORD = ("password", "Password", "PASSWORD")
_OF_OTHER_VALUES = ("properties", "$defs", "definitions", "not", "if", "propertyNames")


class Marks(NamedTuple):
    """The names that a schema marks as secret, or as not secret."""

    secret: frozenset[str] = frozenset()
    harmless: frozenset[str] = frozenset()
    """The names with `writeOnly: false`, which are recorded although they may look like a secret's."""

    def with_secret(self, names: frozenset[str] | list[str]) -> "Marks":
        return self._replace(secret=self.secret.union(names)) if names else self


def marks_in(root: JsonObject, shared: JsonObject) -> Marks:
    """Returns the marked names at any depth. `shared` are the configuration's `schemas`."""
    secret, harmless = {EVERY_NAME} if is_secret(root, root, shared) else set(), set()
    for schema in _reachable(root, root, shared, ()):
        properties = schema.get("properties")
        for name, member in properties.items() if isinstance(properties, dict) else ():
            if is_secret(member, root, shared):
                secret.add(name)
            elif isinstance(member, dict) and member.get("writeOnly") is False:
                harmless.add(name)
    return Marks(frozenset(secret), frozenset(harmless))


def is_secret(schema: Any, root: JsonObject, shared: JsonObject) -> bool:
    """Whether the value is marked, or its items or the members that it does not name are."""
    parts = _reachable(schema, root, shared, _OF_OTHER_VALUES)
    return any(part.get("format") in _PASSWORD or part.get("writeOnly") is True for part in parts)


def may_have_marks(text: bytes) -> bool:
    """Whether this JSON is worth searching for marks."""
    return any(f'"{word}"'.encode() in text for word in (*_PASSWORD, "writeOnly"))


def kept_of_listing(tool: JsonObject) -> JsonObject:
    """Returns what a call needs of a listed MCP tool: a schema that names headers, and its secret names."""
    schemas = [each for key in ("inputSchema", "outputSchema") if isinstance(each := tool.get(key), dict)]
    marked = [each for each in schemas if may_have_marks(json_text.dump(each))]
    names = sorted({name for each in marked for name in marks_in(each, {}).secret})
    kept = {key: each for key, each in mirrors.marked_schema(tool).items() if key != LISTED_AS}
    return kept | {LISTED_AS: names} if names else kept


def _reachable(
    start: Any, root: JsonObject, shared: JsonObject, skipped: tuple[str, ...]
) -> Iterator[JsonObject]:
    seen, waiting = set(), [start]
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            waiting += shared_schemas.subschemas(
                {key: each for key, each in schema.items() if key not in skipped}
            )
            waiting.append(_referred_to(schema, root, shared))


def _referred_to(schema: JsonObject, root: JsonObject, shared: JsonObject) -> Any:
    if (name := shared_schemas.name_in(schema)) in shared:
        return shared[name]
    reference = schema.get("$ref")
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(target, list):
            target = {str(position): each for position, each in enumerate(target)}
        target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    return target
