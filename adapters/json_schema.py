"""Checks a value against a JSON Schema, and says what to change without quoting the value."""

from collections.abc import Iterator
from typing import Any

import orjson

from adapters import json_text
from adapters.json_text import JsonObject

_MAX_FAULTS = 8
_MAX_FAULT_LENGTH = 400
_ALTERNATIVES = ("allOf", "anyOf", "oneOf")
_DEFINITIONS = ("$defs", "definitions")


class BadSchema(Exception):
    def __init__(self, message: str, path: list[str | int]) -> None:
        super().__init__(message)
        self.path = path


class Validator:
    def __init__(self, schema: JsonObject) -> None:
        """Nothing is fetched, and patterns run in linear time."""
        import jsonschema_rs  # It weighs twelve megabytes, and many products declare no schema.

        self._schema = schema
        try:
            self._validator = jsonschema_rs.validator_for(
                _plain(schema),
                offline=True,
                validate_formats=True,
                pattern_options=jsonschema_rs.RegexOptions(),
                mask="it",
            )
        except jsonschema_rs.ValidationError as error:
            advice = "; look-around and back-references are not supported" * ('"regex"' in error.message)
            raise BadSchema(
                f"not a valid JSON Schema: {error.message}{advice}", error.instance_path
            ) from None

    def faults(self, value: Any) -> list[str]:
        plain = _plain(value)
        if self._validator.is_valid(plain):
            return []
        errors = list(self._validator.iter_errors(plain))
        # A part of the schema that fails evaluates nothing, so its names would look unknown too.
        errors = [each for each in errors if each.kind.name != "unevaluatedProperties"] or errors
        return [self._describe(error)[:_MAX_FAULT_LENGTH] for error in errors[:_MAX_FAULTS]]

    def _describe(self, error: Any) -> str:
        kind, facts, path = error.kind.name, error.kind.as_dict(), error.instance_path
        if kind == "required":
            return f"{_place([*path, facts['property']])} is required"
        if kind in ("additionalProperties", "unevaluatedProperties"):
            unknown = ", ".join(_place([*path, name]) for name in facts["unexpected"][:_MAX_FAULTS])
            known = _follow(self._schema, [*error.schema_path[:-1], "properties"])
            return f"{unknown} is not known" + (f" (the names here are {', '.join(known)})" if known else "")
        if kind == "enum":
            return f"{_place(path)} must be one of {json_text.dump_plain(facts['options']).decode()}"
        if kind in ("anyOf", "oneOfNotValid"):
            return ", or else ".join(self._describe(branch[0]) for branch in facts["context"] if branch)
        message: str = error.message
        return _place(path) + (message[2:] if message.startswith("it ") else f": {message}")


def _plain(value: Any) -> Any:
    return orjson.loads(json_text.dump_plain(value))


def _place(path: list[str | int]) -> str:
    steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return json_text.quote(steps.removeprefix(".")) if path else "the value"


def _follow(schema: Any, path: list[Any]) -> Any:
    for step in path:
        schema = schema.get(step) if isinstance(schema, dict) else None
    return schema


def _parts(schema: Any, root: JsonObject, seen: set[int]) -> Iterator[JsonObject]:
    """The schema, and those that apply to the same value."""
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    yield schema
    others = [schema.get("then"), schema.get("else")]
    others += [each for key in _ALTERNATIVES if isinstance(schema.get(key), list) for each in schema[key]]
    if isinstance(reference := schema.get("$ref"), str):
        others.append(_follow(root, reference.split("/")[1:]))
    for other in others:
        yield from _parts(other, root, seen)


def closed(root: JsonObject) -> JsonObject:
    """A copy in which an object that lists its `properties` takes no others, unless it says so."""

    def close(schema: Any, *, is_whole: bool) -> Any:
        if not isinstance(schema, dict):
            return schema
        copy = dict(schema)
        for key, member in schema.items():
            if key in ("items", "additionalProperties", "then", "else"):
                copy[key] = close(member, is_whole=key not in ("then", "else"))
            elif key in ("properties", *_DEFINITIONS) and isinstance(member, dict):
                copy[key] = {name: close(each, is_whole=key == "properties") for name, each in member.items()}
            elif key in ("prefixItems", *_ALTERNATIVES) and isinstance(member, list):
                copy[key] = [close(each, is_whole=key == "prefixItems") for each in member]
        parts = list(_parts(schema, root, set()))
        is_open = schema.keys() & {"additionalProperties", "unevaluatedProperties"}
        if is_whole and not is_open and any("properties" in part for part in parts):
            copy["additionalProperties" if len(parts) == 1 else "unevaluatedProperties"] = False
        return copy

    result: JsonObject = close(root, is_whole=True)
    return result


def with_defaults(value: Any, schema: Any, root: JsonObject) -> Any:
    """Fills in the objects that are there. An absent object is made only by its own default."""
    for _ in range(json_text.MAX_DEPTH):
        if not isinstance(schema, dict) or not isinstance(schema.get("$ref"), str) or "properties" in schema:
            break
        schema = _follow(root, schema["$ref"].split("/")[1:])
    if not isinstance(schema, dict):
        return value
    if isinstance(value, list):
        return [with_defaults(item, schema.get("items"), root) for item in value]
    if not isinstance(value, dict):
        return value
    properties = schema.get("properties", {})
    filled = {name: with_defaults(member, properties.get(name), root) for name, member in value.items()}
    for name, member in properties.items():
        if isinstance(member, dict) and member.get("default") is not None:
            filled.setdefault(name, member["default"])
    return filled
