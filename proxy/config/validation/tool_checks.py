"""Checks tool descriptors, whether they came from the file or from the admin API.

A feature's `config_checks.py` may define `tool_errors(config, tool, at)`, which runs for each tool.
"""

import re
from collections.abc import Hashable, Iterator

from adapters.connectors import operations
from adapters.connectors.contract import Operation
from adapters.json_text import JsonObject
from adapters.schemas import json_schema, shared_schemas
from adapters.tools.http_requests import PARAMETER
from proxy import discovery
from proxy.config import built_ins
from proxy.config.document import Location, Problem, clashes
from proxy.config.schema import Config, Tool, Upstream
from proxy.config.sections.tools import Publish
from proxy.config.validation import name_rules

MAX_VERSIONS = 3
PAGE_ARGUMENT = "_page"
_KEYS_OF_KIND = {
    "http": ("request", "query", "headers", "body", "encoding", "brackets", "answer"),
    "mcp": ("remote_name",),
    "sql": ("statement", "writes"),
    "queue": ("publish",),
    "soap": ("operation", "answer"),
}
_NOT_FOR_AN_ARGUMENT = re.compile(
    r"host|connection|upgrade|te|expect|cookie|authorization|transfer-encoding|idempotency-key"
    r"|(content|proxy|x-sidegate|x-http-method|x-original|x-rewrite|x-method)(-.*)?",
    re.IGNORECASE,
)


def names_of(name: str, tool: Tool) -> list[str]:
    """Returns every name of a tool: its own, that name with underscores for dots, and its aliases."""
    base, at, version = name.partition("@")
    return [each + at + version for each in (base, base.replace(".", "_"), *tool.aliases)]


def remote_name_of(name: str, tool: Tool) -> str:
    """Returns the name by which the tool's MCP server knows it."""
    base = name.partition("@")[0]
    return tool.remote_name or base.partition(".")[2] or base


def operation_of(tool: Tool) -> Operation:
    """Returns what a connector needs from the tool's descriptor."""
    publish = tool.publish or Publish()
    return Operation(
        statement=tool.statement or "",
        writes=tool.writes,
        exchange=publish.exchange,
        routing_key=publish.routing_key,
        stream=publish.stream,
        soap_operation=tool.operation or "",
        parameters=tool.parameters,
    )


def errors(config: Config) -> Iterator[Problem]:
    names: list[tuple[str, Location]] = []
    endpoints: dict[tuple[Hashable, str], Location] = {}
    for name, schema in config.schemas.items():
        yield from _shared_schema(schema, config.schemas, ("schemas", name))
    for name, tool in config.tools.items():
        at = ("tools", name)
        names += [(known_as, at) for known_as in names_of(name, tool)]
        upstream = config.upstreams.get(tool.upstream or "")
        if tool.upstream and (upstream is None or upstream.is_provider):
            kinds = ", ".join(f"`{kind}`" for kind in _KEYS_OF_KIND)
            yield Problem((*at, "upstream"), f"name one of the upstreams of kind {kinds}")
            continue
        yield from _versions(name, tool, config)
        yield from _schemas(tool, config.schemas, at)
        yield from name_rules.tool_errors(config, name)
        yield from _connector(tool, upstream, at)
        yield from built_ins.tool_errors(name, tool, config, at)
        for check in discovery.members("config_checks", "tool_errors"):
            yield from check(config, tool, at)
        # The versions of one tool may share an endpoint, which then calls the default version.
        if not tool.enabled:
            continue
        if tool.request:
            shape = PARAMETER.sub("{}", tool.request.path).casefold().rstrip("/")
            endpoints[(tool.upstream, tool.request.method, shape), name.partition("@")[0]] = (*at, "request")
        elif upstream and upstream.kind == "mcp":
            endpoints[(tool.upstream, remote_name_of(name, tool)), name.partition("@")[0]] = at
    yield from clashes(names, "its name, that name with underscores, or an alias")
    used = [(endpoint, at) for (endpoint, _), at in endpoints.items()]
    yield from clashes((each for each in used if len(each[1]) == 3), "this method and path")
    yield from clashes((each for each in used if len(each[1]) == 2), "its name on the MCP server")


