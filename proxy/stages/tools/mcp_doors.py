"""Reads a message of MCP, for a proxied server or for `/mcp`."""

import re

from adapters import json_text
from adapters.errors import Malformed
from adapters.formats.contract import name_at
from adapters.mcp import messages, mirrors
from adapters.mcp.messages import Item, Message
from proxy.call import Call, McpExchange, ToolUse
from proxy.errors import ProxyError
from proxy.policy.inputs import Action
from proxy.runtime import Runtime
from proxy.stages.tools import doors


def read(call: Call, mcp: McpExchange, body: bytes) -> bool:
    """False for a method that Sidegate cannot inspect."""
    headers = call.headers.end_to_end
    host = call.request.headers.get("Host")
    if set(headers.popall("Origin", ())) - {f"http://{host}", f"https://{host}"}:
        raise ProxyError.denied("context", "FOREIGN_ORIGIN", "MCP is not served to a page of another origin.")
    if len(headers.getall("Mcp-Session-Id", ())) > 1:
        raise Malformed("Mcp-Session-Id must be sent once")
    mcp.session = headers.get("Mcp-Session-Id")
    if call.method == "POST":
        mcp.message = Message.read(body)
        call.traceparent = mcp.message.traceparent or call.traceparent
    elif body or call.method not in ("GET", "DELETE"):
        raise ProxyError("BAD_REQUEST", "MCP takes POST, or GET or DELETE without a body.", status=405)
    message, stated = mcp.message, headers.get("MCP-Protocol-Version", "")
    mcp.is_sessionless = bool(message.version) or stated in messages.SESSIONLESS
    if call.own_door:
        _check_version(mcp, stated)
        _read_own(call, message)
    elif not _read_proxied(call, mcp):
        return False
    schema = call.runtime.catalog.listed_schema(call.use.tool) if call.use and not call.own_door else None
    # A proxied server says itself what is missing. Only a contradiction could mislead.
    # One on stdio sees no headers, though, and only here is it known which arguments need one.
    is_ours_to_demand = bool(call.own_door or (schema and call.upstream.link.bridge))
    is_required = is_ours_to_demand and mcp.is_sessionless and message.is_request
    if why := mirrors.mismatch(headers, message.method, message.params, schema, required=is_required):
        raise _breach(messages.HEADER_MISMATCH, why)
    return True


def _read_own(call: Call, message: Message) -> None:
    call.action = doors.own_action(call)
    if message.method == "tools/call":
        given = dict(json_text.object_at(message.params, "arguments"))
        doors.by_name(call, name_at(message.params, "name", "a call"), given)


def _read_proxied(call: Call, mcp: McpExchange) -> bool:
    message, server = mcp.message, call.upstream.name
    if mcp.is_sessionless and _is_removed(call, message):
        why = f"Method not found: this revision of MCP has no {message.method}."
        raise ProxyError("NOT_FOUND", why, rpc_code=messages.NO_SUCH_METHOD)
    items = [item_action(server, item, message.method) for item in message.items()]
    if message.method == "tools/call":
        tool = call.runtime.catalog.on_server(server, name_at(message.params, "name", "a call"))
        doors.begin(call, ToolUse(tool, json_text.object_at(message.params, "arguments")))
    elif message.is_about_the_session:
        call.action, mcp.items = session_action(call.runtime, server, message.method or call.method), items
    elif items:
        call.action = items[0]
    else:
        return False
    return True


def _is_removed(call: Call, message: Message) -> bool:
    """Whether it falls to Sidegate to say that 2026 has no such method."""
    if message.method == "initialize":  # A process on stdio would take it for the handshake of 2025.
        return bool(call.upstream.link.bridge) and message.version in messages.SESSIONLESS
    # A complaint about its URI or its task would suggest that the method exists.
    return message.method in messages.ONLY_WITH_HANDSHAKE


def _check_version(mcp: McpExchange, stated: str) -> None:
    message = mcp.message
    if mcp.is_sessionless and message.is_request:
        if not message.version or messages.CAPABILITIES_KEY not in message.params["_meta"]:
            raise _breach(
                messages.INVALID_PARAMS, "`_meta` needs the protocol's version and the capabilities"
            )
        if stated != message.version:
            raise _breach(messages.HEADER_MISMATCH, "the MCP-Protocol-Version header differs from the body")
    known = messages.SESSIONLESS if mcp.is_sessionless else messages.WITH_HANDSHAKE
    if stated and stated not in known and message.method != "initialize":
        refusal = _breach(messages.UNSUPPORTED_VERSION, "that version of MCP is not supported")
        # The client tries again with one of these, so each must suit this kind of request.
        refusal.details = {"supported": list(known), "requested": stated}
        raise refusal


def _breach(code: int, why: str) -> ProxyError:
    return ProxyError("BAD_REQUEST", f"Sidegate cannot accept this request: {why}.", rpc_code=code)


def session_action(runtime: Runtime, server: str, method: str) -> Action:
    descriptor = doors.DISCOVERY | {"serves": runtime.catalog.names_on(server)}
    # A task, a subscription to one or a resumed stream can bring the result of any of its tools.
    brings_results = method.startswith("tasks/") or method in ("subscriptions/listen", "GET")
    if brings_results and (fields := runtime.catalog.result_fields_on(server)):
        descriptor["result_fields"] = fields
    details = {"upstream_kind": "mcp", "method": method, "descriptor": descriptor}
    return Action("request", f"{server}.session", server, details)


def item_action(server: str, item: Item, method: str) -> Action:
    name = f"{server}.{item.kind}:{item.name}"
    # A server may ignore these differences, so a denial does too.
    bare = re.split("[?#]", name)[0].rstrip("/")
    descriptor = {"permission": "read_only", "resembles": sorted({bare, bare.lower(), name.lower()} - {name})}
    return Action(
        "request", name, server, {"upstream_kind": "mcp", "method": method, "descriptor": descriptor}
    )
