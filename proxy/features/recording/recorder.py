"""Records what upstreams send, or responds in their place. All the rest of a request is as usual."""

import base64
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, cast

from multidict import CIMultiDict, CIMultiDictProxy

from adapters import json_text
from adapters.connectors.contract import Result
from adapters.errors import Malformed, Unreadable
from adapters.formats.resources import resumable
from adapters.framing import sse
from adapters.framing.base import Framing
from adapters.json_text import JsonObject
from adapters.tools import tool_results
from proxy.config.sections.routing import Timeouts
from proxy.core.attempt import Attempt, ModelAttempt, ToolAttempt
from proxy.core.feature import Feature
from proxy.core.flow import Flow
from proxy.core.ports import Interceptor
from proxy.core.request import PassthroughRequest
from proxy.errors import ProxyError
from proxy.features.recording import bodies
from proxy.features.recording.cassette import Cassette, RecordedResponse, RequestKey
from proxy.features.recording.redacting import ResponseRedactor, request_key
from proxy.forwarding.mcp.actions import is_listening
from proxy.upstream import redirects
from proxy.upstream.client import Exchange, UpstreamError

log = logging.getLogger(__name__)

_KEPT_HEADERS = ("Content-Type", "Retry-After", "Location", "Link", resumable.STATUS)
_SESSION = "Mcp-Session-Id"


class Recorder(Feature, Interceptor):
    """The interceptor that writes upstreams' responses to a cassette, or replays them from it."""

    def __init__(self, cassette: Cassette) -> None:
        self._cassette, self.is_replaying = cassette, cassette.is_replaying

    async def connect(self, flow: Flow, attempt: Attempt, timeouts: Timeouts) -> Exchange:
        key = request_key(flow, attempt, self._cassette)
        if not self._cassette.is_replaying:
            exchange = await attempt.server.handle.connect(timeouts)
            if (api := getattr(flow.route, "api", None)) and not api[0].is_recordable:
                return exchange
            return cast(
                Exchange,
                _RecordedExchange(exchange, flow, attempt, partial(self._record, flow, attempt, key)),
            )
        if is_listening(flow):
            return cast(Exchange, _ReplayedExchange(RecordedResponse(405, {}, "")))
        found = self._cassette.response_to(key, may_differ=_may_differ(flow))
        if mcp := flow.route.mcp:
            returned = found.headers | ({_SESSION: os.urandom(16).hex()} if _SESSION in found.headers else {})
            body = bodies.edited(
                found.body,
                returned.get("Content-Type", ""),
                lambda each: bodies.with_id(each, mcp.message.id),
            )
            found = RecordedResponse(found.status, returned, body)
        return cast(Exchange, _ReplayedExchange(found, _binary_framing(attempt, found.headers)))

    async def invoke(self, flow: Flow, attempt: ToolAttempt, run: Callable[[], Awaitable[Result]]) -> Result:
        key = request_key(flow, attempt, self._cassette)
        if self._cassette.is_replaying:
            found = self._cassette.response_to(key, may_differ=_may_differ(flow))
            attempt.progress.is_sent = True
            return Result(found.status, list(found.headers.items()), found.body.encode(errors="replace"))
        self._record(flow, attempt, key, result := await run())
        return result

    async def list_tools(self, flow: Flow, server: str, run: Callable[[], Awaitable[list[Any]]]) -> list[Any]:
        key = RequestKey(server, "its tools", "")
        if self._cassette.is_replaying:
            try:
                return list(json_text.parse(self._cassette.response_to(key).body))
            except ProxyError as error:
                raise UpstreamError(error.message) from None
        self._record(flow, None, key, Result(200, [], json_text.dump(tools := await run())))
        return tools

    def as_recorded(self, flow: Flow, definition: JsonObject) -> JsonObject:
        return cast(JsonObject, ResponseRedactor(flow, None).redacted(definition))

    def _record(self, flow: Flow, attempt: Attempt | None, key: RequestKey, result: Result) -> None:
        returned, redactor = CIMultiDict(result.headers), ResponseRedactor(flow, attempt)
        content_type = returned.get("Content-Type", "")
        is_of_a_model = isinstance(attempt, ModelAttempt)
        is_vectors = (
            isinstance(attempt, ModelAttempt)
            and attempt.request.format.purpose == "embed"
            and result.status == 200
        )
        about: dict[str, str] = {}
        text: str | None
        try:
            body = flow.decoded(result.body, returned)
            if framing := _binary_framing(attempt, returned):
                body, content_type = bodies.reframed(body, framing, sse.EVENTS), sse.EVENTS.media_type
            if (
                isinstance(attempt, ModelAttempt)
                and attempt.request.format.is_metered
                and result.status < 300
            ):
                from proxy.features.recording.media import recorded

                text, about = recorded(flow, attempt, body, returned)
            elif (text := tool_results.text_of(body, content_type)) is None:
                raise Malformed("it is not text, so it cannot be redacted")
            elif flow.facts.batch:  # Its texts are those of different responses, and not pieces of one.
                text = bodies.edited_lines(text, redactor.redacted)
            elif not is_vectors:
                text = bodies.edited(text, content_type, redactor.redacted, joins_pieces=is_of_a_model)
        except Unreadable as error:
            log.warning("The answer to %s is not recorded: %s.", flow.id, error)
            return
        of_an_error = attempt.candidate.format.error_code_header if isinstance(attempt, ModelAttempt) else ""
        names = (*_KEPT_HEADERS, of_an_error)
        kept = {name: redactor.text(returned[name]) for name in names if name in returned} | about
        if resumable.URL in returned:  # The real one would let any reader of the cassette upload.
            kept[resumable.URL] = f"/upload?{resumable.session_query('recorded')}"
        if "charset" in content_type.lower():
            kept["Content-Type"] = f"{content_type.partition(';')[0]}; charset=utf-8"
        self._cassette.record(
            key,
            RecordedResponse(result.status, kept | ({_SESSION: ""} if _SESSION in returned else {}), text),
        )


