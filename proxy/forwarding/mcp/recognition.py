"""Resolves the names of MCP tools that a caller learnt from another sidecar, or before a restart."""

import asyncio
from dataclasses import replace

from proxy.authorization.evaluate import tool_named
from proxy.core.flow import Flow
from proxy.core.request import ToolRequest
from proxy.forwarding.mcp import listing
from proxy.forwarding.tools.requests import tool_request
from proxy.policy.inputs import MAX_TOOLS
from proxy.tools.catalog import Tool
from proxy.tools.names import ends_in_a_digest


async def recognize_offers(flow: Flow, names: list[str]) -> None:
    """Looks up each offered name on the MCP servers that may list it.

    A name is looked up at most once a minute, since it may be the product's own tool and never be found.
    """
    catalog, agent = flow.plan.catalog, flow.caller.agent
    wanted = {
        name: servers
        for name in names[:MAX_TOOLS]
        if (servers := catalog.may_list(name)) and (agent, name) not in catalog.missed
    }
    for server in sorted({server for servers in wanted.values() for server in servers}):
        await _load_stored_listing(flow, server)
        if server not in flow.plan.listings.by_server:
            await _list_server(flow, server)
    for name in wanted:
        catalog.missed[agent, name] = None


async def recognize_call(flow: Flow, request: ToolRequest) -> ToolRequest:
    """Returns the request for the tool that its name turns out to stand for."""
    if request.called_as:
        found = tool_request(
            flow,
            request.ingress,
            await _called_tool(flow, request.called_as),
            request.arguments,
            request.body,
        )
        flow.request = request = replace(found, page_token=request.page_token)
    if request.arguments and request.tool.remote_name and not flow.plan.catalog.is_listed(request.tool):
        await _learn_schema(flow, request)
    return request


async def _learn_schema(flow: Flow, request: ToolRequest) -> None:
    """Learns which arguments the tool's server marks as secret. It looks at most once a minute.

    A proxied server is not asked, since its client lists it through Sidegate, with credentials of its own.
    """
    catalog, tool = flow.plan.catalog, request.tool
    server = tool.settings.upstream or ""
    wanted = flow.caller.agent, f"{request.ingress.name} {server}"
    if wanted not in catalog.missed:
        await _load_stored_listing(flow, server)
        if not (request.ingress.is_transparent or tool.settings.parameters or catalog.is_listed(tool)):
            await _list_server(flow, server)
        catalog.missed[wanted] = None


async def _called_tool(flow: Flow, name: str) -> Tool:
    catalog = flow.plan.catalog
    await asyncio.gather(*(_find_on_server(flow, name, server) for server in catalog.may_list(name)))
    unlisted = [server for server in catalog.may_list(name) if server not in flow.plan.listings.by_server]
    if unlisted and not ends_in_a_digest(name):
        # The server could not be asked. The call then fails as that tool's, and cannot reach a namesake.
        server = max(unlisted, key=len)
        return catalog.on_server(server, name.removeprefix(f"{server}_"))
    return tool_named(flow, name)


async def _find_on_server(flow: Flow, name: str, server: str) -> None:
    await _load_stored_listing(flow, server)
    if server in flow.plan.catalog.may_list(name):
        await _list_server(flow, server)


async def _load_stored_listing(flow: Flow, server: str) -> None:
    store = flow.plan.listings
    known = store.by_server.get(server)
    await store.load(server)
    if store.by_server.get(server) != known:
        listing.update_catalog(flow)


async def _list_server(flow: Flow, server: str) -> None:
    # Policy decides whether this caller may list the server. Authorization later builds the full subject.
    agent, user, context, _ = flow.caller
    flow.decisions.subject = flow.plan.inputs.subject(agent, user, context, None)
    await listing.tools_on(flow, flow.plan.upstreams[server])
