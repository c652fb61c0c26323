"""Settles exactly what would be sent to the tool, now that the caller is known."""

import re

from adapters import content_coding, http_requests, json_text
from adapters.errors import Malformed
from adapters.http_requests import HttpRequest
from adapters.mcp import messages, mirrors
from proxy.call import Call, McpExchange, Resumed, StoredPage, ToolUse
from proxy.identity.caller import Stated
from proxy.refusals import Refusal
from proxy.stages.ownership import caller_digest
from proxy.stages.tools import doors, mcp_sessions, stored
from proxy.tools import arguments
from proxy.tools.snapshot import Snapshot, unpack_result
from proxy.transport import target
from proxy.transport.headers import forget_old_body

_PAGE_TOKEN = re.compile(r"(pg_[a-z]+)\.([0-9]{1,9})")
_STORED_ID = re.compile(r"[a-z]+_[0-9a-z]+")


async def prepare(call: Call) -> None:
    if call.mcp:
        mcp_sessions.check(call, call.mcp)
    if call.own_door == "approvals":
        await _recall_approval(call)
        return
    if call.own_door == "resume" and call.method == "POST":
        _recall_failure(call)
    if (use := call.use) is None:
        return
    try:
        if use.page_token not in (None, ""):
            _recall_page(call, use)
        else:
            _complete(call, use)
    except Refusal as fault:
        use.fault = fault
    except Malformed as error:
        use.fault = arguments.invalid(use.tool, error)
    doors.aim(call, use)


def _complete(call: Call, use: ToolUse) -> None:
    tool, given = use.tool, use.arguments
    if tool.server is None:
        why = "is run by the product itself" if tool.is_declared else "is not a tool"
        raise Refusal("NOT_FOUND", f"{json_text.quote(tool.key)} {why}.", rpc_code=messages.INVALID_PARAMS)
    use.arguments = arguments.complete(tool, given, call.user, with_defaults=bool(call.own_door or call.mcp))
    if call.own_door:
        if tool.settings.request:
            use.request = _built(call, use)
    elif call.mcp:
        if use.arguments != given:
            _rewrite_message(call, call.mcp, use)
    elif bound := tool.settings.bind and arguments.bound_values(tool, call.user):
        _add_bound(call, use, bound)


def _built(call: Call, use: ToolUse) -> HttpRequest:
    request = http_requests.build(use.tool.layout, use.arguments)
    # An id such as `export` would make /orders/{id} another tool's path.
    match = call.upstream.routes.match(request.method, target.parse(request.path).decoded_path)
    if match is None or match[0].name != use.tool.name:
        raise Malformed("they would make the path that of another tool")
    return request


def _add_bound(call: Call, use: ToolUse, bound: json_text.JsonObject) -> None:
    headers, limit = call.headers.end_to_end, call.runtime.config.bounds.body
    call.body = content_coding.decode(call.body, headers.get("Content-Encoding", ""), limit)
    headers.popall("Content-Encoding", None)
    use.request = http_requests.with_values(stored.as_it_came(call), use.tool.layout, bound)


def _rewrite_message(call: Call, mcp: McpExchange, use: ToolUse) -> None:
    message, headers = mcp.message, call.headers.end_to_end
    message.params["arguments"] = use.arguments
    call.body = json_text.dump(message.body)
    forget_old_body(headers)
    if mcp.is_sessionless:
        schema = call.runtime.catalog.listed_schema(use.tool)
        headers.update(mirrors.for_request(message.method, message.params, schema))


def _recall_page(call: Call, use: ToolUse) -> None:
    token = _PAGE_TOKEN.fullmatch(str(use.page_token))
    thing = token and call.runtime.shelf.get("page", token[1], caller_digest(call))
    packed, _, result = thing.value.partition(b"\n") if thing else (b"", b"", b"")
    if not token or not packed or (snapshot := Snapshot.unpack(packed)).tool != use.tool.key:
        raise Malformed("this `_page` has expired, or is not this caller's; call again without it")
    use.arguments = arguments.complete(use.tool, snapshot.arguments, call.user, with_defaults=False)
    use.page = StoredPage(token[1], int(token[2]), unpack_result(result))


def id_in_path(call: Call) -> str:
    given = call.target.path[1:]
    return given if _STORED_ID.fullmatch(given) else ""


async def _recall_approval(call: Call) -> None:
    entry = await call.runtime.ledger.get(id_in_path(call))
    if entry is None or entry.scope != caller_digest(call) or entry.kind == "keyed":
        raise Refusal("NOT_FOUND", "This caller has no such approval. It may have expired.")
    if not entry.snapshot:
        raise expired()
    snapshot = Snapshot.unpack(entry.snapshot)
    call.stated = Stated(user=call.stated.user, **snapshot.stated)
    call.use = use = ToolUse(call.runtime.catalog.named(snapshot.tool), snapshot.arguments)
    use.asked_about = entry
    doors.aim(call, use)


def expired() -> Refusal:
    return Refusal.denied("approval", "APPROVAL_EXPIRED", "The approval expired, and the call was not sent.")


def failure_named(call: Call) -> Snapshot:
    if thing := call.runtime.shelf.get("resume", id_in_path(call), caller_digest(call)):
        return Snapshot.unpack(thing.value)
    raise no_such_failure()


def no_such_failure() -> Refusal:
    return Refusal("NOT_FOUND", "This caller has no such failed call. It may have expired, or been resumed.")


def _recall_failure(call: Call) -> None:
    snapshot = failure_named(call)
    tool = call.runtime.catalog.named(snapshot.tool)
    if not snapshot.resumes_left or not tool.settings.resumes:
        raise Refusal.denied("action", "RESUMES_USED_UP", "This call cannot be resumed again.")
    edits = doors.given_in(call.body)
    if list(edits) == ["arguments"] and "arguments" not in tool.properties | snapshot.arguments:
        edits = json_text.object_at(edits, "arguments")
    merged = snapshot.arguments | edits
    use = ToolUse(tool, {name: each for name, each in merged.items() if edits.get(name, True) is not None})
    use.resumed = Resumed(id_in_path(call), snapshot, use.arguments != snapshot.arguments)
    use.flags = ["duplicate"] if snapshot.may_have_run else []
    doors.begin(call, use)
