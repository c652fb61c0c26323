"""Builds a REST request from a tool's arguments. No value can escape the place that it is put in."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from adapters.tools import http_arguments
from adapters.tools.http_arguments import FORM

PARAMETER = re.compile(r"\{(.*?)\}")
_BODILESS = ("GET", "HEAD", "DELETE", "OPTIONS")
_PLAIN_NAME = re.compile(r"(?!_method$)[^\[\]\s]+")
_MEMBER_NAME = re.compile(r"(?!\s)[^\[\]\x00-\x1f\ufeff]+(?<!\s)")


class Layout(NamedTuple):
    """The place in a request where a service takes each argument."""

    method: str
    path: str
    query: Sequence[str]
    """The arguments that go in the query even if the request has a body."""
    headers: Mapping[str, str]
    """The argument that each header carries."""
    body: str | None
    """The argument that is the whole body."""
    is_form: bool
    declared: JsonObject
    """The schema of each declared argument, by its name."""
    brackets: Sequence[str] = ()
    """The fields whose lists are written `tag[]=a`, and not `tag=a`."""

    def in_query(self, name: str) -> bool:
        """Returns whether the argument goes in the query, unless the path or a header takes it."""
        return name != self.body and (name in self.query or bool(self.body) or self.method in _BODILESS)


class HttpRequest(NamedTuple):
    """A request to a tool's service. Its path is below the upstream's base URL."""

    method: str
    path: str
    query: str
    headers: list[tuple[str, str]]
    body: bytes


def build(layout: Layout, arguments: JsonObject) -> HttpRequest:
    """Returns the request that carries these arguments. Raises Malformed if one does not fit its place."""
    placed = {*PARAMETER.findall(layout.path), *layout.headers.values()}
    parts = PARAMETER.split(layout.path)
    parts[::2] = [quote(literal, safe="/:@!$&'()*+,=") for literal in parts[::2]]
    parts[1::2] = [_segment(name, arguments.get(name)) for name in parts[1::2]]
    headers = [
        (header, _header_value(name, arguments[name]))
        for header, name in layout.headers.items()
        if arguments.get(name) is not None
    ]
    rest = {name: value for name, value in arguments.items() if name not in placed}
    query = _encoded({name: rest.pop(name) for name in list(rest) if layout.in_query(name)}, layout)
    content = rest.get(layout.body) if layout.body else None if layout.method in _BODILESS else rest
    if isinstance(content, dict) and "_method" in content:
        raise Malformed("'_method' would make the service run another method")
    body = b""
    if content is not None:
        headers.append(("Content-Type", FORM if layout.is_form else "application/json"))
        body = _encoded(content, layout).encode() if layout.is_form else json_text.dump(content)
    return HttpRequest(layout.method, "".join(parts), query, headers, body)


def with_values(request: HttpRequest, layout: Layout, values: JsonObject) -> HttpRequest:
    """Returns a product's own request, with these arguments added where the service reads them.

    The request's body must be decompressed already.
    """
    headers, query, body = list(request.headers), request.query, request.body
    given = {name.lower(): value for name, value in headers}
    content_type = given.get("content-type", "")
    for name, value in values.items():
        if carriers := [header for header, argument in layout.headers.items() if argument == name]:
            headers += [(each, _header_value(name, value)) for each in carriers if each.lower() not in given]
        elif f"{{{name}}}" in layout.path:
            continue
        elif layout.in_query(name):
            if name not in http_arguments.read_form(query, layout.declared):
                query = "&".join(filter(None, [query, _encoded({name: value}, layout)]))
        elif not isinstance(content := http_arguments.read_body(body, content_type, layout.declared), dict):
            raise Malformed("the body must be an object")
        elif name not in content:
            is_form = http_arguments.is_form(body, content_type) if body else layout.is_form
            if not body:
                content_type = FORM if is_form else "application/json"
                headers = [each for each in headers if each[0].lower() != "content-type"]
                headers.append(("Content-Type", content_type))
            field = _encoded({name: value}, layout).encode()
            body = (
                b"&".join(filter(None, [body, field])) if is_form else json_text.dump(content | {name: value})
            )
    return request._replace(query=query, headers=headers, body=body)


def _text(name: str, value: Any) -> str:
    if value is None:
        raise Malformed(f"{json_text.quote(name)} is required")
    if isinstance(value, dict | list):
        raise Malformed(f"{json_text.quote(name)} must be a string, a number or a boolean")
    text = json_text.as_text(value)
    if re.search("[\ud800-\udfff]", name + text):
        raise Malformed(f"{json_text.quote(name)} holds half of a character")
    return text


def _segment(name: str, value: Any) -> str:
    text = _text(name, value)
    if not text.strip(". ") or "/" in text or "\\" in text:
        raise Malformed(
            f"{json_text.quote(name)} goes in a path, so it cannot be empty, dots, or hold a slash"
        )
    return quote(text, safe="")


def _header_value(name: str, value: Any) -> str:
    text = _text(name, value)
    if not text.isprintable() or text != text.strip():
        raise Malformed(f"{json_text.quote(name)} goes in a header, so it must be one line without padding")
    return text


def _encoded(fields: Any, layout: Layout) -> str:
    if not isinstance(fields, dict):
        raise Malformed("the body of a form must be an object")
    pairs: list[tuple[str, str]] = []
    for name, value in fields.items():
        if name not in layout.declared and not _PLAIN_NAME.fullmatch(name):
            raise _not_a_field(name)
        pairs += _fields(name, value, has_brackets=name in layout.brackets)
    return urlencode(pairs, quote_via=quote)


def _fields(name: str, value: Any, *, has_brackets: bool = True) -> Iterator[tuple[str, str]]:
    """Yields the fields that spell one value.

    A server that reads `a[b]` keeps only the last of a repeated name, so an inner list always has brackets.
    """
    if isinstance(value, dict):
        for key, member in value.items():
            if not _MEMBER_NAME.fullmatch(key):
                raise _not_a_field(key)
            yield from _fields(f"{name}[{key}]", member)
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        for position, item in enumerate(value):
            if not (fields := list(_fields(f"{name}[{position}]", item))):
                raise Malformed(f"{json_text.quote(name)} has an empty item, which a form cannot hold")
            yield from fields
    elif isinstance(value, list):
        field = f"{name.removesuffix('[]')}[]" if has_brackets else name
        yield from ((field, _text(name, item)) for item in value)
    elif value is not None:
        yield name, _text(name, value)


def _not_a_field(name: str) -> Malformed:
    return Malformed(f"{json_text.quote(name)} cannot be the name of a field in a query or form")
