"""Refuses arguments that policy and a tool could read differently."""

from collections.abc import Collection
from typing import Any

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject, quote


def from_model(arguments: Any) -> JsonObject:
    """Nothing means no arguments. Broken JSON is an error, and never becomes `{}`."""
    if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
        return {}
    # An object came inside an answer, where NaN is tolerated. In arguments it is not.
    return json_text.parse_object(arguments if isinstance(arguments, str) else json_text.dump(arguments))


def check_spelling(value: Any, schema: Any, read_by_policy: Collection[tuple[str, ...]] = ()) -> None:
    """Many services match names in any case, so `Amount` would dodge a rule about `amount`.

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
