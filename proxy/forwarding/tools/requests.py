"""Makes the request for a tool call, and the HTTP request that carries its arguments."""

import re
from dataclasses import replace
from typing import Any

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from adapters.tools import http_requests
from adapters.tools.http_requests import HttpRequest, Layout
from proxy.core.flow import Flow
from proxy.core.ingress import ToolIngress
from proxy.core.request import ToolRequest
from proxy.core.upstream import Upstream
from proxy.http import target
from proxy.identity.agents import sidegate_key_in
from proxy.policy.inputs import Action
from proxy.tools import arguments
from proxy.tools.catalog import Tool
from proxy.tools.snapshot import fingerprint

TAKEN_FROM_THE_LIVE_REQUEST = ("cookie", "traceparent", "tracestate")
"""The headers that are never stored with a call."""
_KEY = re.compile(r"[ -~]{1,255}")


def tool_request(flow: Flow, ingress: ToolIngress, tool: Tool, given: JsonObject, body: bytes) -> ToolRequest:
    """Returns the request for a call with these arguments, unless two parsers could read them differently."""
    flow.route.tool = tool
    arguments.require_one_reading(tool, given, flow.plan.engine.argument_paths)
    action, key = Action.of_tool(tool, "execute", given), idempotency_key(flow)
    return ToolRequest(
        action, upstream_of(flow, tool), body, flow.route.headers.end_to_end, ingress, tool, given, key
    )


def upstream_of(flow: Flow, tool: Tool) -> Upstream | None:
    if tool.connects:  # Sidegate serves it, and needs no token for that.
        return None
    return flow.plan.upstreams[tool.settings.upstream] if tool.settings.upstream else flow.route.upstream


def with_arguments(request: ToolRequest, given: JsonObject, **changes: Any) -> ToolRequest:
    """Returns a copy of the request with other arguments, and with the action that they make."""
    return replace(request, action=Action.of_tool(request.tool, "execute", given), arguments=given, **changes)


def idempotency_key(flow: Flow) -> str | None:
    keys = flow.route.headers.end_to_end.getall("Idempotency-Key", None)
    if keys and (len(set(keys)) > 1 or not _KEY.fullmatch(keys[0])):
        raise Malformed("send one Idempotency-Key, of 1 to 255 ASCII characters")
    return keys[0] if keys else None


def as_it_came(flow: Flow, request: ToolRequest) -> HttpRequest:
    """Returns the caller's own HTTP request, in the form in which it can be edited or stored."""
    kept = [each for each in request.headers.items() if each[0].lower() not in TAKEN_FROM_THE_LIVE_REQUEST]
    return HttpRequest(
        flow.inbound.method, flow.route.target.path, flow.route.target.query, kept, request.body
    )


def build_http_request(request: ToolRequest, layout: Layout, given: JsonObject) -> HttpRequest:
    """Returns the HTTP request that sends these arguments to the tool."""
    assert request.upstream is not None
    built = http_requests.build(layout, given)
    # An id such as `export` would make /orders/{id} another tool's path.
    match = request.upstream.routes.match(built.method, target.parse(built.path).decoded_path)
    if match is None or match[0].name != request.tool.name:
        raise Malformed("they would make the path that of another tool")
    return built


def callers_keys(flow: Flow, request: ToolRequest) -> list[tuple[str, str]]:
    """Returns the caller's own credentials for the tool's upstream, if that upstream takes them."""
    if not (
        request.ingress.passes_credentials
        and request.upstream
        and request.upstream.settings.takes_callers_credentials
    ):
        return []
    return [each for each in flow.route.headers.api_keys if not sidegate_key_in(each[1])]


def callers_credentials(flow: Flow, request: ToolRequest) -> list[str]:
    """Returns the keys and cookies by which the tool's own service tells its users apart."""
    cookies = request.headers.getall("Cookie", []) if request.ingress.is_transparent else []
    return [value for _, value in callers_keys(flow, request)] + cookies


def call_fingerprint(flow: Flow, request: ToolRequest, repetition: object = None) -> str:
    """Returns a digest that is equal for identical calls, at any endpoint."""
    user, mcp, given = flow.caller.user, flow.route.mcp, request.arguments
    credentials = [] if user.trusted and user.id else callers_credentials(flow, request)
    extras: JsonObject = {}
    if mcp and request.ingress.is_transparent:  # A proxied message is sent as it is, so all of it must match.
        extras = {name: each for name, each in mcp.message.params.items() if name not in _NOT_FINGERPRINTED}
        extras |= {"?": flow.route.target.query} if flow.route.target.query else {}
    if built_in := flow.plan.built_in_tools.get(request.tool.name):
        extras = {"session": flow.caller.context.session if built_in.depends_on_session(given) else None}
    return fingerprint(
        request.tool.key, given, flow.inbound.method == "HEAD", credentials, repetition, extras
    )


_NOT_FINGERPRINTED = ("name", "arguments", "_meta", "inputResponses", "requestState")
