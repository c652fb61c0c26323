"""What a caller is shown of tools, prompts and resources: only what it may use."""

import asyncio
import logging
import time
from functools import partial
from typing import Any

from adapters.connectors.contract import Broken, Rejected
from adapters.errors import Malformed, TooLarge, Unreadable
from adapters.formats.contract import name_at
from adapters.json_text import JsonObject
from adapters.mcp import messages
from adapters.tool_lists import Listed
from proxy.call import Call, Judged
from proxy.config import built_ins, denials
from proxy.errors import ProxyError
from proxy.policy import inputs
from proxy.policy.inputs import Action
from proxy.runtime import Upstream
from proxy.stages import observing
from proxy.stages.authorize import report_hidden
from proxy.stages.caller import caller_digest
from proxy.stages.judging import judge
from proxy.stages.tools import mcp_doors, mcp_sessions
from proxy.stages.tools.invoke import Courier
from proxy.tools import arguments, names, paging
from proxy.tools.catalog import Tool
from proxy.upstream.client import UpstreamError

log = logging.getLogger(__name__)

MAX_ENTRIES = 10_000
SERVER_PATIENCE = 10.0
_READERS = {
    "prompts": ("prompts/get", messages.prompt),
    "resources": ("resources/read", lambda entry: messages.resource(entry.get("uri"))),
    "resourceTemplates": ("resources/read", lambda entry: messages.resource(entry.get("uriTemplate"))),
}
LISTS = ("tools", "tasks", *_READERS)


async def _allowed(call: Call, actions: list[Action]) -> list[bool]:
    if len(actions) > MAX_ENTRIES:
        raise TooLarge(f"it lists more than {MAX_ENTRIES} entries")
    decisions = await call.runtime.engine.decide_all(inputs.document(call.subject, each) for each in actions)
    if call.is_observed:
        eased = [observing.eased(call.runtime, each) for each in map(Judged, actions, decisions)]
        for judged in eased:
            observing.note_verdict(call, judged, "hide")
        decisions = [judged.decision for judged in eased]
    for action, decision in zip(actions, decisions, strict=True):
        if action.tool and not decision.allow:
            report_hidden(call, action, decision)
    shown = [
        action.name for action, each in zip(actions, decisions, strict=True) if action.tool and each.allow
    ]
    call.listed = [*call.listed, *shown][: inputs.MAX_TOOLS]
    # A tool's call can be held for a person. Nothing else can.
    return [
        each.allow and bool(action.tool or not each.confirm)
        for action, each in zip(actions, decisions, strict=True)
    ]


async def permitted_tools(call: Call) -> list[Listed]:
    """The default version of each declared tool, and what the MCP servers list."""
    runtime = call.runtime
    servers = [each for each in runtime.upstreams.values() if each.link.mcp]
    ours = built_ins.tools_of(runtime.config)  # Those without an upstream are the runner's own.
    found: dict[str, tuple[Tool, JsonObject]] = {
        tool.key: (tool, {})
        for tool in runtime.catalog.declared
        if tool.key == tool.name and (tool.server or (call.mcp is None and tool.name not in ours))
    }
    for tools in await asyncio.gather(*(tools_on(call, server) for server in servers)):
        for tool, entry in tools:
            if tool.is_declared or tool.key not in found:
                found[tool.key] = tool, entry
    candidates = [each for each in found.values() if each[0].key == each[0].name]
    allowed = await _allowed(call, [Action.of_tool(tool, "offer") for tool, _ in candidates])
    return [_listed(*each) for each, is_allowed in zip(candidates, allowed, strict=True) if is_allowed]


async def tools_on(call: Call, server: Upstream) -> list[tuple[Tool, JsonObject]]:
    """Asks the server for its tools, and returns each with its entry. The catalog learns their names."""
    return await _tools_of(call, server.name, await _ask(call, server))


def update_catalog(call: Call) -> None:
    """Makes new listings known to this call, and to the configuration that may have been loaded since."""
    for catalog in {call.runtime.catalog, call.runtime.latest.catalog}:
        catalog.learn()


