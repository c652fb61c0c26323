"""A proxied MCP server, at its upstream's mount."""

from functools import partial
from typing import Any

from aiohttp import web
from multidict import CIMultiDict

from adapters import json_text
from adapters.connectors.contract import Result
from adapters.formats.contract import name_at
from adapters.framing import sse
from adapters.json_text import JsonObject
from adapters.mcp import messages
from adapters.mcp.messages import Message
from proxy.config.sections.routing import Timeouts
from proxy.core.attempt import Attempt, ToolAttempt
from proxy.core.flow import Flow
from proxy.core.ingress import ToolIngress
from proxy.core.outcome import Progress
from proxy.core.permit import Permit
from proxy.core.request import McpRequest, Request, ToolRequest
from proxy.core.upstream import Upstream
from proxy.errors import ProxyError
from proxy.forwarding.attempts import prepare_to_send, start_attempt
from proxy.forwarding.mcp import sessions
from proxy.forwarding.mcp.actions import OwnSchema, item_action, rewritten, session_action
from proxy.forwarding.mcp.recognition import recognize_call
from proxy.forwarding.mcp.relay import relay_message
from proxy.forwarding.responses import json_response
from proxy.forwarding.tools.execute import execute_tool
from proxy.forwarding.tools.http import timeouts_of, tool_headers
from proxy.forwarding.tools.requests import tool_request, with_arguments
from proxy.forwarding.tools.resolve import resolve_tool_call
from proxy.forwarding.tools.results import check_reply, masking_size
from proxy.ingress.bodies import read_body
from proxy.ingress.json_rpc import message_of, read_message, require_matching_headers, rpc_error_body
from proxy.ingress.passthrough import passthrough_action
from proxy.threads.offload import run_in_thread


class McpProxyIngress(ToolIngress):
    """Reads each JSON-RPC message for an MCP server, and relays it once it is authorized."""

    name = "proxied_mcp"
    is_transparent = True

    async def read(self, flow: Flow) -> Request:
        (body, decoded), server, catalog = await read_body(flow), flow.route.upstream, flow.plan.catalog
        assert server is not None
        message, _, is_sessionless = read_message(flow, decoded)
        if is_sessionless and _is_removed(server, message):
            why = f"Method not found: this revision of MCP has no {message.method}."
            raise ProxyError("NOT_FOUND", why, rpc_code=messages.NO_SUCH_METHOD)
        given, listed_schema = flow.route.headers.end_to_end, None
        items = [item_action(server.name, item, message.method) for item in message.items()]
        request: Request
        if message.method == "tools/call":
            tool = catalog.on_server(server.name, name_at(message.params, "name", "a call"))
            request = tool_request(flow, self, tool, json_text.object_at(message.params, "arguments"), body)
            listed_schema = catalog.listed_schema(tool)
        elif message.is_about_the_session:
            action = session_action(catalog, server.name, message.method or flow.inbound.method)
            request = McpRequest(action, server, body, given, items)
        elif items:
            request = McpRequest(items[0], server, body, given)
        else:
            return McpRequest(
                passthrough_action(flow, server, f"/{message.method}"),
                server,
                body,
                given,
                is_inspected=False,
            )
        # A proxied server reports missing headers itself, so only contradictory ones are refused here.
        # A stdio server sees no headers, so for it Sidegate also checks that they are present.
        require_matching_headers(
            flow, listed_schema, must_be_present=bool(listed_schema and server.handle.bridge)
        )
        return request

    async def resolve(self, flow: Flow, request: Request) -> Request:
        if isinstance(request, ToolRequest):
            request = await recognize_call(flow, request)
            if own := flow.state.get(OwnSchema):
                require_matching_headers(flow, own.schema, must_be_present=False)
        await sessions.require_own(flow, message_of(flow))
        return await resolve_tool_call(flow, request) if isinstance(request, ToolRequest) else request

    def with_arguments(self, flow: Flow, request: ToolRequest, complete: JsonObject) -> ToolRequest:
        if complete == request.arguments:
            return with_arguments(request, complete)
        message = message_of(flow).message
        message.params["arguments"] = complete
        body, sent = rewritten(flow, message, request.headers, request.tool)
        return with_arguments(request, complete, body=body, headers=sent)

    async def execute(self, flow: Flow, permit: Permit[Any]) -> web.StreamResponse:
        if isinstance(permit.request, ToolRequest):
            return await execute_tool(flow, permit)
        start_attempt(flow, attempt := Attempt(permit, Progress(permit.request.is_repeatable, is_rpc=True)))
        await prepare_to_send(flow, attempt)
        return await _relay(flow, attempt, attempt.headers.copy(), attempt.server.settings.timeouts)

    async def send(self, flow: Flow, attempt: ToolAttempt) -> web.StreamResponse:
        return await _relay(flow, attempt, tool_headers(flow, attempt), timeouts_of(attempt))

    async def render(self, flow: Flow, attempt: ToolAttempt, result: Result) -> web.Response:
        reply = await run_in_thread(
            masking_size(flow, attempt, result), partial(_as_reply, flow, attempt, result)
        )
        return json_response(flow, reply)

    def error_body(self, flow: Flow, error: ProxyError) -> tuple[int, JsonObject]:
        return rpc_error_body(flow, error)

    def error_event(self, flow: Flow, error: ProxyError) -> bytes | None:
        if not message_of(flow).message.is_request:
            return None
        has_replied = flow.attempt is not None and flow.attempt.has_replied
        return b"" if has_replied else sse.encode(json_text.dump(rpc_error_body(flow, error)[1]))


async def _relay(
    flow: Flow, attempt: Attempt, sent: CIMultiDict[str], timeouts: Timeouts
) -> web.StreamResponse:
    response = await relay_message(flow, attempt, sent, timeouts)
    for on_mcp_response in flow.hooks.on_mcp_response:
        on_mcp_response(flow, response.status, response.headers)
    return response


def _is_removed(server: Upstream, message: Message) -> bool:
    """Returns whether Sidegate itself must report that the 2026 revision of MCP lacks this method."""
    if message.method == "initialize":  # A process on stdio would take it for the handshake of 2025.
        return bool(server.handle.bridge) and message.version in messages.SESSIONLESS
    # A complaint about its URI or its task would suggest that the method exists.
    return message.method in messages.ONLY_WITH_HANDSHAKE


def _as_reply(flow: Flow, attempt: ToolAttempt, result: Result) -> JsonObject:
    """Returns a stored result as the reply to this request."""
    (message, _, is_sessionless), reply = (
        message_of(flow),
        json_text.parse_object(result.body, allow_non_finite=True),
    )
    if "result" in reply:
        reply = messages.result(
            message.id, json_text.object_at(reply, "result"), is_sessionless=is_sessionless
        )
    else:
        error = {"code": messages.INTERNAL_ERROR} | json_text.object_at(reply, "error")
        reply = {"jsonrpc": "2.0", "id": message.id, "error": error}
    check_reply(flow, attempt, reply)
    masker = flow.plan.redactor.result_masker(flow, attempt)
    masked: JsonObject = masker.message(masker.message_without_fields(reply))
    return masked


INGRESS = McpProxyIngress()
