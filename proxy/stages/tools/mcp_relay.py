"""Passes a proxied MCP server's messages on, through the guards."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from aiohttp import web
from multidict import CIMultiDict

from adapters import content_coding, json_text, tool_results
from adapters.connectors.contract import Result
from adapters.errors import Malformed
from adapters.framing import sse
from adapters.framing.json_lines import JsonLines
from adapters.json_text import JsonObject
from proxy.call import Call, McpExchange, ToolUse
from proxy.features.breakers.breaker import CallResult
from proxy.http import downstream
from proxy.http.headers import forget_old_body
from proxy.stages import relay
from proxy.stages.data.record_scrubbing import scrub_ahead
from proxy.stages.data.results import ResultGuard, screen_body, screen_message
from proxy.stages.tools import listing, mcp_sessions, results
from proxy.threads.offload import run_in_thread, size_of
from proxy.upstream.client import Exchange, UpstreamError

_LOOK_UP_EVERY = 0.5
_MAX_HELD = 64 * 1024
_DESCRIBING = ("initialize", "server/discover", "tools/list")
"""A schema with a masked example in it might no longer be one."""


async def inspect(
    call: Call, mcp: McpExchange, answer: Exchange, outgoing: CIMultiDict[str]
) -> web.StreamResponse:
    if (session := outgoing.get("Mcp-Session-Id")) and session != mcp.session and answer.status < 300:
        await mcp_sessions.keep(call, "session", session)
    if mcp.session and (answer.status == 404 or (call.method == "DELETE" and answer.status < 300)):
        await mcp_sessions.end(call, mcp.session)
    if call.use and tool_results.is_refusal(answer.status):
        call.use.is_unfinished = True  # Refused by the transport, so the tool never saw it.
    response: web.StreamResponse
    media_type, limit = outgoing.get("Content-Type", "").lower(), call.runtime.config.bounds.event
    if answer.status < 300 and media_type.startswith("text/event-stream"):
        response = await _events(call, mcp, answer, outgoing, sse.Framer(limit))
    elif media_type.startswith("application/json") and _is_open_subscription(mcp, answer):
        outgoing["Content-Type"] = "text/event-stream"
        response = await _events(call, mcp, answer, outgoing, JsonLines(limit))
    else:
        response = await _whole(call, mcp, answer, outgoing)
    if call.outcome == "abandoned":
        is_lost = call.use and call.is_sent and not call.use.is_unfinished and not call.may_be_repeated
        call.outcome = "unknown" if is_lost else "ok" if answer.status < 400 else "failed"
    call.status, call.verdict = answer.status, CallResult.of_status(answer.status)
    return response


def _is_open_subscription(mcp: McpExchange, answer: Exchange) -> bool:
    has_no_length = "Content-Length" not in answer.headers
    return mcp.message.method == "subscriptions/listen" and answer.status == 200 and has_no_length


async def _whole(call: Call, mcp: McpExchange, answer: Exchange, outgoing: CIMultiDict[str]) -> web.Response:
    limit = call.runtime.config.bounds.body
    body = await answer.read_all(limit)
    if body and answer.status < 300 and (mcp.message.may_be_answered or call.method == "GET"):
        decoded = call.decoded(body, outgoing)
        if (edited := await _guarded(call, mcp, decoded)) is not None:
            body = edited
            forget_old_body(outgoing)
    elif body:
        await screen_body(call, body, outgoing)
        body = await run_in_thread(size_of(body, outgoing), partial(ResultGuard(call).body, body, outgoing))
    return web.Response(status=answer.status, headers=outgoing, body=body)


async def _events(
    call: Call,
    mcp: McpExchange,
    answer: Exchange,
    outgoing: CIMultiDict[str],
    framer: sse.Framer | JsonLines,
) -> web.StreamResponse:
    decoder = content_coding.Decoder(outgoing.get("Content-Encoding", ""), call.runtime.config.bounds.body)
    forget_old_body(outgoing)
    can_resume = False
    held = bytearray()

    async def write(data: bytes) -> web.StreamResponse:
        if call.stream is None:
            with _even_if_the_caller_left(call):
                await relay.open_stream(call, answer, outgoing)
        assert call.stream is not None
        data = bytes(held) + data
        held.clear()
        if data and call.is_attended:
            with _even_if_the_caller_left(call):
                await downstream.write(call.request, call.stream, data, call.upstream.settings.timeouts.idle)
        return call.stream

    if (
        mcp.message.method != "tools/list"
    ):  # A list's headers wait for it, to name the tools that were hidden.
        await write(b"")
    is_listening = call.is_listening
    if is_listening:
        answer.mark_started()
        call.outcome = "ok"  # Either side ends it by leaving.

    async def pass_on(event: sse.Event) -> None:
        edited = await _guarded(call, mcp, event.data) if event.data.strip() else None
        data = event.raw if edited is None else event.with_data(edited)
        if call.stream is None and not event.data.strip() and len(held) < _MAX_HELD:
            held.extend(data)
        else:
            await write(data)

    # Silence is no fault in a stream of notifications, and a drain does not wait for its end.
    while (chunk := await answer.read(_LOOK_UP_EVERY if is_listening else None)) != b"":
        if is_listening and call.runtime.draining.is_set():
            return await write(b"")
        for event in framer.feed(decoder.feed(chunk or b"")):
            answer.mark_started()
            can_resume |= event.raw.startswith(b"id:") or b"\nid:" in event.raw
            await pass_on(event)
    if last := framer.finish():
        await pass_on(last)
    if mcp.message.is_request and not (mcp.is_answered or can_resume or is_listening):
        raise UpstreamError("ended its stream without an answer")
    return await write(b"")


@contextmanager
def _even_if_the_caller_left(call: Call) -> Iterator[None]:
    """The result of a call in the ledger is still wanted, for its repeat."""
    try:
        yield
    except ConnectionError:
        if not (call.use and call.use.entry):
            raise
        call.is_attended = False


async def _guarded(call: Call, mcp: McpExchange, data: bytes) -> bytes | None:
    """None if it may pass as it is. A resumed stream can hold any result, so its shape says what it is."""
    given = json_text.parse_object(data, allow_non_finite=True)
    message, result = given, json_text.object_at(given, "result")
    if result:
        message = given | {"result": await _filtered(call, result)}
        task = json_text.object_at(result, "task").get("taskId") or result.get("taskId")
        if isinstance(task, str):
            await mcp_sessions.keep(call, "task", task)
    is_answer = "method" not in given and call.method == "POST"
    if is_answer and call.use:
        _note_result(call, call.use, given)
        if call.use.tool.settings.audit == "full":
            await scrub_ahead(call, call.use.data, len(data))
    elif is_answer:
        call.outcome = "failed" if "error" in given else "ok"
    if not (result and mcp.message.method in _DESCRIBING):
        await screen_message(call, message, len(data))
        if call.guards_results:
            guard, whole = ResultGuard(call), message
            message = await run_in_thread(
                len(data), lambda: guard.message(guard.message_without_fields(whole))
            )
    mcp.is_answered |= is_answer
    edited = data if message == given else json_text.dump(message)
    if "error" in given or result.get("isError"):  # It may quote the key that we added.
        edited = call.runtime.scrubber.without_secrets(edited)
    return None if edited == data else edited


async def _filtered(call: Call, result: JsonObject) -> JsonObject:
    shown = dict(result)
    for key in listing.LISTS if call.use is None else ():
        if key in result:
            if not isinstance(result[key], list):
                raise Malformed(f"its {key!r} is not a list")
            shown[key] = await listing.filtered(call, key, result[key])
    if "cacheScope" in result:  # What one caller may see is no guide to another.
        shown["cacheScope"] = "private"
    return shown


def _note_result(call: Call, use: ToolUse, reply: JsonObject) -> None:
    result = json_text.object_at(reply, "result")
    if result.get("resultType") == "input_required":  # The same call comes again, with the answers.
        use.is_unfinished, call.outcome = True, "ok"
        return
    kept = {key: reply[key] for key in ("result", "error") if key in reply}
    use.result = Result(200, [], call.runtime.scrubber.without_secrets(json_text.dump(kept)))
    if "task" in result or result.get("resultType") == "task":
        call.outcome = "ok"
    else:
        results.check_reply(call, use, reply)
