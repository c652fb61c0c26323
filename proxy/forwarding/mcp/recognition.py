"""Resolves the names of MCP tools that a caller learnt from another sidecar, or before a restart."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from proxy.authorization.evaluate import tool_named
from proxy.core.flow import Flow
from proxy.core.request import ToolRequest
from proxy.core.upstream import Upstream
from proxy.errors import ProxyError
from proxy.forwarding.mcp import listing
from proxy.forwarding.mcp.actions import OwnSchema
from proxy.forwarding.tools.requests import tool_request
from proxy.forwarding.user_credentials import credential_scope
from proxy.policy.inputs import MAX_TOOLS
from proxy.tools.catalog import Tool
from proxy.tools.names import ends_in_a_digest


async def recognize_offers(flow: Flow, names: list[str]) -> None:
    """Looks up each offered name on the MCP servers that may list it.

    A name is looked up at most once a minute, since it may be the product's own tool and never be found.
    """
    catalog = flow.plan.catalog
    wanted = {
        name: servers
        for name in names[:MAX_TOOLS]
        if (servers := catalog.may_list(name)) and (_seeker(flow, servers), name) not in catalog.missed
    }
    for server in sorted({server for servers in wanted.values() for server in servers}):
        await _load_stored_listing(flow, server)
        if server not in flow.plan.listings.by_server or _is_per_user(flow, server):
            await _list_server(flow, server)
    for name, servers in wanted.items():
        catalog.missed[_seeker(flow, servers), name] = None


def _is_per_user(flow: Flow, server: str) -> bool:
    return flow.plan.upstreams[server].credentials.is_per_user


def _seeker(flow: Flow, servers: list[str]) -> str:
    """Returns for whom a name counts as sought. What one user's credential lacks, another's may have."""
    return flow.caller.digest if any(_is_per_user(flow, each) for each in servers) else flow.caller.agent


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
    if request.tool.remote_name and request.upstream and request.upstream.credentials.is_per_user:
        await _learn_own_schema(flow, request, request.upstream)
    elif request.arguments and request.tool.remote_name and not flow.plan.catalog.is_listed(request.tool):
        await _learn_schema(flow, request)
    return request


async def _learn_own_schema(flow: Flow, request: ToolRequest, server: Upstream) -> None:
    """Learns the tool's schema as it is listed to this user's credential. It asks at most once a minute."""
    catalog, tool = flow.plan.catalog, request.tool
    if request.arguments and not catalog.is_listed(tool):
        await _load_stored_listing(flow, server.name)
    try:
        scope = await credential_scope(flow, server)
    except ProxyError:  # The call is refused for this too, once policy has had its say.
        return
    own = None
    with suppress(ProxyError):
        own = await flow.plan.listings.own(server.name, scope)
    if request.ingress.is_transparent:
        flow.state[OwnSchema] = OwnSchema((own or {}).get(tool.remote_name or "", {}))
        return
    is_known = tool.settings.parameters or (own is not None and catalog.is_listed(tool))
    if request.arguments and not is_known and (scope, server.name) not in catalog.missed:
        await _list_server(flow, server.name)
        catalog.missed[scope, server.name] = None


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
    # What a server has listed to other users' credentials says nothing of what it has for this one.
    listed = flow.plan.listings.by_server
    unlisted = [each for each in catalog.may_list(name) if each not in listed or _is_per_user(flow, each)]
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
