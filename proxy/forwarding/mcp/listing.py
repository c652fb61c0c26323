"""Lists the tools, prompts and resources that a caller may use."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

from multidict import CIMultiDict

from adapters.connectors.contract import Broken, Rejected
from adapters.errors import Malformed, Unreadable
from adapters.formats.contract import name_at
from adapters.json_text import JsonObject
from adapters.mcp import messages
from adapters.tools.tool_lists import Listed
from proxy.authorization.authorize import permit_if_allowed
from proxy.authorization.lists import usable_entries
from proxy.core.definitions import Page
from proxy.core.flow import Flow
from proxy.core.request import McpRequest
from proxy.core.upstream import Upstream
from proxy.errors import ProxyError
from proxy.forwarding.mcp import sessions
from proxy.forwarding.mcp.actions import item_action, session_action
from proxy.forwarding.tools.connectors import ConnectorTransport
from proxy.forwarding.user_credentials import credential_scope
from proxy.policy.inputs import Action
from proxy.tools import arguments, paging
from proxy.tools.catalog import Tool
from proxy.tools.names import ends_in_a_digest
from proxy.upstream.client import UpstreamError

log = logging.getLogger(__name__)

LISTING_TIMEOUT = 10.0
_READERS = {
    "prompts": ("prompts/get", messages.prompt),
    "resources": ("resources/read", lambda entry: messages.resource(entry.get("uri"))),
    "resourceTemplates": ("resources/read", lambda entry: messages.resource(entry.get("uriTemplate"))),
}
LISTS = ("tools", "tasks", *_READERS)


async def permitted_tools(flow: Flow, *, with_products_own: bool) -> list[Listed]:
    """Returns the default version of each declared tool, and what the MCP servers list.

    `with_products_own` adds the declared tools that the product runs itself.
    """
    plan = flow.plan
    found: dict[str, tuple[Tool, JsonObject]] = {
        tool.key: (tool, {})
        for tool in plan.catalog.declared
        if tool.key == tool.name
        and (tool.server or (with_products_own and tool.name not in plan.unserved_tools))
    }
    servers = [each for each in plan.upstreams.values() if each.handle.mcp]
    for tools in await asyncio.gather(*(tools_on(flow, server) for server in servers)):
        for tool, entry in tools:
            if tool.is_declared or tool.key not in found:
                found[tool.key] = tool, entry
    for listed_tools in flow.hooks.listed_tools:
        found |= {tool.key: (tool, {}) for tool in await listed_tools(flow)}
    candidates = [each for each in found.values() if each[0].key == each[0].name]
    allowed = await usable_entries(flow, [Action.of_tool(tool, "offer") for tool, _ in candidates])
    return [as_listed(*each) for each in compress(candidates, allowed)]


async def tools_on(flow: Flow, server: Upstream) -> list[tuple[Tool, JsonObject]]:
    """Asks the server for its tools, and returns each with its entry. The catalog learns their names."""
    return await _tools_of(flow, server.name, await _fetch_listing(flow, server))


def update_catalog(flow: Flow) -> None:
    """Makes new listings known to this request, and to the configuration that may have been loaded since."""
    for catalog in {flow.plan.catalog, flow.plan.latest.catalog}:
        catalog.learn()


async def _fetch_listing(flow: Flow, server: Upstream) -> list[JsonObject]:
    """Returns the server's entries. A server that is down has none, so the others' are still listed."""
    plan, handle = flow.plan, server.handle
    action = session_action(plan.catalog, server.name, "tools/list")
    permit = await permit_if_allowed(flow, McpRequest(action, server, b"", CIMultiDict()))
    if handle.mcp is None or permit is None or any(each(server, None) for each in flow.hooks.is_paused):
        return []
    try:
        await credential_scope(flow, server)
    except ProxyError:  # This caller can have no token there, and so sees none of its tools.
        return []
    transport = ConnectorTransport(flow, permit, [])
    try:
        async with asyncio.timeout(LISTING_TIMEOUT):
            fetch = partial(handle.mcp.list_tools, transport.scope, transport.post, flow.caller.agent)
            interceptor = plan.interceptor
            entries = await (interceptor.list_tools(flow, server.name, fetch) if interceptor else fetch())
    except ProxyError as error:
        if server.credentials.tokens:  # The cause was logged where it arose, and may be this user's alone.
            return []
        if error.code != "BUSY":
            raise
        # A client lists once, so tools that were left out would stay hidden after a process became free.
        if not handle.first_listing:
            log.warning("The tools of the MCP server '%s' are not listed: %r", server.name, error.message)
        return await _noted(flow, server, handle.first_listing, Page(is_stale=True))
    except (TimeoutError, UpstreamError, Unreadable, Broken, Rejected) as error:
        why = plan.audit.scrubber.text(str(error)) or "did not answer in time"
        log.warning("The tools of the MCP server '%s' are not listed: %r", server.name, why)
        return []
    if handle.bridge and not (handle.first_listing or interceptor):
        handle.first_listing = entries
    return await _noted(flow, server, entries, Page())


async def _noted(flow: Flow, server: Upstream, entries: list[JsonObject], page: Page) -> list[JsonObject]:
    """Returns the entries, once their changes are known and policy can be told of their pins."""
    if flow.plan.definitions:
        await flow.plan.definitions.note_list(flow, server, entries, page)
    return entries


async def _tools_of(flow: Flow, server: str, entries: list[Any]) -> list[tuple[Tool, JsonObject]]:
    named = [entry for entry in entries if _read(entry, lambda each: name_at(each, "name", "a tool"))]
    listings, scope = (
        flow.plan.listings,
        await credential_scope(flow, flow.plan.upstreams[server]) if named else "",
    )
    if await (
        listings.add_own(server, scope, flow.caller.agent, named) if scope else listings.add(server, named)
    ):
        update_catalog(flow)
        for warning in flow.plan.listing_warnings(server):
            log.warning("%s", warning)
    return [(flow.plan.catalog.on_server(server, entry["name"]), entry) for entry in named]


def _read(entry: Any, reader: Callable[[JsonObject], Any]) -> Any:
    """Returns what the reader finds in an entry, or None if the entry is malformed."""
    try:
        return reader(entry) if isinstance(entry, dict) else None
    except Malformed:
        return None


def as_listed(tool: Tool, remote: JsonObject) -> Listed:
    """Returns the tool as a list shows it. `remote` is its MCP server's own entry, if there is one."""
    own = remote.get("inputSchema")
    shown = tool.parameters or (own if isinstance(own, dict) else {})
    shown = {"type": "object", "properties": {}} | arguments.without_bound(shown, tool)
    if in_path := [name for name in tool.in_path if name in shown["properties"]]:
        shown["required"] = list(dict.fromkeys([*in_path, *shown.get("required", [])]))
    if paging.is_expected(tool) and isinstance(shown["properties"], dict):
        shown["properties"] = shown["properties"] | paging.ARGUMENT
    description = tool.settings.description or str(remote.get("description") or "")
    return Listed(
        tool.name,
        tool.listed_name,
        description or (tool.name if ends_in_a_digest(tool.listed_name) else ""),
        shown,
        tool.settings.permission == "read_only",
        tool.is_idempotent,
    )


