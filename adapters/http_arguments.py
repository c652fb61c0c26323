"""A REST request's arguments, gathered from its path, query and body into one object."""

import re
from typing import Any
from urllib.parse import parse_qsl

from adapters import json_text
from adapters.errors import Malformed, TooLarge, UnsupportedEncoding
from adapters.json_text import JsonObject, quote

MAX_FIELDS = 1000
FORM = "application/x-www-form-urlencoded"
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
    texts: dict[str, str],
    query: str,
    body: bytes,
    content_type: str,
    properties: JsonObject,
    body_name: str | None = None,
) -> JsonObject:
    """`texts` come from the path and the headers. `properties`, of the tool's schema, gives them types."""
    arguments = {name: typed(text, properties.get(name)) for name, text in texts.items()}
    inside = _properties_of(properties.get(body_name)) if body_name else properties
    content = read_body(body, content_type, inside)
    if not isinstance(content, dict) or (body_name and body):
        content = {body_name or "body": content}
    for source in (read_form(query, properties), content):
        for name, value in source.items():
            if name in arguments and spelling(arguments[name]) != spelling(value):
                raise Malformed(f"the path, query and body disagree on the argument {quote(name)}")
            arguments[name] = value
    if "_method" in arguments or (body_name and "_method" in _members(arguments.get(body_name))):
        raise Malformed("'_method' would make the service run another method than the one authorized")
    return arguments


def spelling(value: Any) -> str:
    return value if isinstance(value, str) else json_text.dump(value).decode()


def _members(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}


def _properties_of(schema: Any) -> JsonObject:
    return _members(_members(schema).get("properties"))


def is_form(body: bytes, content_type: str) -> bool:
    return _may_be_a_form(content_type) and body.lstrip()[:1] not in (b"{", b"[")


def _may_be_a_form(content_type: str) -> bool:
    return content_type.partition(";")[0].strip().lower() in ("", FORM)


def read_body(body: bytes, content_type: str, properties: JsonObject) -> Any:
    """Every body is read. Its type only says how the service will read it."""
    if not body:
        return {}
    content_type = content_type.lower()
    charsets = set(_CHARSET.findall(content_type))
    if "multipart/" in content_type or "xml" in content_type or charsets - {"utf-8", "utf8", "us-ascii"}:
        raise UnsupportedEncoding(
            "a tool's body must be JSON or a form, in UTF-8; list other paths in the upstream's `passthrough`"
        )
    if is_form(body, content_type):
        return read_form(body.decode(errors="surrogateescape"), properties)
    # `curl -d` labels JSON as a form. That is harmless unless it also reads as one.
    if _may_be_a_form(content_type) and re.search(rb"&[^&=]*+=", body):
        raise Malformed("the body reads both as JSON and as a form; send Content-Type: application/json")
    return json_text.parse(body)


def read_form(text: str, properties: JsonObject) -> JsonObject:
    if not text:
        return {}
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
        properties = _properties_of(properties.get(parent))
    schema = properties.get(key)
    is_array = "array" in _types(schema)
    if (is_array or name.endswith("[]")) and isinstance(fields.setdefault(key, []), list):
        fields[key].append(typed(text, _items_of(schema)))
    elif key in fields:
        raise Malformed(f"{quote(key)} is repeated; declare it as an array in the tool's `parameters`")
    else:
        fields[key] = typed(text, schema)


def _items_of(schema: Any) -> Any:
    schema = _members(schema)
    options = [schema, *schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return next((each["items"] for each in map(_members, options) if "items" in each), None)


def _types(schema: Any) -> list[Any]:
    schema = _members(schema)
    declared = schema.get("type")
    if declared is None and (options := schema.get("anyOf") or schema.get("oneOf")):
        return [kind for option in options for kind in _types(option)]
    return declared if isinstance(declared, list) else [declared]


def typed(text: str, schema: Any) -> Any:
    """Text that is not of its type stays text, for validation to refuse."""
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
    return text
