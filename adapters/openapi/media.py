"""Which media types and parameter styles the sidecar can write."""

from adapters.json_text import JsonObject
from adapters.openapi.errors import Inexpressible
from adapters.openapi.keywords import types_of

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def json_type(content: JsonObject) -> str | None:
    """The best of these media types for a JSON value."""
    plain = [each for each in content if essence(each) in (JSON, "*/*", "application/*")]
    related = [each for each in content if essence(each).endswith(("+json", "/json"))]
    return next(iter(plain + related), None)


def check_writable(schema: JsonObject, location: str, declared: JsonObject) -> None:
    """Outside JSON, the sidecar writes a scalar as text, and an array as repeated keys."""
    usual = "simple" if location in ("path", "header") else "form"
    style = declared.get("style") or usual
    if style != usual and location == "path":
        raise Inexpressible(f"it has the style {style}")
    for option in _options(schema):
        if _is_object(option):
            raise Inexpressible(f"it is an object in the {location}")
        if option.get("format") == "binary":
            raise Inexpressible("it is a file")
        if _is_array(option):
            if usual == "simple" or declared.get("explode", style == "form") is not True:
                raise Inexpressible("it is an array that is not written as repeated keys")
            if any(_is_object(each) or _is_array(each) for each in _options(option.get("items", {}))):
                raise Inexpressible(f"it is an array of objects or arrays in the {location}")


def _options(schema: JsonObject) -> list[JsonObject]:
    branches = [*schema.get("anyOf", []), *schema.get("oneOf", [])]
    return [schema, *(option for branch in branches for option in _options(branch))]


def _is_object(schema: JsonObject) -> bool:
    return "object" in types_of(schema) or "properties" in schema or "$ref" in schema


def _is_array(schema: JsonObject) -> bool:
    return "array" in types_of(schema) or "items" in schema
