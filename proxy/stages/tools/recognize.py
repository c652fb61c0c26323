"""Finds the MCP tools that a call names by a list which another sidecar, or an earlier one, served."""

import asyncio
import time

from proxy.call import Call
from proxy.policy.inputs import MAX_TOOLS
from proxy.stages.tools import doors, listing
from proxy.tools.catalog import Tool
from proxy.tools.names import ends_in_a_digest

_SEEK_AGAIN_AFTER = 60.0
_MAX_REMEMBERED = 4096


async def recognize_tools(call: Call) -> None:
    catalog = call.runtime.catalog
    if not catalog.has_servers:
        return
    if call.model:
        await _recognize_offers(call, call.model.request.tools[:MAX_TOOLS])
    elif (use := call.use) and use.called_as:
        use.tool = await _called_tool(call, use.called_as)
        doors.begin(call, use)
    if (use := call.use) and use.arguments and use.tool.remote_name and not catalog.is_listed(use.tool):
        await _seek_schema(call, use.tool)


async def _seek_schema(call: Call, tool: Tool) -> None:
    """Learns which arguments the tool's server marks as secret. It looks at most once a minute.

    A proxied server is not asked, since its client lists it through Sidegate, with credentials of its own.
    """
    catalog, server = call.runtime.catalog, tool.settings.upstream or ""
    sought = call.agent, f"{call.door_name} {server}"
    if catalog.missed.get(sought, 0) <= time.monotonic():
        await _recall(call, server)
        if call.own_door and not tool.settings.parameters and not catalog.is_listed(tool):
            await _list(call, server)
        catalog.missed[sought] = time.monotonic() + _SEEK_AGAIN_AFTER


async def _called_tool(call: Call, name: str) -> Tool:
    catalog = call.runtime.catalog
    await asyncio.gather(*(_seek(call, name, server) for server in catalog.may_list(name)))
    unlisted = [server for server in catalog.may_list(name) if server not in call.runtime.stores.listings]
    if unlisted and not ends_in_a_digest(name):
        # The server could not be asked. The call then fails as that tool's, and cannot reach a namesake.
        server = max(unlisted, key=len)
        return catalog.on_server(server, name.removeprefix(f"{server}_"))
    return call.tool_named(name)


async def _seek(call: Call, name: str, server: str) -> None:
    await _recall(call, server)
    if server in call.runtime.catalog.may_list(name):
        await _list(call, server)


async def _recognize_offers(call: Call, names: list[str]) -> None:
    """Seeks each offered name at most once a minute, since it may be the product's own tool."""
    catalog, now = call.runtime.catalog, time.monotonic()
    sought = {
        name: servers
        for name in names
        if (servers := catalog.may_list(name)) and catalog.missed.get((call.agent, name), 0) <= now
    }
    for server in sorted({server for servers in sought.values() for server in servers}):
        await _recall(call, server)
        if server not in call.runtime.stores.listings:
            await _list(call, server)
    if len(catalog.missed) > _MAX_REMEMBERED:
        catalog.missed.clear()
    catalog.missed |= {(call.agent, name): time.monotonic() + _SEEK_AGAIN_AFTER for name in sought}


async def _recall(call: Call, server: str) -> None:
    stores = call.runtime.stores
    known = stores.listings.get(server)
    await stores.recall_listing(server)
    if stores.listings.get(server) != known:
        listing.update_catalog(call)


async def _list(call: Call, server: str) -> None:
    # Policy decides whether this caller may list the server. `authorize` later builds the full subject.
    call.subject = call.runtime.inputs.subject(call.agent, call.user, call.stated, None)
    await listing.tools_on(call, call.runtime.upstreams[server])
