"""The tool API at `/tools`, which lists every tool, calls one by name, and returns one envelope."""

from abc import abstractmethod
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web

from adapters import error_formats
from adapters.connectors.contract import Result
from adapters.errors import Malformed
from adapters.formats.contract import name_at
from adapters.json_text import JsonObject
from adapters.tools.tool_lists import FORMS
from proxy.authorization.evaluate import tool_named
from proxy.config.validation.tool_checks import PAGE_ARGUMENT
from proxy.core.attempt import ToolAttempt
from proxy.core.flow import Flow
from proxy.core.ingress import ToolIngress
from proxy.core.permit import Permit
from proxy.core.request import Request, ToolRequest
from proxy.errors import ProxyError
from proxy.forwarding.attempts import respond_locally
from proxy.forwarding.mcp import listing
from proxy.forwarding.mcp.actions import DISCOVERY
from proxy.forwarding.mcp.recognition import recognize_call
from proxy.forwarding.responses import json_response
from proxy.forwarding.sending import send_once
from proxy.forwarding.tools.connectors import invoke
from proxy.forwarding.tools.envelope import Envelope
from proxy.forwarding.tools.execute import execute_tool
from proxy.forwarding.tools.http import outgoing_call, read_result, tool_headers
from proxy.forwarding.tools.requests import build_http_request, tool_request, with_arguments
from proxy.forwarding.tools.resolve import resolve_tool_call
from proxy.forwarding.tools.results import deliver_result
from proxy.ingress.bodies import json_object_in, read_body
from proxy.policy.inputs import Action

_ROUTES = "GET /tools, POST /tools/<name>, GET /approvals/<id>, and GET or POST /resume/<id>"


class EnvelopeIngress(ToolIngress):
    """A built-in endpoint at which Sidegate makes the tool's request itself, and wraps the result."""

    is_transparent = False

    async def resolve(self, flow: Flow, request: Request) -> Request:
        if not isinstance(request, ToolRequest):
            return request
        if flow.plan.catalog.has_servers:
            request = await recognize_call(flow, request)
        return await resolve_tool_call(flow, request)

    def with_arguments(self, flow: Flow, request: ToolRequest, complete: JsonObject) -> ToolRequest:
        tool = request.tool
        return with_arguments(
            request,
            complete,
            http=build_http_request(request, tool.layout, complete) if tool.settings.request else None,
        )

    async def execute(self, flow: Flow, permit: Permit[Any]) -> web.StreamResponse:
        if isinstance(permit.request, ToolRequest):
            return await execute_tool(flow, permit)
        return await respond_locally(flow, permit, lambda _: self.respond(flow, permit.request))

    @abstractmethod
    async def respond(self, flow: Flow, request: Request) -> web.Response:
        """Returns the response to a request that calls no tool."""

    async def send(self, flow: Flow, attempt: ToolAttempt) -> web.StreamResponse:
        result = await (_fetch(flow, attempt) if attempt.http else invoke(flow, attempt))
        return await deliver_result(flow, attempt, result)

    async def render(self, flow: Flow, attempt: ToolAttempt, result: Result) -> web.Response:
        return json_response(flow, await Envelope(flow, attempt, result).build())

    def call_by_name(self, flow: Flow, name: str, given: JsonObject, body: bytes) -> ToolRequest:
        page_token = given.pop(PAGE_ARGUMENT, None)
        request = tool_request(flow, self, tool_named(flow, name), given, body)
        request.page_token, request.called_as = page_token, name if flow.plan.catalog.may_list(name) else None
        return request


async def _fetch(flow: Flow, attempt: ToolAttempt) -> Result:
    sent = tool_headers(flow, attempt)
    sent.setdefault("Accept", "application/json, */*;q=0.5")
    sent.setdefault("User-Agent", "sidegate")
    outgoing = outgoing_call(flow, attempt, sent)
    exchange = await send_once(flow, attempt, outgoing)
    # At a mount the caller follows redirects. This caller never sees one, so Sidegate must follow it.
    location, redirects = exchange.headers.get("Location"), attempt.server.handle.redirects
    if location and (
        moved := redirects.with_other_slash(exchange.status, outgoing.method, outgoing.target, location)
    ):
        attempt.progress.is_sent = False
        exchange.close()
        exchange = await send_once(flow, attempt, outgoing._replace(target=moved))
    attempt.progress.status = exchange.status
    return await read_result(flow, attempt, exchange)


def local_request(flow: Flow, body: bytes) -> Request:
    """Returns a request that Sidegate serves itself. Each tool in its response is authorized separately."""
    details = {"upstream_kind": "sidegate", "method": flow.inbound.method, "descriptor": DISCOVERY}
    return Request(
        Action("request", f"sidegate.{flow.route.endpoint}", None, details),
        None,
        body,
        flow.route.headers.end_to_end,
    )


def require_route(flow: Flow, *, is_known: bool) -> None:
    """Refuses a method and path that the tool API lacks, and arguments in the query."""
    if not is_known:
        raise ProxyError("NOT_FOUND", f"The tool API has {_ROUTES}.")
    if flow.inbound.method == "POST" and flow.route.target.query:
        raise Malformed("a tool's arguments go in the JSON body, not in the query")


class ToolApiIngress(EnvelopeIngress):
    """Serves `GET /tools` and `POST /tools/<name>`."""

    name = "tools"

    async def read(self, flow: Flow) -> Request:
        (_, body), name = await read_body(flow), flow.route.target.decoded_path[1:]
        require_route(flow, is_known=flow.inbound.method == ("POST" if name else "GET"))
        if not name:
            return local_request(flow, body)
        return self.call_by_name(flow, name_at({"name": name}, "name", "a call"), json_object_in(body), body)

    async def respond(self, flow: Flow, request: Request) -> web.Response:
        form = FORMS.get(dict(parse_qsl(flow.route.target.query)).get("format", "mcp"))
        if form is None:
            raise Malformed(f"`format` must be one of {', '.join(FORMS)}")
        tools = await listing.permitted_tools(flow, with_products_own=True)
        return json_response(flow, error_formats.success(list(map(form, tools))))
