"""Sidegate's own MCP server at `/mcp`, which serves every tool that the caller may use."""

import os
from importlib.metadata import version
from typing import ClassVar

from aiohttp import web

from adapters import json_text
from adapters.connectors.contract import Result
from adapters.formats.contract import name_at
from adapters.json_text import JsonObject
from adapters.mcp import messages
from adapters.tools.tool_lists import for_an_mcp_client
from proxy.core.attempt import ToolAttempt
from proxy.core.flow import Flow
from proxy.core.request import Request
from proxy.core.route import McpMessage
from proxy.errors import ProxyError
from proxy.forwarding.mcp import listing, sessions
from proxy.forwarding.responses import json_response
from proxy.forwarding.tools.connectors import release_processes
from proxy.forwarding.tools.envelope import Envelope
from proxy.ingress.bodies import read_body
from proxy.ingress.json_rpc import (
    message_of,
    protocol_error,
    read_message,
    require_matching_headers,
    rpc_error_body,
)
from proxy.ingress.tool_api import EnvelopeIngress, local_request, require_route

_PER_CALLER = {"ttlMs": 0, "cacheScope": "private"}


class McpServerIngress(EnvelopeIngress):
    """Serves MCP's handshake, tool list and tool calls, for the tools of every upstream."""

    name = "mcp"
    passes_credentials = False  # MCP forbids a server to pass its client's token on.
    tool_capability: ClassVar[JsonObject] = {}

    async def read(self, flow: Flow) -> Request:
        _, body = await read_body(flow)
        if flow.route.mcp is None:  # The path goes on after /mcp.
            require_route(flow, is_known=False)
        mcp = read_message(flow, body)
        flow.route.client_session, params = mcp.session, mcp.message.params
        _check_version(mcp, flow.route.headers.end_to_end.get("MCP-Protocol-Version", ""))
        request = local_request(flow, body)
        if mcp.message.method == "tools/call":
            given = dict(json_text.object_at(params, "arguments"))
            request = self.call_by_name(flow, name_at(params, "name", "a call"), given, body)
        require_matching_headers(flow, None, must_be_present=True)
        return request

    async def resolve(self, flow: Flow, request: Request) -> Request:
        await sessions.require_own(flow, message_of(flow))
        return await super().resolve(flow, request)

    async def respond(self, flow: Flow, request: Request) -> web.Response:
        mcp, method, returned = message_of(flow), flow.inbound.method, {"X-Sidegate-Request-Id": flow.id}
        if method == "DELETE" and mcp.session:
            await sessions.end(flow, mcp.session)
            release_processes(flow)
            return web.Response(headers=returned)
        if method != "POST":  # In MCP, a 405 says that the server sends no notifications.
            return web.Response(status=405, headers=returned | {"Allow": "POST, DELETE"})
        if not mcp.message.is_request:
            return web.Response(status=202, headers=returned)
        response = _reply(
            flow, await _result(flow, mcp, {"tools": {} if mcp.is_sessionless else self.tool_capability})
        )
        if mcp.message.method == "initialize":
            response.headers["Mcp-Session-Id"] = session = self.new_session_id(mcp.message)
            await sessions.bind(flow, "session", session)
        return response

    def new_session_id(self, handshake: messages.Message) -> str:
        return os.urandom(16).hex()

    async def render(self, flow: Flow, attempt: ToolAttempt, result: Result) -> web.Response:
        envelope = await Envelope(flow, attempt, result).build()
        write = messages.content_result if attempt.is_content_only else messages.tool_result
        return _reply(flow, write(envelope, attempt.blocks))

    def error_body(self, flow: Flow, error: ProxyError) -> tuple[int, JsonObject]:
        return rpc_error_body(flow, error) if flow.route.mcp else super().error_body(flow, error)


def _reply(flow: Flow, result: JsonObject) -> web.Response:
    message, _, is_sessionless = message_of(flow)
    return json_response(flow, messages.result(message.id, result, is_sessionless=is_sessionless))


def _check_version(mcp: McpMessage, stated: str) -> None:
    message = mcp.message
    if mcp.is_sessionless and message.is_request:
        if not message.version or messages.CAPABILITIES_KEY not in message.params["_meta"]:
            raise protocol_error(
                messages.INVALID_PARAMS, "`_meta` needs the protocol's version and the capabilities"
            )
        if stated != message.version:
            raise protocol_error(
                messages.HEADER_MISMATCH, "the MCP-Protocol-Version header differs from the body"
            )
    known = messages.SESSIONLESS if mcp.is_sessionless else messages.WITH_HANDSHAKE
    if stated and stated not in known and message.method != "initialize":
        error = protocol_error(messages.UNSUPPORTED_VERSION, "that version of MCP is not supported")
        # The client tries again with one of these, so each must suit this kind of request.
        error.details = {"supported": list(known), "requested": stated}
        raise error


async def _result(flow: Flow, mcp: McpMessage, capabilities: JsonObject) -> JsonObject:
    match mcp.message.method, mcp.is_sessionless:
        case "tools/list", _:
            tools = list(map(for_an_mcp_client, await listing.permitted_tools(flow, with_products_own=False)))
            return {"tools": tools} | (_PER_CALLER if mcp.is_sessionless else {})
        case "initialize", False:
            requested = json_text.text_at(mcp.message.params, "protocolVersion")
            agreed = requested if requested in messages.WITH_HANDSHAKE else messages.WITH_HANDSHAKE[0]
            return {"protocolVersion": agreed, "capabilities": capabilities, "serverInfo": _server_info()}
        case "ping", False:
            return {}
        case "server/discover", True:
            about = {"_meta": {messages.SERVER_INFO_KEY: _server_info()}, **_PER_CALLER}
            return {"supportedVersions": list(messages.SESSIONLESS), "capabilities": capabilities} | about
    raise ProxyError("NOT_FOUND", "Method not found: /mcp serves tools.", rpc_code=messages.NO_SUCH_METHOD)


def _server_info() -> JsonObject:
    return {"name": "sidegate", "version": version("sidegate")}
