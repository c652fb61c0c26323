"""Reduces a JSON Schema to the part that Anthropic enforces, since it rejects one that goes beyond that."""

from typing import Any

from adapters import json_text
from adapters.translation.neutral import Untranslatable

_KEPT = ("type", "enum", "const", "$ref", "required", "title", "description", "default")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")


def enforceable(schema: Any, dropped: set[str]) -> Any:
    """Returns the schema without what Anthropic cannot enforce, which goes into a description instead.

    Any such loss is reported in `dropped`.
    """
    if not isinstance(schema, dict):
        return schema
    kept: json_text.JsonObject = {}
    described = {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            kept[key] = {name: enforceable(each, dropped) for name, each in value.items()}
        elif key in ("anyOf", "allOf", "oneOf") and isinstance(value, list):
            kept[key.replace("one", "any")] = [enforceable(each, dropped) for each in value]
        elif key == "items":
            kept[key] = enforceable(value, dropped)
        elif (
            key in _KEPT or (key == "format" and value in _FORMATS) or (key == "minItems" and value in (0, 1))
        ):
            kept[key] = value
        elif key == "additionalProperties" and value is not False:
            raise Untranslatable("a schema that allows members it does not list ('additionalProperties')")
        elif key not in ("additionalProperties", "$schema"):
            described[key] = value
    if "properties" in schema or schema.get("type") == "object":
        kept["additionalProperties"] = False
    if described or "oneOf" in schema:
        dropped.add("schema.constraints")
    if described:
        kept["description"] = f"{schema.get('description', '')} {json_text.dump(described).decode()}".lstrip()
    return kept
