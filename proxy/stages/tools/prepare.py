"""Settles exactly what would be sent to the tool, now that the caller is known."""

from adapters import content_coding, http_requests, json_text
from adapters.errors import Malformed
from adapters.http_requests import HttpRequest, Layout
from adapters.mcp import messages, mirrors
from proxy.call import Call, McpExchange, ToolUse
from proxy.errors import ProxyError
from proxy.http import target
from proxy.http.headers import forget_old_body
from proxy.stages import observing
from proxy.stages.tools import built_in, doors, mcp_sessions, recall, stored
from proxy.tools import arguments
from proxy.tools.catalog import Tool


async def prepare(call: Call) -> None:
    if call.mcp:
        await mcp_sessions.check(call, call.mcp)
    if call.own_door == "approvals":
        await recall.approval(call)
        return
    if call.own_door == "resume" and call.method == "POST":
        await recall.failure(call)
    if (use := call.use) is None:
        return
    try:
        if use.page_token not in (None, ""):
            await recall.page(call, use)
        else:
            _complete(call, use)
    except ProxyError as fault:
        use.fault = fault
    except Malformed as error:
        use.fault = arguments.invalid(use.tool, error)
    doors.aim(call, use)


def _complete(call: Call, use: ToolUse) -> None:
    tool, given = use.tool, use.arguments
    if tool.server is None:
        why = "is run by the product itself" if tool.is_declared else "is not a tool"
        raise ProxyError("NOT_FOUND", f"{json_text.quote(tool.key)} {why}.", rpc_code=messages.INVALID_PARAMS)
    is_as_before = use.resumed is not None and not use.resumed.is_edited
    fills_in = bool(call.own_door or call.mcp) and not is_as_before
    spare = observing.sparing(call, "refuse")
    use.arguments = arguments.complete(tool, given, call.user, with_defaults=fills_in, spare=spare)
    if tool.is_built_in:
        built_in.check(call, use)
    elif call.own_door:
        if tool.settings.request:
            use.request = built(call, tool, tool.layout, use.arguments)
    elif call.mcp:
        if use.arguments != given:
            call.mcp.message.params["arguments"] = use.arguments
            send_instead(call, call.mcp, call.mcp.message)
    elif bound := tool.settings.bind and arguments.bound_values(tool, call.user):
        _add_bound(call, use, {name: use.arguments[name] for name in bound} if spare else bound)


def built(call: Call, tool: Tool, layout: Layout, given: json_text.JsonObject) -> HttpRequest:
    request = http_requests.build(layout, given)
    # An id such as `export` would make /orders/{id} another tool's path.
    match = call.upstream.routes.match(request.method, target.parse(request.path).decoded_path)
    if match is None or match[0].name != tool.name:
        raise Malformed("they would make the path that of another tool")
    return request


def _add_bound(call: Call, use: ToolUse, bound: json_text.JsonObject) -> None:
    headers, limit = call.headers.end_to_end, call.runtime.config.bounds.body
    call.body = content_coding.decode(call.body, headers.get("Content-Encoding", ""), limit)
    headers.popall("Content-Encoding", None)
    use.request = http_requests.with_values(stored.as_it_came(call), use.tool.layout, bound)


def send_instead(call: Call, mcp: McpExchange, message: messages.Message) -> None:
    headers = call.headers.end_to_end
    call.body = json_text.dump(message.body)
    forget_old_body(headers)
    if mcp.is_sessionless and call.use:
        schema = call.runtime.catalog.listed_schema(call.use.tool)
        headers.update(mirrors.for_request(message.method, message.params, schema))
