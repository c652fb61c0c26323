"""Validates and merges the keywords of a schema that hold values, and no other schema."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jsonschema_rs

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.openapi.references import readable
from adapters.schemas import json_schema

_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties", "minContains")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties", "maxContains")
ASSERTIONS = (
    *("type", "format", "enum", "const", "pattern", "multipleOf", "uniqueItems"),
    *("required", "dependentRequired", *_LOWER_BOUNDS, *_UPPER_BOUNDS),
)


def merge(parts: list[JsonObject], note: Callable[[str], None]) -> JsonObject:
    """Returns what all the parts assert together. A keyword that cannot be merged goes into `allOf`."""
    merged: JsonObject = {}
    for part in parts:
        for keyword, value in _assertions(part).items():
            if not compiles({keyword: value}):
                note(f"left out `{keyword}: {dump(value).decode():.60}`, which cannot be checked")
            elif keyword not in merged or merged[keyword] == value:
                merged[keyword] = value
            elif (both := _both(keyword, merged[keyword], value)) is not None:
                merged[keyword] = both
            else:
                merged.setdefault("allOf", []).append({keyword: value})
    if "enum" in merged and "type" in merged:
        fits = jsonschema_rs.Draft202012Validator({"type": merged["type"]}).is_valid
        if not any(map(fits, merged["enum"])):
            note("left out an `enum` that has no value of its own `type`")
            del merged["enum"]
    return merged


def _assertions(part: JsonObject) -> JsonObject:
    found = {keyword: value for keyword, value in part.items() if keyword in ASSERTIONS}
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(found.get(flag), bool) and found.pop(flag) and bound in found:
            found[flag] = found.pop(bound)
    if found.get("type") == "file":
        found |= {"type": "string", "format": "binary"}
    if isinstance(found.get("required"), bool):  # Draft 3 wrote `required` on the property.
        del found["required"]
    return {keyword: value for keyword, value in found.items() if value is not None or keyword == "const"}


def compiles(schema: JsonObject) -> bool:
    """Returns whether the sidecar can check this schema, which it cannot for a pattern with look-around."""
    return _compiles(dump(schema))


@lru_cache(maxsize=4096)
def _compiles(schema: bytes) -> bool:
    try:
        json_schema.Validator(json.loads(schema))
    except (json_schema.BadSchema, ValueError):
        return False
    return True


def dump(value: Any) -> bytes:
    """Returns a value of the document as JSON. Raises Inexpressible if a part of it could not be read."""
    try:
        return json_text.dump(value)
    except TypeError:
        return json.dumps(value, default=readable).encode()


def _both(keyword: str, first: Any, second: Any) -> Any:
    if keyword in _LOWER_BOUNDS:
        return max(first, second)
    if keyword in _UPPER_BOUNDS:
        return min(first, second)
    if keyword == "required":
        return list(dict.fromkeys(first + second))
    if keyword == "enum":
        return [value for value in first if value in second] or None
    return first if keyword == "format" else None


def types_of(schema: JsonObject) -> list[str]:
    declared = schema.get("type", [])
    return declared if isinstance(declared, list) else [declared]


def or_null(schema: JsonObject) -> JsonObject:
    """Returns a schema that accepts null as well."""
    if schema.keys() & {"$ref", "const", "allOf", "anyOf", "oneOf", "not", "if"}:
        return {"anyOf": [schema, {"type": "null"}]}
    if "type" in schema and "null" not in types_of(schema):
        schema = schema | {"type": [*types_of(schema), "null"]}
    if None not in schema.get("enum", [None]):
        schema = schema | {"enum": [*schema["enum"], None]}
    return schema


def accepts(schema: JsonObject, value: Any) -> bool:
    """Returns whether the value is known to fit the schema."""
    try:
        return jsonschema_rs.Draft202012Validator(schema).is_valid(value)
    except (ValueError, jsonschema_rs.ReferencingError):  # It needs `$defs`, which are not whole yet.
        return False
