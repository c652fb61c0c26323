"""Turns a call into what is stored of it, and says whose it is."""

from adapters.http_requests import HttpRequest
from adapters.json_text import JsonObject
from proxy.call import Call, ToolUse
from proxy.identity.agents import sidegate_key_in
from proxy.stages.caller import caller_digest
from proxy.stages.secret_arguments import marks_of
from proxy.tools.snapshot import Snapshot, fingerprint

TAKEN_FROM_THE_LIVE_REQUEST = ("cookie", "traceparent", "tracestate")
_NOT_EXTRA = ("name", "arguments", "_meta", "inputResponses", "requestState")
_STATED = ("session", "task", "intent", "labels")


def own_keys(call: Call) -> list[tuple[str, str]]:
    """The caller's credentials for the tool's upstream. MCP forbids `/mcp` to pass any on."""
    if (
        call.own_door == "mcp"
        or not call.upstream_name
        or not call.upstream.settings.takes_callers_credentials
    ):
        return []
    return [each for each in call.headers.api_keys if not sidegate_key_in(each[1])]


def credentials(call: Call) -> list[str]:
    cookies = [] if call.own_door else call.headers.end_to_end.getall("Cookie", [])
    return [value for _, value in own_keys(call)] + cookies


def identity_of(call: Call, use: ToolUse, *, as_resumed: bool = True) -> str:
    """Equal for identical calls, at any door."""
    # Where nothing vouches for the user, the service tells people apart by their credentials.
    whose = [] if call.user.trusted and call.user.id else credentials(call)
    resumed = use.resumed if as_resumed else None
    again = [resumed.id, resumed.snapshot.resumes_left] if resumed and not resumed.is_a_repeat else None
    extras: JsonObject = {}
    if call.mcp and not call.own_door:  # A proxied message is sent as it now is, so all of it must match.
        extras = {name: each for name, each in call.mcp.message.params.items() if name not in _NOT_EXTRA}
        extras |= {"?": call.target.query} if call.target.query else {}
    if use.tool.is_built_in:  # The same arguments mean something else in another session.
        extras = {"session": call.stated.session if use.arguments.get("kind") == "session" else None}
    return fingerprint(use.tool.key, use.arguments, call.method == "HEAD", whose, again, extras)


def mcp_scope(call: Call, stated_session: str | None = None) -> str:
    """Whose state an MCP server may keep between calls that come without a session of its own."""
    session = call.mcp.session if call.mcp and call.own_door else call.approved_in_session
    return fingerprint(caller_digest(call), session, stated_session or call.stated.session)


def as_it_came(call: Call) -> HttpRequest:
    headers = [
        each for each in call.headers.end_to_end.items() if each[0].lower() not in TAKEN_FROM_THE_LIVE_REQUEST
    ]
    return HttpRequest(call.method, call.target.path, call.target.query, headers, call.body)


def snapshot_of(call: Call, use: ToolUse) -> Snapshot:
    """All that is needed to judge the call again and to send it, with its caller gone."""
    user, settings = call.user, use.tool.settings
    is_raw = settings.request is not None and use.request is None and call.model is None
    return Snapshot(
        tool=use.tool.key,
        arguments=use.arguments,
        request_id=call.id,
        tool_digest=use.tool.digest,
        request=as_it_came(call) if is_raw else use.request,
        key=use.upstream_key,
        agent=call.agent,
        user=user.id,
        tenant=user.tenant,
        is_trusted=user.trusted,
        claims=user.claims if user.verified else None,
        stated={name: getattr(call.stated, name) for name in ("tenant", *_STATED)},
        flags=[*use.flags, *sorted(call.taint.flags)],
        findings=sorted(call.taint.findings),
        flag_sources=call.taint.stored_sources(),
        proposed_by=call.proposed_by,
        door=call.door_name,
        mcp_session=call.mcp.session if call.mcp and call.own_door else None,
        traceparent=call.traceparent,
        sensitive=sorted(marks_of(call, use.tool).secret),
        approvers=settings.approvers.model_dump() if settings.approvers else None,
        resumes=use.resumed.id if use.resumed else None,
        turn_id=call.turn_id,
    )
