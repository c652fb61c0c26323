"""What Sidegate answers itself: lists of tools, the record of a failed call, and the rest of `/mcp`."""

import os
from importlib.metadata import version
from urllib.parse import parse_qsl

from aiohttp import web

from adapters import error_formats, json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from adapters.mcp import messages
from adapters.tool_lists import FORMS, for_an_mcp_client
from proxy.call import Call, McpExchange
from proxy.detection import sensitive
from proxy.errors import ProxyError
from proxy.stages import runaway
from proxy.stages.audit import unavailable
from proxy.stages.reserve import admit_unsent
from proxy.stages.tools import listing, mcp_sessions, recall
from proxy.stages.tools.invoke import release_processes
from proxy.stages.tools.present import json_response

_CAPABILITIES: JsonObject = {"tools": {}}
_PER_CALLER = {"ttlMs": 0, "cacheScope": "private"}


async def answer_locally(call: Call) -> web.Response:
    await admit_unsent(call)
    if not call.runtime.audit.healthy:
        raise unavailable()
    if call.mcp:
        response = await _mcp(call, call.mcp)
    elif entry := call.asked_about_session:
        response = json_response(call, error_formats.success(runaway.report(entry)))
    else:
        data = await _tools(call) if call.own_door == "tools" else await _failed_call(call)
        response = json_response(call, error_formats.success(data))
    call.outcome, call.status = "ok", response.status
    return response


async def _tools(call: Call) -> list[JsonObject]:
    form = FORMS.get(dict(parse_qsl(call.target.query)).get("format", "mcp"))
    if form is None:
        raise Malformed(f"`format` must be one of {', '.join(FORMS)}")
    return list(map(form, await listing.permitted_tools(call)))


async def _failed_call(call: Call) -> JsonObject:
    snapshot = await recall.failure_named(call)
    marks = call.runtime.catalog.marks_of(call.runtime.catalog.named(snapshot.tool))
    return {
        "tool": snapshot.tool,
        "arguments": sensitive.hide(snapshot.arguments, *marks),
        "resumes_left": snapshot.resumes_left,
        "may_have_run": snapshot.may_have_run,
    }


async def _mcp(call: Call, mcp: McpExchange) -> web.Response:
    message, headers = mcp.message, {"X-Sidegate-Request-Id": call.id}
    if call.method == "DELETE" and mcp.session:
        await mcp_sessions.end(call, mcp.session)
        release_processes(call)
        return web.Response(headers=headers)
    if call.method != "POST":  # It has nothing to announce, and MCP says to say so thus.
        return web.Response(status=405, headers=headers | {"Allow": "POST, DELETE"})
    if not message.is_request:
        return web.Response(status=202, headers=headers)
    result = messages.result(message.id, await _result(call, mcp), is_sessionless=mcp.is_sessionless)
    response = json_response(call, result)
    if message.method == "initialize":
        response.headers["Mcp-Session-Id"] = session = os.urandom(16).hex()
        await mcp_sessions.keep(call, "session", session)
    return response


async def _result(call: Call, mcp: McpExchange) -> JsonObject:
    match mcp.message.method, mcp.is_sessionless:
        case "tools/list", _:
            tools = list(map(for_an_mcp_client, await listing.permitted_tools(call)))
            return {"tools": tools} | (_PER_CALLER if mcp.is_sessionless else {})
        case "initialize", False:
            asked = json_text.text_at(mcp.message.params, "protocolVersion")
            agreed = asked if asked in messages.WITH_HANDSHAKE else messages.WITH_HANDSHAKE[0]
            return {"protocolVersion": agreed, "capabilities": _CAPABILITIES, "serverInfo": _server_info()}
        case "ping", False:
            return {}
        case "server/discover", True:
            about = {"_meta": {messages.SERVER_INFO_KEY: _server_info()}, **_PER_CALLER}
            return {"supportedVersions": list(messages.SESSIONLESS), "capabilities": _CAPABILITIES} | about
    raise ProxyError("NOT_FOUND", "Method not found: /mcp serves tools.", rpc_code=messages.NO_SUCH_METHOD)


def _server_info() -> JsonObject:
    return {"name": "sidegate", "version": version("sidegate")}
