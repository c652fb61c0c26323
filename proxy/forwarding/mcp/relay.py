"""Sends a message to a proxied MCP server, and passes the server's messages on, through the guards."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from aiohttp import web
from multidict import CIMultiDict

from adapters import json_text
from adapters.connectors.contract import Result
from adapters.errors import Malformed
from adapters.framing import sse
from adapters.framing.content_coding import Decoder
from adapters.framing.json_lines import JsonLines
from adapters.json_text import JsonObject
from adapters.tools import tool_results
from proxy.config.sections.routing import Timeouts
from proxy.core.attempt import Attempt, ToolAttempt
from proxy.core.definitions import Page, ToolDefinitions
from proxy.core.feature import ResultBody
from proxy.core.flow import Flow
from proxy.core.upstream import Upstream
from proxy.forwarding.mcp import listing, sessions
from proxy.forwarding.mcp.actions import is_listening
from proxy.forwarding.relay import commit, response_headers
from proxy.forwarding.sending import Outgoing, as_inspected, send_once
from proxy.forwarding.tools.connectors import effect_of, mcp_scope, stdio_headers
from proxy.forwarding.tools.results import announce, announce_body, announce_unread, check_reply
from proxy.forwarding.user_credentials import holder
from proxy.http.headers import forget_old_body
from proxy.http.target import Target
from proxy.reporting.scrubbing import scrub_ahead
from proxy.threads.offload import run_in_thread, size_of
from proxy.upstream.client import Exchange, UpstreamError

_DRAIN_CHECK_INTERVAL = 0.5
_MAX_BUFFERED = 64 * 1024
_ABOUT_ONE_MESSAGE = ("content-encoding", "content-digest", "idempotency-key", "mcp-method", "mcp-name")
_PINNED_MEMBERS = frozenset({"tools", "instructions"})
_HANDSHAKES = ("initialize", "server/discover")
_UNMASKED_METHODS = (*_HANDSHAKES, "tools/list")
"""The methods whose results are not masked. A schema with a masked example in it might no longer be valid."""


class OwnSession(NamedTuple):
    """The session of a client that has it with Sidegate, and not with the server. It is in `flow.state`."""

    follow: Callable[[int, CIMultiDict[str]], Awaitable[None]]
    """Learns the response's status, and puts the client's session id into its headers."""
    edit: Callable[[JsonObject], Awaitable[JsonObject]]
    """Returns the request's result as the client gets it."""


async def relay_message(
    flow: Flow, attempt: Attempt, sent: CIMultiDict[str], timeouts: Timeouts
) -> web.StreamResponse:
    """Sends the attempt's message with these headers, and returns the server's response."""
    server, progress, method = attempt.server, attempt.progress, flow.inbound.method
    as_inspected(sent, attempt.body)
    if server.handle.bridge:
        sent.update(stdio_headers(flow, server, mcp_scope(flow), flow.tool))

    def send(target: str) -> Awaitable[Exchange]:
        return send_once(
            flow, attempt, Outgoing(method, target, sent, attempt.body, flow.route.headers.api_keys, timeouts)
        )

    def note_not_sent() -> None:
        progress.is_sent = False

    target = str(Target(server.handle.endpoint or "/", flow.route.target.query))
    try:
        exchange = await server.handle.deliver(
            method, target, send, note_not_sent, effect=effect_of(progress)
        )
        progress.status = exchange.status
        return await _Relay(flow, attempt, exchange).run()
    except asyncio.CancelledError:
        if flow.stopped_by and progress.is_sent and not attempt.has_replied and "Mcp-Session-Id" in sent:
            _cancel_at_the_server(flow, attempt.server, target, sent)
        raise


def _cancel_at_the_server(flow: Flow, server: Upstream, target: str, sent: CIMultiDict[str]) -> None:
    """Cancels a request that was stopped, which its client can no longer do."""
    handle, mcp, interceptor = server.handle, flow.route.mcp, flow.plan.interceptor
    if not (handle.mcp and mcp and mcp.message.is_request) or (interceptor and interceptor.is_replaying):
        return
    headers = CIMultiDict(each for each in sent.items() if each[0].lower() not in _ABOUT_ONE_MESSAGE)
    keys, limit = flow.route.headers.api_keys, flow.plan.bounds.body
    authenticate = partial(server.credentials.apply, caller=holder(flow), callers_keys=keys)

    def post(method: str, _: dict[str, str], body: bytes) -> Awaitable[Result]:
        return handle.fetch(authenticate, server.settings.timeouts, method, target, headers, body, limit)

    handle.mcp.cancel(post, mcp.message.id)


