"""Resolves references to the JSON Schemas that tools share, which are written `#/schemas/<name>`."""

from collections.abc import Callable, Iterator
from typing import Any

from adapters.json_text import JsonObject

PREFIX = "#/schemas/"
MAX_WRITTEN_OUT = 5000
"""The most schemas written out in one tool. References that double at each level would fill the memory."""
_MAX_DEPTH = 24
_ONE = {"items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else"}
_ONE |= {"additionalItems", "unevaluatedItems", "unevaluatedProperties"}
_LISTED = {"allOf", "anyOf", "oneOf", "prefixItems", "items"}
_NAMED = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_ANNOTATIONS = {"description", "title", "default", "examples", "deprecated", "$defs"}


def with_subschemas(schema: JsonObject, change: Callable[[JsonObject], JsonObject]) -> JsonObject:
    """Returns a copy in which each direct subschema is changed. Data, as in `enum`, is not touched."""

    def changed(member: Any) -> Any:
        return change(member) if isinstance(member, dict) else member

    copy = dict(schema)
    for keyword, member in schema.items():
        if keyword in _LISTED and isinstance(member, list):
            copy[keyword] = list(map(changed, member))
        elif keyword in _NAMED and isinstance(member, dict):
            copy[keyword] = {name: changed(each) for name, each in member.items()}
        elif keyword in _ONE:
            copy[keyword] = changed(member)
    return copy


def subschemas(schema: JsonObject) -> Iterator[JsonObject]:
    """Yields the direct subschemas."""
    for keyword, member in schema.items():
        if keyword in _LISTED and isinstance(member, list):
            yield from (each for each in member if isinstance(each, dict))
        elif keyword in _NAMED and isinstance(member, dict):
            yield from (each for each in member.values() if isinstance(each, dict))
        elif keyword in _ONE and isinstance(member, dict):
            yield member


def name_in(schema: JsonObject) -> str | None:
    """Returns the name of the shared schema that this one refers to, if it does."""
    reference = schema.get("$ref")
    return reference[len(PREFIX) :] if isinstance(reference, str) and reference.startswith(PREFIX) else None


def names_in(schema: JsonObject) -> Iterator[str]:
    """Yields the name in each reference at any depth, without following it."""
    if (name := name_in(schema)) is not None:
        yield name
    for each in subschemas(schema):
        yield from names_in(each)


def depends_on_its_place(schema: JsonObject) -> bool:
    """Returns whether the schema has an `$id` or a local `$ref`, which would change meaning in another."""
    is_local = "$id" in schema or ("$ref" in schema and name_in(schema) is None)
    return is_local or any(map(depends_on_its_place, subschemas(schema)))


def self_contained(schema: JsonObject, shared: JsonObject, *, levels: int = _MAX_DEPTH) -> JsonObject:
    """Returns the schema with each shared one written out in place, which every model API can read.

    One that is recursive, is below `levels` or is past `MAX_WRITTEN_OUT` goes into `$defs` instead.
    """
    if not shared or not any(names_in(schema)):
        return schema
    own = schema.get("$defs")
    taken = set(own if isinstance(own, dict) else ())
    defined_as: dict[str, str] = {}
    undefined: list[str] = []
    written = 0

    def resolve(part: JsonObject, enclosing: tuple[str, ...], depth: int) -> JsonObject:
        nonlocal written
        written += 1
        copy = with_subschemas(part, lambda each: resolve(each, enclosing, depth + 1))
        if (name := name_in(part)) is None or name not in shared:
            return copy
        if name not in enclosing and max(depth, len(enclosing)) < levels and written < MAX_WRITTEN_OUT:
            return _joined(copy, resolve(shared[name], (*enclosing, name), depth))
        if name not in defined_as:
            key = name
            while key in taken:
                key += "_"
            defined_as[name] = key
            taken.add(key)
            undefined.append(name)
        return copy | {"$ref": f"#/$defs/{defined_as[name]}"}

    result = resolve(schema, (), 0)
    added = {}
    while undefined:
        name = undefined.pop()
        added[defined_as[name]] = resolve(shared[name], (name,), 1)
    return result | {"$defs": (result["$defs"] if isinstance(own, dict) else {}) | added} if added else result


def outline(schema: JsonObject, shared: JsonObject) -> JsonObject:
    """Returns the schema with only its own reference, and those of its `properties`, followed."""

    def followed(part: Any) -> Any:
        for _ in range(_MAX_DEPTH):
            if not isinstance(part, dict) or (name := name_in(part)) not in shared:
                break
            part = shared[name] | {key: each for key, each in part.items() if key != "$ref"}
        return part

    top: JsonObject = followed(schema)
    if not isinstance(properties := top.get("properties"), dict):
        return top
    return top | {"properties": {name: followed(each) for name, each in properties.items()}}


def _joined(referring: JsonObject, target: JsonObject) -> JsonObject:
    """Returns the target in place of `$ref`. What stands beside a reference applies as well."""
    beside = {keyword: member for keyword, member in referring.items() if keyword != "$ref"}
    if all(keyword in _ANNOTATIONS or target.get(keyword, each) == each for keyword, each in beside.items()):
        return target | beside
    return beside | {"allOf": [target, *beside.get("allOf", ())]}
