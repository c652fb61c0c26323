"""Decides which media types and parameter styles the sidecar can write."""

from adapters.json_text import JsonObject
from adapters.openapi.errors import Inexpressible
from adapters.openapi.keywords import types_of

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"


def essence(media_type: str) -> str:
    """Returns a media type without its parameters, in lower case."""
    return media_type.partition(";")[0].strip().lower()


def json_type(content: JsonObject) -> str | None:
    """Returns the best of these media types for a JSON value, or None if none fits."""
    plain = [each for each in content if essence(each) in (JSON, "*/*", "application/*")]
    related = [each for each in content if essence(each).endswith(("+json", "/json"))]
    return next(iter(plain + related), None)


def check_writable(schema: JsonObject, location: str, declared: JsonObject) -> None:
    """Raises Inexpressible unless the sidecar writes this value as its parameter or encoding declares.

    A scalar is text, and a list of them is a repeated name. In a query or form, brackets spell the rest.
    """
    usual = "simple" if location in ("path", "header") else "form"
    style = declared.get("style") or usual
    if style != usual and location == "path":
        raise Inexpressible(f"it has the style {style}")
    if any(option.get("format") == "binary" for option in _options(schema)):
        raise Inexpressible("it is a file")
    if has_brackets(schema, location, declared):
        return
    if is_nested(schema):
        manner = declared.get("contentType") or f"the style {style}"
        raise Inexpressible(f"it is an object or a nested list in the {location}, written in {manner}")
    is_repeated = usual == "form" and declared.get("explode", style == "form") is True
    if has_list(schema) and not is_repeated:
        raise Inexpressible("it is an array that is not written as repeated keys")


def has_brackets(schema: JsonObject, location: str, declared: JsonObject) -> bool:
    """Returns whether the value is written as `a[b]` and `a[]`.

    Documents seldom give the style of a form's nested field, and form parsers that nest use brackets.
    """
    if declared.get("style") == "deepObject":
        return location in ("query", "form")
    is_unstated = not declared.get("style") and declared.get("explode") is not False
    in_a_form = essence(str(declared.get("contentType") or FORM)) == FORM
    return location == "form" and is_unstated and in_a_form and is_nested(schema)


def has_list(schema: JsonObject) -> bool:
    return any(map(_is_array, _options(schema)))


def is_nested(schema: JsonObject) -> bool:
    """Returns whether the value may be an object, or a list of objects or lists."""
    options = _options(schema)
    items = [each for option in options if "items" in option for each in _options(option["items"])]
    return any(map(_is_object, options + items)) or any(map(_is_array, items))


def _options(schema: JsonObject) -> list[JsonObject]:
    branches = [*schema.get("anyOf", []), *schema.get("oneOf", [])]
    return [schema, *(option for branch in branches for option in _options(branch))]


def _is_object(schema: JsonObject) -> bool:
    return "object" in types_of(schema) or "properties" in schema or "$ref" in schema


def _is_array(schema: JsonObject) -> bool:
    return "array" in types_of(schema) or "items" in schema