def _versions(name: str, tool: Tool, config: Config) -> Iterator[Problem]:
    base, is_versioned, version = name.partition("@")
    at = ("tools", name)
    if not is_versioned:
        if (
            sum(other.startswith(f"{name}@") and each.enabled for other, each in config.tools.items())
            >= MAX_VERSIONS
        ):
            yield Problem(at, f"a tool has at most {MAX_VERSIONS} versions, this one among them")
    elif base not in config.tools:
        yield Problem(at, f"add its default version, under the name {base}")
    elif not version or "@" in version or tool.version not in (None, version):
        yield Problem(at, "write the version once, after the @")
    elif config.tools[base].version == version:
        yield Problem(at, f"{base} is already this version")


def _schema(schema: JsonObject, shared: JsonObject, at: Location) -> Iterator[Problem]:
    """Checks one schema as it is written.

    The shared schemas that it refers to are checked once, on their own.
    """
    for path, keyword in json_schema.misspelt(schema):
        yield Problem((*at, *path), f"unknown keyword, which would check nothing; did you mean `{keyword}`?")
    names: JsonObject = {name: {} for name in shared_schemas.names_in(schema)}
    if missing := [name for name in names if name not in shared]:
        yield Problem(at, f"it refers to {missing[0]!r}, which is not in `schemas`")
        return
    try:
        if schema:
            json_schema.Validator(schema | {"schemas": names})
    except json_schema.BadSchema as error:
        yield Problem((*at, *error.path), str(error))


def _shared_schema(schema: JsonObject, shared: JsonObject, at: Location) -> Iterator[Problem]:
    if shared_schemas.depends_on_its_place(schema):
        advice = f"a shared schema takes no `$id`, and each `$ref` in it is {shared_schemas.PREFIX}<name>"
        yield Problem(at, advice)
    else:
        yield from _schema(schema, shared, at)


def _schemas(tool: Tool, shared: JsonObject, at: Location) -> Iterator[Problem]:
    parameters = shared_schemas.outline(tool.parameters, shared)
    properties = parameters.get("properties", {})
    if not isinstance(properties, dict):
        yield Problem((*at, "parameters", "properties"), "map each argument's name to its schema")
        return
    if PAGE_ARGUMENT in properties:
        yield Problem((*at, "parameters"), f"{PAGE_ARGUMENT} is reserved for paging; choose another name")
    if parameters.get("type", "object") != "object" or (
        parameters and not any(key in parameters for key in ("type", "properties", "$ref", "allOf"))
    ):
        yield Problem((*at, "parameters"), "write a JSON Schema with `type: object` and `properties`")
        return
    yield from _schema(tool.parameters, shared, (*at, "parameters"))
    yield from _schema(tool.returns, shared, (*at, "returns"))
    in_path = PARAMETER.findall(tool.request.path) if tool.request else []
    mentioned = {
        "bind": tool.bind,
        "query": tool.query,
        "brackets": [] if tool.body else tool.brackets,
        "headers": tool.headers.values(),
        "body": [tool.body],
    }
    for key, names in mentioned.items():
        for name in names if properties else ():
            if name and name not in properties and name not in in_path:
                yield Problem((*at, key), f"add {name!r} to the `properties` of `parameters`")


def _connector(tool: Tool, upstream: Upstream | None, at: Location) -> Iterator[Problem]:
    own_keys = _KEYS_OF_KIND.get(upstream.kind, ()) if upstream else ()
    given = tool.model_dump(exclude_defaults=True, include={k for ks in _KEYS_OF_KIND.values() for k in ks})
    if foreign := [key for key in given if key not in own_keys]:
        kind = next(kind for kind, keys in _KEYS_OF_KIND.items() if foreign[0] in keys)
        yield Problem((*at, foreign[0]), f"this needs an `upstream` of kind `{kind}`")
    elif upstream and upstream.kind == "http" and not tool.request:
        yield Problem(at, "give both `upstream` and `request`, or neither for a tool the product runs")
    elif upstream and upstream.url and not upstream.is_mounted:
        yield from (
            Problem(at, each) for each in operations.problems(upstream.kind, upstream.url, operation_of(tool))
        )
    for header in filter(_NOT_FOR_AN_ARGUMENT.fullmatch, tool.headers):
        yield Problem((*at, "headers", header), "an argument cannot be put in this header")