async def filtered(flow: Flow, server: str, key: str, entries: list[Any]) -> list[Any]:
    """Returns the entries of one of a proxied server's `LISTS` that the caller may use, with every member."""
    if key == "tasks":
        ids = [str(entry.get("taskId")) if isinstance(entry, dict) else "" for entry in entries]
        allowed = [await sessions.is_own(flow, "task", each) for each in ids]
    elif key == "tools":
        tools = await _tools_of(flow, server, entries)
        entries = [_as_shown(*each) for each in tools]
        allowed = await usable_entries(flow, [Action.of_tool(tool, "offer") for tool, _ in tools])
    else:
        method, reader = _READERS[key]
        items = [(entry, item) for entry in entries if (item := _read(entry, reader))]
        entries = [entry for entry, _ in items]
        allowed = await usable_entries(flow, [item_action(server, item, method) for _, item in items])
    return list(compress(entries, allowed))


def _as_shown(tool: Tool, entry: JsonObject) -> JsonObject:
    if tool.settings.result_fields:  # A client would refuse a result that lacks a field which this demands.
        entry = {key: each for key, each in entry.items() if key != "outputSchema"}
    given = entry.get("inputSchema")
    return entry | {"inputSchema": arguments.without_bound(given, tool)} if isinstance(given, dict) else entry
