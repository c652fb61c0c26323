"""The headers in which MCP 2026-07-28 repeats parts of a request's body, for gateways to route on.

A header that says one thing while the body says another could be authorized as one call and served
as the other. So they are compared on the way in, and written afresh after any edit.
"""

import base64
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from adapters.errors import Malformed
from adapters.json_text import JsonObject, dump

_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
# Tasks are an extension: their header is sent and compared, but left to the server to demand.
_TASK_METHODS = ("tasks/get", "tasks/update", "tasks/cancel")

_WRAPPED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
_PLAIN = re.compile(r"(?! )[ -~]*(?<! )")
_HEADER_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")  # RFC 9110, 5.6.2
_DECIMAL = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")


class _Mirror(NamedTuple):
    header: str
    value: Any
    """The body's value for this header, or None if the body has none."""
    is_demanded: bool = True


def decode(value: str) -> str:
    """Returns the text that a header stands for. Only the one canonical spelling of base64 is read."""
    wrapped = _WRAPPED.fullmatch(value)
    if wrapped is None:
        return value
    try:
        raw = base64.b64decode(wrapped[1], validate=True)
        if base64.b64encode(raw).decode() == wrapped[1]:
            return raw.decode()
    except ValueError:
        pass
    raise Malformed("a header in the =?base64?...?= form does not hold base64 of UTF-8 text")


def for_request(method: str, params: JsonObject, input_schema: JsonObject | None) -> dict[str, str]:
    """Returns the headers that mirror this request, each in printable ASCII.

    `input_schema` is the called tool's, as its server lists it.
    """
    headers = {"Mcp-Method": _encode(method)}
    for mirror in _mirrors(method, params, input_schema):
        if (text := _as_text(mirror.value)) is not None:
            headers[mirror.header] = _encode(text)
    return headers


def mismatch(
    headers: Mapping[str, str],
    method: str,
    params: JsonObject,
    input_schema: JsonObject | None,
    *,
    required: bool,
) -> str | None:
    """Returns why the headers do not fit the body, or None if they do.

    An `Mcp-Param-*` that the schema does not name is ignored.
    """
    given: dict[str, str] = {}
    for name, value in headers.items():
        folded = name.lower()
        if folded in ("mcp-method", "mcp-name") or folded.startswith("mcp-param-"):
            if folded in given:  # One reader takes the first, another the last.
                return "a header that mirrors the body appears more than once"
            given[folded] = value

    if "mcp-method" not in given:
        if required:
            return "the Mcp-Method header is missing"
    elif given["mcp-method"] != _encode(method):  # Servers compare this one without decoding it.
        return "the Mcp-Method header differs from the body"

    for mirror in _mirrors(method, params, input_schema):
        stated = given.get(mirror.header.lower())
        if stated is None:
            if required and mirror.is_demanded and _as_text(mirror.value) is not None:
                return f"the {mirror.header} header is missing"
            continue
        try:
            if not _stands_for(decode(stated), mirror.value):
                return f"the {mirror.header} header differs from the body"
        except Malformed:
            return f"the {mirror.header} header is not valid base64 of UTF-8 text"
    return None


def marked_schema(tool: JsonObject) -> JsonObject:
    """Returns a listed tool's schema if it asks for any argument in a header, and else an empty object."""
    schema = tool.get("inputSchema")
    return schema if isinstance(schema, dict) and b'"x-mcp-header"' in dump(schema) else {}


def _mirrors(method: str, params: JsonObject, input_schema: JsonObject | None) -> Iterator[_Mirror]:
    if method in _NAMED_BY:
        yield _Mirror("Mcp-Name", params.get(_NAMED_BY[method]))
    elif method in _TASK_METHODS:
        yield _Mirror("Mcp-Name", params.get("taskId"), is_demanded=False)
    if method == "tools/call" and input_schema:
        yield from _marked_arguments(input_schema, params.get("arguments"), set())


def _marked_arguments(schema: JsonObject, arguments: Any, taken: set[str]) -> Iterator[_Mirror]:
    """Yields each argument that the schema marks with `x-mcp-header`.

    A mark counts only on a chain of `properties`. The server wrote it, so it may be no valid header name.
    """
    properties = schema.get("properties")
    for name, member in properties.items() if isinstance(properties, dict) else ():
        if not isinstance(member, dict):
            continue
        value = arguments.get(name) if isinstance(arguments, dict) else None
        mark = member.get("x-mcp-header")
        if isinstance(mark, str) and _HEADER_TOKEN.fullmatch(mark) and mark.lower() not in taken:
            taken.add(mark.lower())
            yield _Mirror(f"Mcp-Param-{mark}", value)
        yield from _marked_arguments(member, value, taken)


def _as_text(value: Any) -> str | None:
    """Returns the value as a header spells it, or None for null, a list or an object."""
    if isinstance(value, str):
        return value
    if not isinstance(value, int | float):
        return None
    literal = dump(value).decode()
    # Only integers may be marked, and servers read `1e2` in a body but not in a header.
    if isinstance(value, float) and value.is_integer() and not _DECIMAL.fullmatch(literal):
        return str(int(value))
    return literal


def _stands_for(stated: str, value: Any) -> bool:
    text = _as_text(value)
    if text is None or isinstance(value, str):
        return stated == text
    are_numbers = _DECIMAL.fullmatch(stated) and _DECIMAL.fullmatch(text)
    return Decimal(stated) == Decimal(text) if are_numbers else stated == text


def _encode(text: str) -> str:
    if _PLAIN.fullmatch(text) and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='surrogatepass')).decode()}?="
