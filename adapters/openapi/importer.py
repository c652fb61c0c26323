"""Walks a document's operations, and describes each as a tool."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from adapters.json_text import JsonObject
from adapters.openapi import names, swagger
from adapters.openapi.arguments import describe_arguments
from adapters.openapi.document import BadValue, Document
from adapters.openapi.errors import BadDocument, Inexpressible
from adapters.openapi.references import mapping, readable, resolved, sequence, with_readable_members
from adapters.openapi.results import result_schema
from adapters.openapi.schemas import SharedResults

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")


class Origin(NamedTuple):
    """The source of a tool: a method and a path, or an MCP server's name for it."""

    label: str
    line: int | None = None


@dataclass
class Imported:
    """The tools that one import made, with everything that it has to report."""

    document: Document = field(default_factory=lambda: Document({}, {}))
    tools: dict[str, JsonObject] = field(default_factory=dict)
    schemas: JsonObject = field(default_factory=dict)
    """The shared schemas that large results refer to, by name."""
    origins: dict[str, Origin] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    """The ways in which each tool differs from its operation, by the tool's name."""
    skipped: list[tuple[Origin, str]] = field(default_factory=list)
    """Each operation that has no tool, and why."""
    bad_values: list[BadValue] = field(default_factory=list)
    hinted_read_only: list[str] = field(default_factory=list)
    """The tools that their MCP server marks as read-only, which is not trusted."""

    def add(self, name: str, origin: Origin, description: str, tool: JsonObject, notes: list[str]) -> None:
        self.tools[name] = ({"description": description} if description else {}) | tool
        self.origins[name], self.notes[name] = origin, list(dict.fromkeys(notes))

    def drop(self, name: str, reason: str) -> None:
        del self.tools[name]
        self.skipped.append((self.origins[name], reason))

    @contextmanager
    def skipping(self, origin: Origin) -> Iterator[None]:
        """Records whatever goes wrong with one operation, so that the others are still imported."""
        try:
            yield
        except Inexpressible as error:
            line = self.document.line_of(error.place) or origin.line
            self.skipped.append((origin._replace(line=line), str(error)))
            self.bad_values += [error.place] if isinstance(error.place, BadValue) else []
        except RecursionError:
            self.skipped.append((origin, "it is nested too deeply"))
        except Exception as error:  # A document can put a value of any type anywhere.
            self.skipped.append((origin, f"a value in it is not of the expected kind: {error}"))


def import_tools(document: Document, upstream: str, domain: str) -> Imported:
    """Returns a tool for each operation that can be described. Their names start with `domain`."""
    paths = document.get("paths")
    if not paths or not isinstance(paths, dict):
        raise BadDocument("the document has no `paths`, so there is nothing to import")
    shared = SharedResults(domain)
    imported = Imported(document, schemas=shared.schemas)
    for path, declared in paths.items():
        if path.startswith("x-"):
            continue
        item: JsonObject = {}
        path_line = document.line_of(declared) or document.line_of(paths)
        with imported.skipping(Origin(path, path_line)):
            item = resolved(document, declared, "the path")
        for method in (key.upper() for key in item if key in _METHODS):
            origin = Origin(f"{method} {path}", document.line_of(item[method.lower()]) or path_line)
            with imported.skipping(origin):
                notes: list[str] = []
                operation = _operation(document, item, method)
                tool = {"upstream": upstream} | _describe(document, method, path, operation, shared, notes)
                operation_id = _text(operation.get("operationId"))
                name = names.tool_name(domain, operation_id, method, path, imported.tools)
                imported.add(name, origin, _description(operation), tool, notes)
    if not imported.tools and imported.bad_values:
        cause, line = imported.bad_values[0].cause, imported.bad_values[0].line
        raise BadDocument(f"line {line or 1}: {cause}")
    return imported


def _operation(document: JsonObject, item: JsonObject, method: str) -> JsonObject:
    """Returns the operation in the form of OpenAPI 3, with its path's parameters, all resolved."""
    if method == "TRACE":
        raise Inexpressible("TRACE is never sent")
    operation = with_readable_members(mapping(item[method.lower()], "the operation"))
    own_servers = _urls(operation.get("servers") or readable(item.get("servers")))
    if own_servers and (usual := _urls(document.get("servers"))) and usual[0] not in own_servers:
        raise Inexpressible(f"it is served by {own_servers[0]}, not by the document's server")
    parameters = {}
    for owner in (item, operation):
        for declared in sequence(owner.get("parameters"), "`parameters`"):
            parameter = with_readable_members(resolved(document, declared, "a parameter"))
            if not _text(parameter.get("name")) or not _text(parameter.get("in")):
                raise Inexpressible("a parameter lacks its `name` or its `in`", declared)
            parameters[parameter["in"], parameter["name"]] = parameter
    operation["parameters"] = list(parameters.values())
    return operation if "openapi" in document else swagger.upgraded(document, operation)


def _describe(
    document: JsonObject,
    method: str,
    path: str,
    operation: JsonObject,
    shared: SharedResults,
    notes: list[str],
) -> JsonObject:
    tool: JsonObject = {"request": f"{method} {path}"}
    if method in ("GET", "HEAD"):
        tool["permission"] = "read_only"
    tool |= describe_arguments(document, method, path, operation, notes.append)
    try:
        if method != "HEAD" and (returns := result_schema(document, operation, shared, notes.append)):
            tool["returns"] = returns
    except Inexpressible as error:
        notes.append(f"left out `returns`: {error}")
    return tool


def _description(operation: JsonObject) -> str:
    summary, details = _text(operation.get("summary")), _text(operation.get("description"))
    warning = "Deprecated." if operation.get("deprecated") is True else ""
    return "\n".join(filter(None, [warning, "" if details.startswith(summary) else summary, details]))


def server_url(document: JsonObject) -> str:
    """Returns the URL that the document's paths are relative to. It may be only a path, or empty."""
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
