"""Walks a document's operations, and describes each as a tool."""

from dataclasses import dataclass, field
from typing import Any

from adapters.json_text import JsonObject
from adapters.openapi import names, swagger
from adapters.openapi.arguments import describe_arguments
from adapters.openapi.errors import BadDocument, Inexpressible
from adapters.openapi.references import mapping, resolved, sequence
from adapters.openapi.results import result_schema

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")


@dataclass
class Imported:
    tools: dict[str, JsonObject] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    """By tool: where it differs from its operation."""
    skipped: dict[str, str] = field(default_factory=dict)
    """By method and path: why there is no tool."""


def import_tools(document: JsonObject, upstream: str, domain: str) -> Imported:
    paths = document.get("paths")
    if not paths or not isinstance(paths, dict):
        raise BadDocument("the document has no `paths`, so there is nothing to import")
    imported = Imported()
    for path, declared in paths.items():
        if path.startswith("x-"):
            continue
        try:
            item = resolved(document, declared, "the path")
        except Inexpressible as error:
            imported.skipped[path] = str(error)
            continue
        for method in (key.upper() for key in item if key in _METHODS):
            notes: list[str] = []
            try:
                operation = _operation(document, item, method)
                tool = {"upstream": upstream} | _describe(document, method, path, operation, notes)
            except Inexpressible as error:
                imported.skipped[f"{method} {path}"] = str(error)
                continue
            operation_id = _text(operation.get("operationId"))
            name = names.tool_name(domain, operation_id, method, path, imported.tools)
            description = _description(operation)
            imported.tools[name] = ({"description": description} if description else {}) | tool
            imported.notes[name] = list(dict.fromkeys(notes))
    return imported


def _operation(document: JsonObject, item: JsonObject, method: str) -> JsonObject:
    """In the form of OpenAPI 3, with its path's parameters, all resolved."""
    if method == "TRACE":
        raise Inexpressible("TRACE is never sent")
    operation = mapping(item[method.lower()], "the operation")
    own_servers = _urls(operation.get("servers") or item.get("servers"))
    if own_servers and (usual := _urls(document.get("servers"))) and usual[0] not in own_servers:
        raise Inexpressible(f"it is served by {own_servers[0]}, not by the document's server")
    parameters = {}
    for owner in (item, operation):
        for declared in sequence(owner.get("parameters"), "`parameters`"):
            parameter = resolved(document, declared, "a parameter")
            if not _text(parameter.get("name")) or not _text(parameter.get("in")):
                raise Inexpressible("a parameter lacks its `name` or its `in`")
            parameters[parameter["in"], parameter["name"]] = parameter
    operation["parameters"] = list(parameters.values())
    return operation if "openapi" in document else swagger.upgraded(document, operation)


def _describe(
    document: JsonObject, method: str, path: str, operation: JsonObject, notes: list[str]
) -> JsonObject:
    tool: JsonObject = {"request": f"{method} {path}"}
    if method in ("GET", "HEAD"):
        tool["permission"] = "read_only"
    tool |= describe_arguments(document, method, path, operation, notes.append)
    try:
        if method != "HEAD" and (returns := result_schema(document, operation, notes.append)):
            tool["returns"] = returns
    except Inexpressible as error:
        notes.append(f"left out `returns`: {error}")
    return tool


def _description(operation: JsonObject) -> str:
    summary, details = _text(operation.get("summary")), _text(operation.get("description"))
    warning = "Deprecated." if operation.get("deprecated") is True else ""
    return "\n".join(filter(None, [warning, "" if details.startswith(summary) else summary, details]))


def server_url(document: JsonObject) -> str:
    """What the paths are relative to. It may be only a path, or empty."""
    if "openapi" in document:
        return next(iter(_urls(document.get("servers"))), "")
    host, schemes = _text(document.get("host")), document.get("schemes")
    scheme = "http" if schemes == ["http"] else "https"
    return (f"{scheme}://{host}" if host else "") + _text(document.get("basePath")).rstrip("/")


def _urls(servers: Any) -> list[str]:
    listed = servers if isinstance(servers, list) else []
    return [_text(each.get("url")).rstrip("/") for each in listed if isinstance(each, dict)]


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""
