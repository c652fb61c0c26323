"""A REST request's arguments, gathered from its path, query and body into one object."""

import re
from typing import Any
from urllib.parse import parse_qsl

from adapters import json_text
from adapters.errors import Malformed, TooLarge, UnsupportedEncoding
from adapters.json_text import JsonObject, quote

MAX_FIELDS = 1000
_FORM = "application/x-www-form-urlencoded"
_CHARSET = re.compile(r'charset\s*=\s*"?([^\s";,]*)')
# JSON in another encoding would otherwise pass as one odd field, and some servers trim names.
_ODD_NAME = re.compile(r'[\x00-\x1f\ufeff{}"]|^\s|\s$')
_NESTED_NAME = re.compile(r"[^\[\]]+(?:\[[^\[\]]+\]){0,16}(?:\[\])?")
_SCALARS: dict[str, tuple[type, ...]] = {
    "integer": (int, float, json_text.Number),
    "number": (int, float, json_text.Number),
    "boolean": (bool,),
}


def gather(
    path_values: dict[str, str], query: str, body: bytes, content_type: str, properties: JsonObject
) -> JsonObject:
    """`properties`, from the tool's schema, gives types to the values that arrive as text."""
    arguments = {name: _typed(name, text, properties.get(name)) for name, text in path_values.items()}
    for source in (_form(query, properties), _body(body, content_type.lower(), properties)):
        for name, value in source.items():
            if name in arguments and _spelling(arguments[name]) != _spelling(value):
                raise Malformed(f"the path, query and body disagree on the argument {quote(name)}")
            arguments[name] = value
    if "_method" in arguments:
        raise Malformed("'_method' would make the service run another method than the one authorized")
    return arguments


def _spelling(value: Any) -> str:
    return value if isinstance(value, str) else json_text.dump(value).decode()


def _body(body: bytes, content_type: str, properties: JsonObject) -> JsonObject:
    """Every body is read. Its type only says how the service will read it."""
    if not body:
        return {}
    charsets = set(_CHARSET.findall(content_type))
    if "multipart/" in content_type or "xml" in content_type or charsets - {"utf-8", "utf8", "us-ascii"}:
        raise UnsupportedEncoding(
            "a tool's body must be JSON or a form, in UTF-8; list other paths in the upstream's `passthrough`"
        )
    if content_type.partition(";")[0].strip() in ("", _FORM):
        if body.lstrip()[:1] not in (b"{", b"["):
            return _form(body.decode(errors="surrogateescape"), properties)
        # `curl -d` labels JSON as a form. That is harmless unless it also reads as one.
        if re.search(rb"&[^&=]*+=", body):
            raise Malformed("the body reads both as JSON and as a form; send Content-Type: application/json")
    value = json_text.parse(body)
    return value if isinstance(value, dict) else {"body": value}


def _form(text: str, properties: JsonObject) -> JsonObject:
    if ";" in text:
        raise Malformed("a ';' in a query or form must be written %3B: some servers split on it")
    try:
        text.encode()
        pairs = parse_qsl(text, keep_blank_values=True, errors="strict", max_num_fields=MAX_FIELDS)
    except UnicodeError:
        raise Malformed("a query or form is not UTF-8") from None
    except ValueError:
        raise TooLarge(f"a query or form has more than {MAX_FIELDS} fields") from None
    fields: JsonObject = {}
    for name, value in pairs:
        if _ODD_NAME.search(name) or not (name in properties or _NESTED_NAME.fullmatch(name)):
            raise Malformed("a field of a query or form has a name that servers read in different ways")
        _add_field(fields, name, value, properties)
    return fields


def _add_field(fields: JsonObject, name: str, text: str, properties: JsonObject) -> None:
    """`refund[amount]` and `tags[]` nest, as most frameworks read them, unless declared just so."""
    is_literal = name in properties
    *parents, key = [name] if is_literal else re.findall(r"[^\[\]]+", name)
    for parent in parents:
        fields = fields.setdefault(parent, {})
        if not isinstance(fields, dict):
            raise Malformed(f"{quote(parent)} is given both as a value and as an object")
        schema = properties.get(parent)
        inner = schema.get("properties") if isinstance(schema, dict) else None
        properties = inner if isinstance(inner, dict) else {}
    schema = properties.get(key)
    is_array = "array" in _types(schema)
    if (is_array or name.endswith("[]")) and isinstance(fields.setdefault(key, []), list):
        fields[key].append(_typed(key, text, properties[key].get("items") if is_array else None))
    elif key in fields:
        raise Malformed(f"{quote(key)} is repeated; declare it as an array in the tool's `parameters`")
    else:
        fields[key] = _typed(key, text, schema)


def _types(schema: Any) -> list[Any]:
    declared = schema.get("type") if isinstance(schema, dict) else None
    return declared if isinstance(declared, list) else [declared]


def _typed(name: str, text: str, schema: Any) -> Any:
    declared = _types(schema)
    wanted = [kind for kind in _SCALARS if kind in declared]
    if not wanted or "string" in declared:
        return text
    try:
        value = json_text.parse(text.lower())  # Python clients write `True`.
    except Malformed:
        value = None
    if any(type(value) in _SCALARS[kind] for kind in wanted):
        return value
    if "boolean" in wanted and text in ("0", "1"):
        return text == "1"
    raise Malformed(f"the argument {quote(name)} must be of type {' or '.join(wanted)}")