async def _ask(call: Call, server: Upstream) -> list[JsonObject]:
    """One server that is down must not take every other tool with it."""
    judged = await judge(call, mcp_doors.session_action(call.runtime, server.name, "tools/list"))
    if server.link.mcp is None or not judged.decision.allow or server.breakers.wait(None, time.monotonic()):
        return []
    courier = Courier(call, server, [])
    try:
        async with asyncio.timeout(SERVER_PATIENCE):
            ask = partial(server.link.mcp.list_tools, courier.scope, courier.post, call.agent)
            if tape := call.runtime.tape:
                from proxy.stages import taping

                return await taping.tools_of(call, tape, server.name, ask)
            entries = await ask()
            if server.link.bridge and not server.link.first_listing:
                server.link.first_listing = entries
            return entries
    except ProxyError as refusal:
        if refusal.code != "BUSY":
            raise
        # A client lists once, so tools that were left out would stay hidden after a process became free.
        if not server.link.first_listing:
            log.warning("The tools of the MCP server '%s' are not listed: %r", server.name, refusal.message)
        return server.link.first_listing
    except (TimeoutError, UpstreamError, Unreadable, Broken, Rejected) as error:
        why = call.runtime.scrubber.text(str(error)) or "did not answer in time"
        log.warning("The tools of the MCP server '%s' are not listed: %r", server.name, why)
        return []


async def _tools_of(call: Call, server: str, entries: list[Any]) -> list[tuple[Tool, JsonObject]]:
    named = [entry for entry in entries if _read(entry, lambda each: name_at(each, "name", "a tool"))]
    if await call.runtime.stores.note_listing(server, named):
        update_catalog(call)
        for warning in denials.unlisted(call.runtime.config, server, call.runtime.stores.listings[server]):
            log.warning("%s", warning)
    return [(call.runtime.catalog.on_server(server, entry["name"]), entry) for entry in named]


def _read(entry: Any, reader: Any) -> Any:
    """What could not be asked for is not shown."""
    try:
        return reader(entry) if isinstance(entry, dict) else None
    except Malformed:
        return None


def _listed(tool: Tool, remote: JsonObject) -> Listed:
    own = remote.get("inputSchema")
    schema = tool.parameters or (own if isinstance(own, dict) else {})
    schema = {"type": "object", "properties": {}} | arguments.without_bound(schema, tool)
    if in_path := [name for name in tool.in_path if name in schema["properties"]]:
        schema["required"] = list(dict.fromkeys([*in_path, *schema.get("required", [])]))
    if paging.is_expected(tool) and isinstance(schema["properties"], dict):
        schema["properties"] = schema["properties"] | paging.ARGUMENT
    description = tool.settings.description or str(remote.get("description") or "")
    return Listed(
        tool.name,
        tool.listed_name,
        description or (tool.name if names.ends_in_a_digest(tool.listed_name) else ""),
        schema,
        tool.settings.permission == "read_only",
        tool.is_idempotent,
    )


async def filtered(call: Call, key: str, entries: list[Any]) -> list[Any]:
    """One of the `LISTS` of a proxied server. The entries that stay keep every member."""
    server = call.upstream.name
    if key == "tasks":
        ids = [str(entry.get("taskId")) if isinstance(entry, dict) else "" for entry in entries]
        allowed = [await mcp_sessions.owner_of(call, "task", each) == caller_digest(call) for each in ids]
    elif key == "tools":
        tools = await _tools_of(call, server, entries)
        entries = [_as_shown(*each) for each in tools]
        allowed = await _allowed(call, [Action.of_tool(tool, "offer") for tool, _ in tools])
    else:
        method, reader = _READERS[key]
        items = [(entry, item) for entry in entries if (item := _read(entry, reader))]
        entries = [entry for entry, _ in items]
        allowed = await _allowed(call, [mcp_doors.item_action(server, item, method) for _, item in items])
    return [entry for entry, is_allowed in zip(entries, allowed, strict=True) if is_allowed]


def _as_shown(tool: Tool, entry: JsonObject) -> JsonObject:
    if tool.settings.result_fields:  # A client would refuse a result that lacks a field which this demands.
        entry = {key: each for key, each in entry.items() if key != "outputSchema"}
    schema = entry.get("inputSchema")
    return (
        entry | {"inputSchema": arguments.without_bound(schema, tool)} if isinstance(schema, dict) else entry
    )
