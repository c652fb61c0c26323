"""Gathers a REST request's arguments from its path, query and body into one object."""

import re
from typing import Any

from adapters import json_text
from adapters.errors import Malformed, TooLarge, UnsupportedEncoding
from adapters.json_text import JsonObject, quote
from adapters.tools import form_fields

MAX_FIELDS = 1000
FORM = "application/x-www-form-urlencoded"
_SLICE = 64 * 1024
_NOT_AN_ESCAPE = re.compile(rb"%(?![0-9A-Fa-f]{2})")
_CHARSET = re.compile(r'charset\s*=\s*"?([^\s";,]*)')


def gather(
    texts: dict[str, str],
    query: str,
    body: bytes,
    content_type: str,
    properties: JsonObject,
    body_name: str | None = None,
    definitions: JsonObject | None = None,
    *,
    form_may_be_in_query: bool = False,
) -> JsonObject:
    """Returns a request's arguments as one object, and raises Malformed if its parts disagree.

    `texts` come from the path and the headers. The schema's `properties` and `$defs` give them types. With
    `form_may_be_in_query` and no body, the query's fields that only the body declares are read as the body's.
    """
    arguments = {name: form_fields.typed(text, properties.get(name)) for name, text in texts.items()}
    inside = _properties_of(properties.get(body_name), definitions or {}) if body_name else properties
    content = read_body(body, content_type, inside, definitions)
    if not isinstance(content, dict) or (body_name and body):
        content = {body_name or "body": content}
    moved = inside.keys() - properties.keys() if form_may_be_in_query and not body else set()
    in_query = read_form(query, properties | {name: inside[name] for name in moved}, definitions)
    if body_name and (form := {name: in_query.pop(name) for name in list(in_query) if name in moved}):
        content = {body_name: form}
    for source in (in_query, content):
        for name, value in source.items():
            if name in arguments and json_text.as_text(arguments[name]) != json_text.as_text(value):
                raise Malformed(f"the path, query and body disagree on the argument {quote(name)}")
            arguments[name] = value
    if "_method" in arguments or (body_name and "_method" in _members(arguments.get(body_name))):
        raise Malformed("'_method' would make the service run another method than the one authorized")
    return arguments


def _members(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}


def _properties_of(schema: Any, definitions: JsonObject) -> JsonObject:
    """Returns the members that a body may have, in any of its alternatives."""
    found: dict[str, list[Any]] = {}
    for option in form_fields.alternatives([schema], definitions):
        for name, member in _members(option.get("properties")).items():
            found.setdefault(name, []).append(member)
    return {name: {"anyOf": members} for name, members in found.items()}


def is_form(body: bytes, content_type: str) -> bool:
    """Returns whether the body is a URL-encoded form, and not JSON that is labelled as one."""
    return _may_be_a_form(content_type) and body.lstrip()[:1] not in (b"{", b"[")


def _may_be_a_form(content_type: str) -> bool:
    return content_type.partition(";")[0].strip().lower() in ("", FORM)


def read_body(
    body: bytes, content_type: str, properties: JsonObject, definitions: JsonObject | None = None
) -> Any:
    """Returns the value of a JSON or form body.

    Every body is read. Its type only says how the service will read it.
    """
    if not body:
        return {}
    content_type = content_type.lower()
    charsets = set(_CHARSET.findall(content_type))
    if "multipart/" in content_type or "xml" in content_type or charsets - {"utf-8", "utf8", "us-ascii"}:
        raise UnsupportedEncoding(
            "a tool's body must be JSON or a form, in UTF-8; list other paths in the upstream's `passthrough`"
        )
    if is_form(body, content_type):
        return read_form(body.decode(errors="surrogateescape"), properties, definitions)
    # `curl -d` labels JSON as a form. That is harmless unless it also reads as one.
    if _may_be_a_form(content_type) and 0 <= body.find(b"&") < body.rfind(b"="):
        raise Malformed("the body reads both as JSON and as a form; send Content-Type: application/json")
    return json_text.parse(body)


def read_form(text: str, properties: JsonObject, definitions: JsonObject | None = None) -> JsonObject:
    """Returns the fields of a query or form as an object, with the types that `properties` declares."""
    if not text:
        return {}
    if ";" in text:
        raise Malformed("a ';' in a query or form must be written %3B: some servers split on it")
    if text.count("&") >= MAX_FIELDS:
        raise TooLarge(f"a query or form has more than {MAX_FIELDS} fields")
    try:
        fields = [each.partition("=") for each in text.split("&") if each]
        pairs = [(_unquoted(name), _unquoted(value)) for name, _, value in fields]
    except UnicodeError:
        raise Malformed("a query or form is not UTF-8") from None
    return form_fields.nested(pairs, properties, definitions or {})


def _unquoted(text: str) -> str:
    """Returns what `unquote_plus` would. That makes objects of each escape, 20 times a long field's size."""
    decoded, start = bytearray(), 0
    while start < len(text):
        end = start + _SLICE
        if end < len(text) and (cut := text.find("%", end - 2, end)) >= 0:
            end = cut
        part = text[start:end].encode().replace(b"+", b" ").replace(b"\\", b"%5C")
        try:
            decoded += _unescaped(part)
        except UnicodeDecodeError:  # A percent sign that starts no escape stands for itself.
            decoded += _unescaped(_NOT_AN_ESCAPE.sub(b"%25", part))
        start = end
    return decoded.decode()


def _unescaped(part: bytes) -> bytes:
    """Returns the bytes that percent-escapes stand for. `part` must hold no backslash."""
    return part.replace(b"%", b"\\x").decode("unicode_escape").encode("latin-1")
