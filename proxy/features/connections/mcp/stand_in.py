"""What Sidegate says in the place of a proxied server that its user has not connected."""

from importlib.metadata import version
from itertools import compress

from aiohttp import web

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.mcp import messages
from adapters.mcp.messages import Message
from adapters.tools.tool_lists import for_an_mcp_client
from proxy.authorization.lists import usable_entries
from proxy.core.flow import Flow
from proxy.errors import ProxyError
from proxy.forwarding.mcp.listing import as_listed
from proxy.forwarding.responses import json_response
from proxy.ingress.json_rpc import message_of
from proxy.policy.inputs import Action
from proxy.tools.catalog import Tool
from proxy.tools.connect_tool import CONNECT_TOOL

_EMPTY_LISTS = {
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_ANSWERED = ("initialize", "server/discover", "ping", "logging/setLevel", "tools/list", *_EMPTY_LISTS)
_CACHEABLE = ("server/discover", "tools/list", "resources/read", *_EMPTY_LISTS)
_PER_CALLER = {"ttlMs": 0, "cacheScope": "private"}


def answers(message: Message) -> bool:
    """Returns whether the message needs nothing of the user's account."""
    is_notice = not message.method or message.method.startswith("notifications/")
    return is_notice or message.method in (*_ANSWERED, "subscriptions/listen")


async def respond(flow: Flow) -> web.Response:
    (message, _, is_sessionless), method = message_of(flow), flow.inbound.method
    if not message.is_request:  # In MCP, a 405 says that the server sends no notifications.
        status = {"GET": 405, "DELETE": 200}.get(method, 202)
        allowed = {"Allow": "POST, DELETE"} if method == "GET" else {}
        return web.Response(status=status, headers={"X-Sidegate-Request-Id": flow.id} | allowed)
    result = await _result(flow, message, is_sessionless=is_sessionless)
    result |= _PER_CALLER if is_sessionless and message.method in _CACHEABLE else {}
    return json_response(flow, messages.result(message.id, result, is_sessionless=is_sessionless))


async def _result(flow: Flow, message: Message, *, is_sessionless: bool) -> JsonObject:
    assert flow.route.upstream is not None
    name = flow.route.upstream.name
    about = {"name": name, "version": version("sidegate")}
    match message.method, is_sessionless:
        case "initialize", _:
            wanted = json_text.text_at(message.params, "protocolVersion")
            agreed = wanted if wanted in messages.WITH_HANDSHAKE else messages.WITH_HANDSHAKE[0]
            return {
                "protocolVersion": agreed,
                "capabilities": {"tools": {"listChanged": True}},
                "serverInfo": about,
            }
        case "server/discover", True:
            versions, meta = list(messages.SESSIONLESS), {messages.SERVER_INFO_KEY: about}
            return {"supportedVersions": versions, "capabilities": {"tools": {}}, "_meta": meta}
        case "ping" | "logging/setLevel", False:
            return {}
        case "tools/list", _:
            # Without `parameters`, only the server knows what a tool takes.
            declared = [each for each in flow.plan.catalog.declared if each.settings.upstream == name]
            described = [each for each in declared if each.key == each.name and each.settings.parameters]
            return {"tools": await _entries(flow, [*described, *await _own_tools(flow)])}
        case method, _ if method in _EMPTY_LISTS:
            return {_EMPTY_LISTS[method]: []}
    raise ProxyError("NOT_FOUND", "Method not found.", rpc_code=messages.NO_SUCH_METHOD)


async def edited(flow: Flow, result: JsonObject, *, is_bridged: bool) -> JsonObject:
    """Returns the server's own result with the connect tool, and in the revision that the client speaks."""
    message = message_of(flow).message
    if message.method == "tools/list" and "tools" in result and not message.params.get("cursor"):
        own = await _entries(flow, await _own_tools(flow))
        result = result | {
            "tools": [*(each for each in result["tools"] if each["name"] != CONNECT_TOOL), *own]
        }
    if not is_bridged:
        return result
    return {"resultType": "complete"} | result | (_PER_CALLER if message.method in _CACHEABLE else {})


async def _own_tools(flow: Flow) -> list[Tool]:
    return [tool for listed_tools in flow.hooks.listed_tools for tool in await listed_tools(flow)]


async def _entries(flow: Flow, tools: list[Tool]) -> list[JsonObject]:
    allowed = await usable_entries(flow, [Action.of_tool(tool, "offer") for tool in tools]) if tools else []
    return [
        for_an_mcp_client(as_listed(tool, {})) | {"name": tool.remote_name or CONNECT_TOOL}
        for tool in compress(tools, allowed)
    ]
