"""Looks a dotted path up in the JSON Schema of a tool's arguments or result."""

from typing import Any

from proxy.config import spelling

_OPENING_KEYS = ("additionalProperties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf", "if")


def unknown_field(schema: Any, path: str) -> str | None:
    """Returns words such as "no field 'amont'" if the schema lists its fields and the path is not one."""
    for name in path.split("."):
        while isinstance(schema, dict) and "items" in schema:
            schema = schema["items"]
        properties = schema.get("properties") if isinstance(schema, dict) else None
        if not (isinstance(properties, dict) and properties):
            return None
        if name not in properties:
            if any(schema.get(each, False) is not False for each in _OPENING_KEYS):
                return None
            close = spelling.nearest(name, properties)
            return f"no field {name!r}" + (f"; the nearest is `{close}`" if close else "")
        schema = properties[name]
    return None
