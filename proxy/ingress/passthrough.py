"""The paths that an upstream's `passthrough` list opens, over plain HTTP and as WebSockets."""

import re
from collections import Counter
from urllib.parse import parse_qsl

from aiohttp import web

from adapters import json_text, providers
from adapters.errors import Malformed, Unreadable
from adapters.json_text import JsonObject
from adapters.mcp import messages
from adapters.providers import unsupported
from adapters.providers.base import WEBSOCKET
from adapters.schemas import json_schema
from adapters.tools import http_arguments
from proxy.core import observe
from proxy.core.flow import Flow
from proxy.core.ingress import Ingress
from proxy.core.key_masking import masked, masked_chunks
from proxy.core.permit import Permit
from proxy.core.request import SAFE_METHODS, PassthroughRequest
from proxy.core.upstream import Upstream
from proxy.errors import ProxyError
from proxy.forwarding.passthrough import pass_through
from proxy.http import downstream
from proxy.policy.inputs import Action
from proxy.simulation.recorded_decisions import OTHER_ARGUMENTS
from proxy.upstream.client import Upload

_MAX_SAMPLED_BODY = 256 * 1024
_MAX_ARGUMENTS = 128
_WORD = re.compile(r"[^\W\d][\w-]{0,47}")


class PassthroughIngress(Ingress):
    """Forwards an HTTP request without inspecting its body."""

    name = "mount"

    async def read(self, flow: Flow) -> PassthroughRequest:
        upstream, method, http = _mount(flow), flow.inbound.method, flow.downstream.http
        action = passthrough_action(flow, upstream, flow.route.target.decoded_path)
        request = PassthroughRequest(action, upstream, b"", flow.route.headers.end_to_end, method)
        is_sampled = flow.decisions.violations and upstream.settings.kind == "http" and _is_short(flow)
        if upstream.credentials.needs_body or is_sampled:
            request.body = masked(flow, await downstream.read_body(http, flow.plan.bounds.body))
        elif http.body_exists:
            request.upload = Upload(http.content_length, masked_chunks(flow, downstream.body_chunks(http)))
        if is_sampled:
            request.argument_types = _argument_types(flow, request.body)
        return request

    async def execute(self, flow: Flow, permit: Permit[PassthroughRequest]) -> web.StreamResponse:
        return await pass_through(flow, permit)


class WebSocketIngress(PassthroughIngress):
    """Forwards a WebSocket handshake, after which the two connections are joined."""

    async def read(self, flow: Flow) -> PassthroughRequest:
        upstream = _mount(flow)
        action = passthrough_action(flow, upstream, flow.route.target.decoded_path, is_upgrade=True)
        return PassthroughRequest(
            action, upstream, b"", flow.route.headers.end_to_end, "GET", is_websocket=True
        )


def _mount(flow: Flow) -> Upstream:
    assert flow.route.upstream is not None
    return flow.route.upstream


def require_plain_websocket(flow: Flow) -> None:
    """Refuses an unread WebSocket at any path that is inspected. On the 426, clients fall back to HTTP."""
    if flow.inbound.method != "GET" or flow.downstream.http.body_exists:
        raise Malformed("a WebSocket is opened by GET, without a body")
    upstream, path = flow.route.upstream, flow.route.target.decoded_path
    if (
        upstream is None
        or upstream.settings.kind == "mcp"
        or upstream.routes.match("GET", path, flow.route.target.path)
        or providers.resembles_endpoint(upstream.settings.kind, "GET", path)
    ):
        raise ProxyError(
            "BAD_REQUEST", "This path is not served over a WebSocket. Use plain HTTP.", status=426
        )
    # Else a wildcard or observe mode would let all calls of a client that prefers a WebSocket pass unseen.
    if (
        providers.resembles_endpoint(upstream.settings.kind, "POST", path)
        and path not in upstream.settings.passthrough
    ):
        message = (
            "Sidegate inspects this API over plain HTTP, and cannot over this WebSocket. An operator can "
            "open the WebSocket, uninspected, by naming its exact path in the upstream's `passthrough` list."
        )
        raise ProxyError("BAD_REQUEST", message, status=426)


def passthrough_action(flow: Flow, upstream: Upstream, path: str, *, is_upgrade: bool = False) -> Action:
    """Returns the action of sending a request on unread, or refuses it if its path is not open."""
    kind, method = upstream.settings.kind, flow.inbound.method
    if kind == "mcp" and not flow.route.mcp:
        raise ProxyError("NOT_FOUND", f"This MCP server is at /{upstream.name}, with nothing after it.")
    is_open = upstream.settings.passes_through(path)
    if providers.resembles_endpoint(kind, method, path) or (
        not is_open and providers.resembles_further_endpoint(kind, WEBSOCKET if is_upgrade else method, path)
    ):
        raise Malformed("the provider might read this as a path that is inspected; write that one exactly")
    if not is_open:
        what = "No tool's `request` matches" if kind == "http" else "Sidegate cannot inspect"
        advice = (upstream.settings.is_provider and unsupported.advice_for(path)) or (
            "An operator can open the path, uninspected, in that upstream's `passthrough` list."
        )
        error = ProxyError(
            "DENIED",
            f"{what} {'a WebSocket at' if is_upgrade else method} {json_text.quote(path)} on the upstream "
            f"'{upstream.name}'. {advice}",
            reasons=[{"part": "action", "code": "UNMATCHED_REQUEST", "message": f"{what} this request."}],
            status=426 if is_upgrade else None,
            rpc_code=messages.NO_SUCH_METHOD,
        )
        # An unread request would be a way around the guards that hold in observe mode too.
        if upstream.settings.barred or (
            upstream.settings.is_provider and any(map(flow.plan.redactor.guards_prompts, flow.caller.agents))
        ):
            raise error
        observe.refuse(flow, error)
    return request_action(
        flow, upstream, "passthrough", path, is_read=method in SAFE_METHODS and not is_upgrade
    )


def request_action(flow: Flow, upstream: Upstream, name: str, path: str, *, is_read: bool) -> Action:
    """Returns the action of a request that is for neither a model nor a tool."""
    details = {
        "upstream_kind": upstream.settings.kind,
        "method": flow.inbound.method,
        "path": path,
        "descriptor": {"permission": "read_only" if is_read else "execution"},
    }
    return Action("request", f"{upstream.name}.{name}", upstream.name, details)


def _is_short(flow: Flow) -> bool:
    http = flow.downstream.http
    length = http.content_length
    return not http.body_exists or (
        length is not None and length <= min(_MAX_SAMPLED_BODY, flow.plan.bounds.body)
    )


def _argument_types(flow: Flow, body: bytes) -> JsonObject | None:
    """Returns each argument's type, for `sidegate policy suggest`. It keeps no value, which may be secret."""
    given_headers, query = flow.inbound.headers, flow.route.target.query
    counts = Counter(name for name, _ in parse_qsl(query, keep_blank_values=True))
    lists = {name: {"type": "array"} for name, count in counts.items() if count > 1 and "[" not in name}
    try:
        given = http_arguments.gather(
            {}, query, flow.decoded(body, given_headers), given_headers.get("Content-Type", ""), lists
        )
    except Unreadable:
        return None
    types = {}
    for position, (name, value) in enumerate(given.items()):
        # A field without a value may be a bare token, and a key that is no word may be somebody's address.
        is_shown = position < _MAX_ARGUMENTS and value != "" and _WORD.fullmatch(name)
        types[name if is_shown else OTHER_ARGUMENTS] = json_schema.type_of(value)
    return types
