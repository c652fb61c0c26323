"""Builds nested, typed values from the flat text fields of a query or form."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject, quote

# JSON in another encoding would otherwise pass as one odd field, and some servers trim names.
_ODD_NAME = re.compile(r'[\x00-\x1f\ufeff{}"]|^\s|\s$')
_NESTED_NAME = re.compile(r"[^\[\]]+(?:\[[^\[\]]+\]){0,16}(?:\[\])?")
_SCALARS: dict[str, tuple[type, ...]] = {
    "integer": (int, float, json_text.Number),
    "number": (int, float, json_text.Number),
    "boolean": (bool,),
}

_Field = tuple[list[str], str]
"""The steps of a field's name that are still to be followed, and its text. `[]` is an empty step."""


def nested(pairs: Iterable[tuple[str, str]], properties: JsonObject, definitions: JsonObject) -> JsonObject:
    """Returns the fields as an object, reading `refund[amount]`, `tags[]` and `items[0][price]` as usual.

    Most frameworks read them so. A name that `properties` declares with its brackets is taken literally.
    """
    fields: list[_Field] = []
    for name, text in pairs:
        if _ODD_NAME.search(name) or not (name in properties or _NESTED_NAME.fullmatch(name)):
            raise Malformed("a field of a query or form has a name that servers read in different ways")
        fields.append(([name] if name in properties else name.replace("]", "").split("["), text))
    return {
        name: _value(name, inner, alternatives([properties.get(name)], definitions), definitions)
        for name, inner in _by_first_step(fields).items()
    }


def _by_first_step(fields: list[_Field]) -> dict[str, list[_Field]]:
    groups: dict[str, list[_Field]] = {}
    for (first, *rest), text in fields:
        groups.setdefault(first, []).append((rest, text))
    return groups


def _value(name: str, fields: list[_Field], options: list[JsonObject], definitions: JsonObject) -> Any:
    """Returns the one value that these fields make. `options` are the schemas that it may have."""
    is_array = any("array" in _types(option) for option in options)
    items = alternatives([option.get("items") for option in options], definitions) if is_array else []
    plain = [text for steps, text in fields if steps in ([], [""])]
    if len(plain) == len(fields):
        # Where a list or a text is allowed, `tags=` is the empty text, with which Stripe clears a list.
        if fields == [([], "")] and _takes_as_text("", options):
            return ""
        if is_array or all(steps for steps, _ in fields):
            return [_typed(text, items) for text in plain]
        if len(fields) > 1:
            raise Malformed(f"{quote(name)} is repeated; declare it as an array in the tool's `parameters`")
        return _typed(plain[0], options)
    if plain:
        raise Malformed(f"{quote(name)} is given both as a value and as an object")
    groups = _by_first_step(fields)
    if is_array and all(map(str.isdecimal, groups)):
        positions = list(map(str, range(len(groups))))
        if groups.keys() != set(positions):  # Some servers close a gap, and others keep it.
            raise Malformed(f"the items of {quote(name)} must be numbered from 0, without gaps")
        return [_value(name, groups[position], items, definitions) for position in positions]
    return {
        key: _value(key, inner, alternatives(_member_schemas(options, key), definitions), definitions)
        for key, inner in groups.items()
    }


def _member_schemas(options: list[JsonObject], name: str) -> Iterator[Any]:
    for option in options:
        yield option.get("properties", {}).get(name, option.get("additionalProperties"))


def alternatives(schemas: Iterable[Any], definitions: JsonObject) -> list[JsonObject]:
    """Returns these schemas, and all that their `anyOf`, `oneOf`, `allOf` and `$ref` lead to."""
    found: dict[int, JsonObject] = {}
    waiting = list(schemas)
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            for keyword in ("anyOf", "oneOf", "allOf"):
                waiting += branches if isinstance(branches := schema.get(keyword), list) else ()
            if isinstance(reference := schema.get("$ref"), str):
                waiting.append(definitions.get(reference.removeprefix("#/$defs/")))
    return list(found.values())


def _types(schema: JsonObject) -> list[Any]:
    declared = schema.get("type")
    return declared if isinstance(declared, list) else [declared]


def _takes_as_text(text: str, options: list[JsonObject]) -> bool:
    """Returns whether some option is a string that may be this one. `enum: [now]` takes no other text."""
    return any(
        "string" in _types(option) and text in option.get("enum", [option.get("const", text)])
        for option in options
    )


def typed(text: str, schema: Any) -> Any:
    """Returns the text as the number or boolean that its schema asks for.

    Text that is not of its type stays text, for validation to refuse.
    """
    return _typed(text, alternatives([schema], {}))


def _typed(text: str, options: list[JsonObject]) -> Any:
    wanted = {kind for option in options for kind in _types(option) if kind in _SCALARS}
    if not wanted or _takes_as_text(text, options):
        return text
    try:
        value = json_text.parse(text.lower())  # Python clients write `True`.
    except Malformed:
        value = None
    if any(type(value) in _SCALARS[kind] for kind in wanted):
        return value
    if "boolean" in wanted and text in ("0", "1"):
        return text == "1"
    return text
