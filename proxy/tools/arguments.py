"""Checks a tool call's arguments, so that policy and the tool read the same values, and completes them."""

from collections.abc import Callable, Collection
from typing import Any

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject, quote
from adapters.schemas import json_schema
from adapters.tools import form_fields
from proxy.errors import ProxyError
from proxy.identity.caller import User
from proxy.tools.catalog import Tool

Waive = Callable[[ProxyError], None]
"""A function that receives a violation, which is then not raised."""


def from_model(arguments: Any) -> JsonObject:
    """Returns the arguments of a model's tool call. None or blank text is `{}`, but broken JSON raises."""
    if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
        return {}
    # An object came inside a response, where NaN is tolerated. In arguments it is not.
    return json_text.parse_object(arguments if isinstance(arguments, str) else json_text.dump(arguments))


def require_one_reading(tool: Tool, given: JsonObject, read_by_policy: Collection[tuple[str, ...]]) -> None:
    """Raises Malformed if the tool could read an argument under another name than Sidegate does."""
    named = [*tool.settings.bind, *tool.settings.headers.values()]
    check_spelling(
        given, tool.parameters, [*read_by_policy, *((name,) for name in named)] if named else read_by_policy
    )


def check_spelling(value: Any, schema: Any, read_by_policy: Collection[tuple[str, ...]] = ()) -> None:
    """Raises Malformed for an argument whose name differs from a known one only in case.

    Many services match names in any case, so `Amount` would dodge a rule about `amount`.
    `read_by_policy` holds the path of each argument that a rule reads.
    """
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, list):
        for item in value:
            if isinstance(item, dict | list):
                check_spelling(item, schema.get("items"))
    elif isinstance(value, dict):
        properties = schema.get("properties")
        properties = properties if isinstance(properties, dict) else {}
        spellings = {name.casefold(): name for name in (*(path[0] for path in read_by_policy), *properties)}
        for name, member in value.items():
            usual = spellings.setdefault(name.casefold(), name)
            if usual != name and name not in properties:
                raise Malformed(f"the argument {quote(name)} differs from {quote(usual)} only in case")
            if isinstance(member, dict | list):
                inside = [path[1:] for path in read_by_policy if path[0] == name and path[1:]]
                check_spelling(member, properties.get(name), inside)


def bound_values(tool: Tool, user: User) -> JsonObject:
    """Returns the value of each bound argument. An unknown user or tenant is left out: policy denies that."""
    known = {"tenant": user.trusted_tenant, "user": user.id if user.trusted else None}
    return {
        name: form_fields.typed(text, tool.properties.get(name))
        for name, source in tool.settings.bind.items()
        if (text := known[source]) is not None
    }


def complete(
    tool: Tool, given: JsonObject, user: User, *, with_defaults: bool, waive: Waive | None = None
) -> JsonObject:
    """Returns the arguments as they will be sent. Raises an error from which a model can correct itself."""

    def refuse(refusal: ProxyError) -> None:
        if waive is None:
            raise refusal
        waive(refusal)

    if tool.settings.bind:
        bound = bound_values(tool, user)
        for name, source in tool.settings.bind.items():
            # Nothing can be added to a call that the product runs itself.
            stated = given.get(name, bound.get(name) if tool.server else None)
            if name not in bound or json_text.as_text(stated) != json_text.as_text(bound[name]):
                message = f"{quote(name)} is always the caller's own {source}, and cannot be chosen."
                refuse(ProxyError.denied("action", "BOUND_ARGUMENT", message))
        given = bound | given
    if tool.validator:
        if with_defaults:
            given = json_schema.with_defaults(given, tool.parameters, tool.parameters)
        if faults := tool.validator.faults(given):
            refuse(invalid(tool, "; ".join(faults)))
    return given


def invalid(tool: Tool, faults: object) -> ProxyError:
    message = f"The arguments of '{tool.key}' are not valid: {faults}."
    reason = {"part": "action", "code": "INVALID_ARGUMENTS", "message": message}
    return ProxyError("INVALID_ARGUMENTS", message, reasons=[reason])


def without_bound(schema: JsonObject, tool: Tool) -> JsonObject:
    """Returns the schema as a model is shown it, without the arguments that are bound to the caller."""
    bound = tool.settings.bind if tool.server else {}
    shown = dict(schema)
    if bound and isinstance(properties := schema.get("properties"), dict):
        shown["properties"] = {name: each for name, each in properties.items() if name not in bound}
    if bound and isinstance(required := schema.get("required"), list):
        shown["required"] = [name for name in required if not isinstance(name, str) or name not in bound]
    return shown