def _binary_framing(attempt: Attempt | None, headers: Mapping[str, str]) -> Framing | None:
    """Returns the framing of a model's response, if that is a stream which is not text."""
    framing = attempt.candidate.format.framing if isinstance(attempt, ModelAttempt) else sse.EVENTS
    is_binary = framing is not sse.EVENTS and headers.get("Content-Type", "").startswith(framing.media_type)
    return framing if is_binary else None


def _may_differ(flow: Flow) -> bool:
    """Returns whether a changed request may get the recorded response. A prompt or write may hold a date."""
    return flow.tool is None or flow.tool.is_write


class _RecordedExchange:
    """An `Exchange` whose response flows as usual, and is recorded when it is closed."""

    def __init__(
        self, exchange: Exchange, flow: Flow, attempt: Attempt, record: Callable[[Result], None]
    ) -> None:
        is_endless = is_listening(flow) or (
            isinstance(flow.request, PassthroughRequest) and flow.request.is_websocket
        )
        self._exchange, self._flow, self._attempt, self._record = exchange, flow, attempt, record
        self._body: bytearray | None = None if is_endless else bytearray()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._exchange, name)

    async def read(self, seconds: float | None = None) -> bytes | None:
        return self._kept(await self._exchange.read(seconds))

    async def read_all(self, limit: int) -> bytes | None:
        return self._kept(await self._exchange.read_all(limit))

    def _kept(self, chunk: bytes | None) -> bytes | None:
        if chunk and self._body is not None:
            self._body += chunk
            self._body = self._body if len(self._body) <= self._flow.plan.bounds.body else None
        return chunk

    def close(self) -> None:
        exchange, body, self._body, route = self._exchange, self._body, None, self._flow.route
        exchange.close()
        if exchange.status in redirects.STATUSES and (
            (route.mcp and route.upstream) or not self._attempt.progress.is_sent
        ):
            return  # The response that it leads to is recorded.
        if exchange.status == 401 and not self._attempt.progress.is_sent:
            return  # It is sent again with a new token.
        # A part of a response is not recorded, since half of a value would not be recognised.
        if body is not None and exchange.status and (exchange.is_all_here or self._flow.outcome == "ok"):
            self._record(Result(exchange.status, list(exchange.headers.items()), bytes(body)))


class _ReplayedExchange:
    """An `Exchange` without a connection."""

    is_all_here = has_started = True

    def __init__(self, recorded: RecordedResponse, framing: Framing | None = None) -> None:
        body, headers = recorded.body.encode(errors="replace"), CIMultiDict(recorded.headers)
        if headers.pop(bodies.IN_BASE64, None):
            body = base64.b64decode(body)
        self._body = bodies.reframed(body, sse.EVENTS, framing) if framing else body
        self.status = recorded.status
        self.headers = CIMultiDictProxy(headers)

    async def send(self, *_: object) -> None:
        """Sends nothing."""

    async def read(self, _: float | None = None) -> bytes:
        body, self._body = self._body, b""
        return body

    read_all = read

    def mark_started(self) -> None:
        """Does nothing, since no timeout applies."""

    def close(self) -> None:
        """Does nothing, since nothing is held."""
