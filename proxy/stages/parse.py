"""Reads the request as the action that it is. The route decides how, never the Content-Type."""

from urllib.parse import parse_qsl

from adapters import formats, json_text
from adapters.errors import Malformed
from adapters.formats.base import WireFormat
from adapters.formats.contract import PathParams
from adapters.mcp.messages import NO_SUCH_METHOD
from proxy.call import Call, ModelExchange, Spared
from proxy.errors import ProxyError
from proxy.http import downstream
from proxy.policy.inputs import Action
from proxy.stages import observing, run_door
from proxy.stages.tools import doors, mcp_doors
from proxy.upstream.client import Upload

_STUDIED_UP_TO = 256 * 1024
_REQUEST_NAMES = {"list": "models", "fetch": "stored", "conversation": "conversation"}
"""Calls that name no model. Routing may yet find the one that made what is fetched."""


async def parse(call: Call) -> None:
    if _asks_for_websocket(call):
        _parse_websocket(call)
    elif call.mcp:
        if not mcp_doors.read(call, call.mcp, await _inspectable_body(call)):
            call.action = _passthrough(call, call.method, f"/{call.mcp.message.method}")
    elif call.own_door == "agent":
        run_door.read(call, await _inspectable_body(call))
    elif call.own_door:
        doors.at_tool_api(call, await _inspectable_body(call))
    else:
        await _parse_at_mount(call)
    call.is_parsed = True


def _asks_for_websocket(call: Call) -> bool:
    return "websocket" in call.asked.headers.get("Upgrade", "").lower()


def _parse_websocket(call: Call) -> None:
    """Accepts a WebSocket as passthrough only. Any other gets 426, on which clients fall back to HTTP."""
    if call.method != "GET" or call.request.body_exists:
        raise Malformed("a WebSocket is opened by GET, without a body")
    path = call.target.decoded_path
    if (
        call.own_door
        or (settings := call.upstream.settings).kind == "mcp"
        or call.upstream.routes.match("GET", path, call.target.path)
        or formats.resembles_one(settings.kind, "GET", path)
    ):
        raise ProxyError(
            "BAD_REQUEST", "This path is not served over a WebSocket. Use plain HTTP.", status=426
        )
    # Codex prefers a WebSocket, so a wildcard or observe mode would let all of its calls pass unseen.
    if formats.resembles_one(settings.kind, "POST", path) and path not in settings.passthrough:
        message = (
            "Sidegate inspects this API over plain HTTP, and cannot over a WebSocket. An operator can open "
            "the WebSocket, uninspected, by naming its exact path in the upstream's `passthrough` list."
        )
        raise ProxyError("BAD_REQUEST", message, status=426)
    call.action, call.is_websocket = _passthrough(call, "GET", path, is_upgrade=True), True


async def _parse_at_mount(call: Call) -> None:
    upstream, method, path = call.upstream, call.method, call.target.decoded_path
    if found := formats.find(upstream.settings.kind, method, path, call.target.query):
        _parse_model_call(call, *found, await _inspectable_body(call))
    elif match := upstream.routes.match(method, path, call.target.path):
        doors.at_mount(call, *match, await _inspectable_body(call))
    else:
        call.action = _passthrough(call, method, path)
        is_signed = upstream.settings.auth and upstream.settings.auth.type == "hmac"
        is_studied = call.spared and upstream.settings.kind == "http" and _is_short(call)
        if is_signed or is_studied:  # A signature needs all of it.
            call.body = await downstream.read_body(call.request, call.runtime.config.bounds.body)
        elif call.request.body_exists:
            call.upload = Upload(call.request.content_length, downstream.body_chunks(call.request))
        if is_studied:
            call.argument_types = observing.argument_types(call)


def _is_short(call: Call) -> bool:
    most = min(_STUDIED_UP_TO, call.runtime.config.bounds.body)
    length = call.request.content_length
    return not call.request.body_exists or (length is not None and length <= most)


async def _inspectable_body(call: Call) -> bytes:
    if call.inner:
        call.body = call.inner.body
        return call.body
    limit = call.runtime.config.bounds.body
    call.body = await downstream.read_body(call.request, limit)
    return call.decoded(call.body, call.request.headers)


def _parse_model_call(call: Call, wire_format: WireFormat, place: PathParams, body: bytes) -> None:
    if call.target.query and any(name.lower() == "model" for name, _ in parse_qsl(call.target.query)):
        raise Malformed("the model does not belong in the query")
    if not wire_format.has_body and body.strip() not in (b"", b"{}", b"null"):
        raise Malformed("this endpoint takes no body")
    call.model = ModelExchange(wire_format, place, body)
    if name := _REQUEST_NAMES.get(wire_format.purpose):
        # A conversation is the caller's own, like a prompt, so writing to one takes no level.
        call.action = _request_action(call, name, is_read=_is_read(call) or name == "conversation")
    else:
        call.action = Action("model", call.model.request.models[0], call.upstream.name)


def _passthrough(call: Call, method: str, path: str, *, is_upgrade: bool = False) -> Action:
    upstream, kind = call.upstream, call.upstream.settings.kind
    if kind == "mcp" and not call.mcp:
        raise ProxyError("NOT_FOUND", f"This MCP server is at /{upstream.name}, with nothing after it.")
    if formats.resembles_one(kind, method, path):
        raise Malformed("the provider might read this as a path that is inspected; write that one exactly")
    if not upstream.settings.passes_through(path):
        what = "No tool's `request` matches" if kind == "http" else "Sidegate cannot inspect"
        refusal = ProxyError(
            "DENIED",
            f"{what} {'a WebSocket at' if is_upgrade else method} {json_text.quote(path)} on the upstream "
            f"'{upstream.name}'. "
            "An operator can open the path, uninspected, in that upstream's `passthrough` list.",
            reasons=[{"part": "action", "code": "UNMATCHED_REQUEST", "message": f"{what} this request."}],
            status=426 if is_upgrade else None,
            rpc_code=NO_SUCH_METHOD,
        )
        if not call.is_observed or observing.guards_what_reaches(call):
            raise refusal
        observing.note(call, Spared("refuse", refusal.reasons))
    return _request_action(call, "passthrough", is_read=_is_read(call) and not is_upgrade)


def _is_read(call: Call) -> bool:
    return call.request.method in ("GET", "HEAD", "OPTIONS")


def _request_action(call: Call, name: str, *, is_read: bool) -> Action:
    details = {
        "upstream_kind": call.upstream.settings.kind,
        "method": call.request.method,
        "path": f"/{call.mcp.message.method}" if call.mcp else call.target.decoded_path,
        "descriptor": {"permission": "read_only" if is_read else "execution"},
    }
    return Action("request", f"{call.upstream.name}.{name}", call.upstream.name, details)