class _Relay:
    """The response of a proxied server to one message."""

    def __init__(self, flow: Flow, attempt: Attempt, exchange: Exchange) -> None:
        assert flow.route.mcp is not None
        self._flow, self._attempt, self._exchange = flow, attempt, exchange
        self._message, self._session = flow.route.mcp.message, flow.route.mcp.session
        self._call = attempt if isinstance(attempt, ToolAttempt) else None
        self._outgoing = response_headers(flow, attempt.server, exchange.headers, flow.route.target)
        self._buffered = bytearray()

    async def run(self) -> web.StreamResponse:
        status, progress, limit = self._exchange.status, self._attempt.progress, self._flow.plan.bounds.event
        definitions = self._flow.plan.definitions
        if 300 <= status < 400 and definitions and definitions.is_pinned(self._attempt.server):
            raise UpstreamError(f"answered {status}")  # Its body would pass unread, and a client may take it.
        await self._follow_session()
        if self._call and tool_results.is_refusal(status):
            self._call.is_unfinished = True  # The transport refused it, so the tool never saw it.
        media_type = self._outgoing.get("Content-Type", "").lower()
        response: web.StreamResponse
        if status < 300 and media_type.startswith("text/event-stream"):
            if self._call:  # The result may come later, on a stream that resumes this one.
                await announce_unread(self._flow, self._call)
            response = await self._relay_events(sse.Framer(limit))
        elif media_type.startswith("application/json") and self._is_open_subscription():
            self._outgoing["Content-Type"] = "text/event-stream"
            response = await self._relay_events(JsonLines(limit))
        else:
            response = await self._relay_whole()
        if self._call and not (progress.content or self._call.is_unfinished):
            progress.content = "missing"
        progress.is_complete = True
        return response

    async def _follow_session(self) -> None:
        flow, status, begun = self._flow, self._exchange.status, self._outgoing.get("Mcp-Session-Id")
        if own := flow.state.get(OwnSession):
            await own.follow(status, self._outgoing)
            return
        if begun and begun != self._session and status < 300:
            await sessions.bind(flow, "session", begun)
        if self._session and (status == 404 or (flow.inbound.method == "DELETE" and status < 300)):
            await sessions.end(flow, self._session)

    def _is_open_subscription(self) -> bool:
        has_no_length = "Content-Length" not in self._exchange.headers
        return (
            self._message.method == "subscriptions/listen" and self._exchange.status == 200 and has_no_length
        )

    async def _relay_whole(self) -> web.Response:
        flow, outgoing, status = self._flow, self._outgoing, self._exchange.status
        body = await self._exchange.read_all(flow.plan.bounds.body)
        if body and status < 300 and (self._message.may_get_response or flow.inbound.method == "GET"):
            if (edited := await self._guarded(flow.decoded(body, outgoing))) is not None:
                body = edited
                forget_old_body(outgoing)
        elif body:
            await announce_body(flow, self._attempt, body, outgoing)
            masker = flow.plan.redactor.result_masker(flow, self._attempt)
            body = await run_in_thread(size_of(body, outgoing), partial(masker.body, body, outgoing))
        return web.Response(status=status, headers=outgoing, body=body)

    async def _relay_events(self, framer: sse.Framer | JsonLines) -> web.StreamResponse:
        flow, exchange, can_resume = self._flow, self._exchange, False
        decoder = Decoder(self._outgoing.get("Content-Encoding", ""), flow.plan.bounds.body)
        forget_old_body(self._outgoing)
        if self._message.method != "tools/list":  # A list's headers wait for it, to name the hidden tools.
            await self._write(b"")
        if listens := is_listening(flow):
            exchange.mark_started()
            self._attempt.progress.content = "success"  # Either side ends it by leaving.
        # Silence is no fault in a stream of notifications, and a drain does not wait for its end.
        while (chunk := await exchange.read(_DRAIN_CHECK_INTERVAL if listens else None)) != b"":
            if listens and flow.plan.host.draining.is_set():
                return await self._write(b"")
            for event in framer.feed(decoder.feed(chunk or b"")):
                exchange.mark_started()
                can_resume |= event.raw.startswith(b"id:") or b"\nid:" in event.raw
                await self._pass_on(event)
        if last := framer.finish():
            await self._pass_on(last)
        if self._message.is_request and not (self._attempt.has_replied or can_resume or listens):
            raise UpstreamError("ended its stream without an answer")
        return await self._write(b"")

    async def _pass_on(self, event: sse.Event) -> None:
        edited = await self._guarded(event.data) if event.data.strip() else None
        data = event.raw if edited is None else event.with_data(edited)
        if (
            self._flow.downstream.stream is None
            and not event.data.strip()
            and len(self._buffered) < _MAX_BUFFERED
        ):
            self._buffered += data
        else:
            await self._write(data)

    async def _write(self, data: bytes) -> web.StreamResponse:
        caller, data = self._flow.downstream, bytes(self._buffered) + data
        self._buffered.clear()
        try:
            if caller.stream is None:
                await commit(self._flow, self._attempt, self._outgoing)
            if data and caller.is_attended:
                await caller.write(data, self._attempt.server.settings.timeouts.idle)
        except ConnectionError:
            if not self._flow.facts.is_result_kept:  # A stored result is still read, for a repeat.
                raise
            caller.is_attended = False
        assert caller.stream is not None
        return caller.stream

    async def _guarded(self, data: bytes) -> bytes | None:
        """Returns the edited message, or None if it may pass as it is.

        A resumed stream can hold any result, so a message's shape says what it is.
        """
        flow, attempt, redactor = self._flow, self._attempt, self._flow.plan.redactor
        given = json_text.parse_object(data, allow_non_finite=True)
        message, result = given, json_text.object_at(given, "result")
        if flow.plan.definitions:
            self._watch(flow.plan.definitions, given, result)
        if result:
            message = given | {"result": await self._filtered(result, given.get("id") == self._message.id)}
            if isinstance(
                task := json_text.object_at(result, "task").get("taskId") or result.get("taskId"), str
            ):
                await sessions.bind(flow, "task", task)
        is_reply = "method" not in given and flow.inbound.method == "POST"
        if is_reply and self._call:
            await self._note_result(self._call, given, len(data))
        elif is_reply:
            attempt.progress.content = "failure" if "error" in given else "success"
        if not (result and self._message.method in _UNMASKED_METHODS):
            whole = message
            await announce(flow, attempt, lambda: ResultBody(whole, len(data), is_mcp=True))
            if redactor.masks_results(flow, attempt.permit):
                masker = redactor.result_masker(flow, attempt)
                message = await run_in_thread(
                    len(data), lambda: masker.message(masker.message_without_fields(whole))
                )
        attempt.has_replied |= is_reply
        edited = data if message == given else json_text.dump(message)
        if "error" in given or result.get("isError"):  # It may quote the key that Sidegate added.
            edited = flow.scrubber.without_secrets(edited)
        return None if edited == data else edited

    def _watch(self, definitions: ToolDefinitions, message: JsonObject, result: JsonObject) -> None:
        server = self._attempt.server
        if message.get("method") == "notifications/tools/list_changed":
            definitions.note_list_changed(server)
        if definitions.is_pinned(server):  # Some clients would read `Tools` as the list.
            json_text.reject_case_variants(message, frozenset({"result"}))
            if not (self._call and message.get("id") == self._message.id):
                json_text.reject_case_variants(result, _PINNED_MEMBERS)

    async def _filtered(self, result: JsonObject, is_own: bool) -> JsonObject:
        """Returns a result without what the caller may not see. `is_own` says that it has this request's id.

        A client goes by the id, so a server can answer a request for a list on the stream of a call.
        """
        flow, server, shown = self._flow, self._attempt.server, dict(result)
        method = self._message.method if is_own else None
        definitions, instructions = flow.plan.definitions, result.get("instructions")
        is_handshake = method in _HANDSHAKES or (instructions is not None and not is_own)
        if (
            definitions
            and is_handshake
            and not await definitions.allows_instructions(flow, server, instructions)
        ):
            del shown["instructions"]
        for key in [key for key in listing.LISTS if key in result and not (self._call and is_own)]:
            if not isinstance(result[key], list):
                raise Malformed(f"its {key!r} is not a list")
            if key == "tools" and definitions:
                # Nothing says which page a resumed stream brings.
                cursor = self._message.params.get("cursor") if method == "tools/list" else "?"
                page = Page(cursor, result.get("nextCursor"), is_relayed=True)
                await definitions.note_list(flow, server, result[key], page)
            shown[key] = await listing.filtered(flow, server.name, key, result[key])
        if "cacheScope" in result:  # What one caller may see is no guide to another.
            shown["cacheScope"] = "private"
        return await own.edit(shown) if is_own and (own := flow.state.get(OwnSession)) else shown

    async def _note_result(self, call: ToolAttempt, reply: JsonObject, size: int) -> None:
        flow, result = self._flow, json_text.object_at(reply, "result")
        if result.get("resultType") == "input_required":  # The same call comes again, with the input.
            call.is_unfinished, call.progress.content = True, "success"
            return
        kept = {key: reply[key] for key in ("result", "error") if key in reply}
        call.result = Result(200, [], flow.scrubber.without_secrets(json_text.dump(kept)))
        if "task" in result or result.get("resultType") == "task":
            call.progress.content = "success"
        else:
            check_reply(flow, call, reply)
        if call.request.tool.settings.audit == "full":
            await scrub_ahead(flow, call.data, size)
