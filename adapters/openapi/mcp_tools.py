"""Describes the tools that an MCP server lists."""

import re

from adapters.json_text import JsonObject
from adapters.openapi import names
from adapters.openapi.errors import Inexpressible
from adapters.openapi.importer import Imported, Origin
from adapters.openapi.references import mapping
from adapters.openapi.schemas import Schemas, holds_a_password

_USABLE_NAME = re.compile(r"[A-Za-z0-9_./:-]{1,90}")


def import_listing(listing: list[JsonObject], upstream: str, domain: str) -> Imported:
    """Returns a tool for each entry of an MCP server's listing.

    Every tool keeps the default permission, since a server's annotations cannot be trusted.
    """
    imported = Imported()
    seen = set()
    for entry in listing:
        remote_name, notes = entry["name"], list[str]()
        with imported.skipping(Origin(remote_name)):
            if remote_name in seen or not remote_name:
                raise Inexpressible("the server lists this name twice" if remote_name else "it has no name")
            seen.add(remote_name)
            # An undeclared tool is `<upstream>.<name>`, so grants and denials that name it keep holding.
            name = f"{domain}.{remote_name}"
            tool: JsonObject = {"upstream": upstream}
            if not _USABLE_NAME.fullmatch(remote_name):
                taken = {*imported.tools, *(f"{domain}.{each['name']}" for each in listing)}
                name = names.unused(f"{domain}.{names.snake_case(remote_name)[:48] or 'tool'}", taken)
                tool["remote_name"] = remote_name
            if name != f"{upstream}.{remote_name}":
                notes.append(f"grants and denials must now use this name, not {upstream}.{remote_name}")
            tool |= {"permission": "execution"} | _schemas(entry, notes)
            texts = (entry.get("description"), entry.get("title"))
            description = next((each.strip() for each in texts if isinstance(each, str) and each.strip()), "")
            imported.add(name, Origin(remote_name), description, tool, notes)
            if isinstance(hints := entry.get("annotations"), dict) and hints.get("readOnlyHint") is True:
                imported.hinted_read_only.append(name)
    return imported


def _schemas(entry: JsonObject, notes: list[str]) -> JsonObject:
    found: JsonObject = {}
    if given := mapping(entry.get("inputSchema"), "`inputSchema`"):
        schemas = Schemas(given, "readOnly", notes.append)
        parameters: JsonObject = {"type": "object"} | schemas.convert(given, "`inputSchema`")
        members = parameters.get("properties", {})
        if passwords := [name for name, each in members.items() if holds_a_password(each)]:
            found["sensitive"] = passwords
        found["parameters"] = schemas.with_definitions(parameters)
    try:
        if given := mapping(entry.get("outputSchema"), "`outputSchema`"):
            schemas = Schemas(given, "writeOnly", notes.append)
            found["returns"] = schemas.with_definitions(schemas.convert(given, "the result", defaults=False))
    except Inexpressible as error:
        notes.append(f"left out `returns`: {error}")
    return found
