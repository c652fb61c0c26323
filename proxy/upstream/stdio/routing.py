"""Sorts the one output of a stdio server into the many streams that Streamable HTTP has."""

import asyncio
import itertools
import secrets
import time
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

from adapters.errors import Unreadable
from adapters.json_text import JsonObject, dump, parse_object
from adapters.mcp.messages import INTERNAL_ERROR, INVALID_REQUEST, NO_SUCH_METHOD
from proxy.upstream.stdio.process import Launch, Process

MAX_IN_FLIGHT = 256
MAX_HELD = 64
"""The number of messages that are kept for a session's GET stream while it has none."""
MIN_BACKLOG = 8 * 1024**2
"""The bytes that a stream may fall behind. uvloop can read that much before any writer has had a turn."""

_LEAVING_NO_STATE = {"initialize", "server/discover", "ping"}
_LEAVING_NO_STATE |= {"tools/list", "prompts/list", "resources/list", "resources/templates/list"}
_CANCELLED = "notifications/cancelled"
_PROGRESS = "notifications/progress"
_LOG = "notifications/message"
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_LOG_LEVEL = "io.modelcontextprotocol/logLevel"


class Declined(Exception):
    """The bridge refused a message, and passed it to no process."""

    def __init__(self, status: int, code: int, text: str, retry_after: int | None = None) -> None:
        super().__init__(text)
        self.retry_after = retry_after
        self.status = status
        self.code = code

    @classmethod
    def invalid(cls, text: str, status: int = 400) -> "Declined":
        return cls(status, INVALID_REQUEST, text)

    @classmethod
    def unavailable(cls, text: str) -> "Declined":
        return cls(503, INTERNAL_ERROR, text)

    @classmethod
    def busy(cls, text: str, retry_after: int = 1) -> "Declined":
        """Returns a refusal for one of the sidecar's own bounds, which is no fault of the server."""
        return cls(503, INTERNAL_ERROR, text, retry_after)


class StreamBroken(Exception):
    """A stream lost its process or a message, so what became of its request is unknown."""


class Message(NamedTuple):
    """One JSON-RPC message from a process, encoded for an HTTP response."""

    data: bytes
    is_response: bool
    error_code: object = None
    """The code of an error response, or None for any other message."""

    @classmethod
    def of(cls, message: JsonObject) -> "Message":
        # It is written anew, since a carriage return between tokens is fine in a line but splits an event.
        code = member(message, "error").get("code", 0) if message.get("error") else None
        return cls(dump(message), "method" not in message, code)


def member(parent: JsonObject, *path: str) -> JsonObject:
    """Returns the object at `path`, or a new empty one if there is none."""
    for key in path:
        child = parent.get(key)
        parent = child if isinstance(child, dict) else {}
    return parent


def error_response(request_id: Any, code: int, text: str) -> JsonObject:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": text}}


class Stream:
    """The messages that wait for one HTTP response. A slow reader is cut off, so it holds up no other."""

    def __init__(self, limit: int, request: JsonObject | None = None) -> None:
        request = request or {}
        meta = member(request, "params", "_meta")
        self.request_id = request.get("id")
        self.method = request.get("method")
        self.progress_token = meta.get("progressToken")
        self.wants_logs = _LOG_LEVEL in meta
        self.is_listening = self.method in (None, "subscriptions/listen")
        self.key = b""
        """The id by which the process knows the request."""
        self._limit = limit
        self._messages: deque[Message] = deque()
        self._size = 0
        self._is_over = self._is_broken = False
        self._changed = asyncio.Event()

    def put(self, message: Message) -> None:
        if self._is_over:
            return
        if self._size > self._limit:
            self.end(is_broken=True)
            return
        self._messages.append(message)
        self._size += len(message.data)
        self._is_over = message.is_response
        self._changed.set()

    def end(self, *, is_broken: bool = False) -> None:
        if not self._is_over:
            self._is_over, self._is_broken = True, is_broken
            self._changed.set()

    async def next(self) -> Message | None:
        """Returns the next message, or None at the end. Raises StreamBroken if the stream was cut off."""
        while not self._messages:
            if self._is_broken:
                raise StreamBroken
            if self._is_over:
                return None
            self._changed.clear()
            await self._changed.wait()
        message = self._messages.popleft()
        self._size -= len(message.data)
        return message


class Router(ABC):
    """One process, and the requests that still wait for its response."""

    def __init__(self, launch: Launch, scope: str) -> None:
        self.scope = scope
        self.agent = ""
        """The agent whose place in the pool the process takes, if several agents share the server."""
        self.last_used = time.monotonic()
        self.has_ended = False
        self.may_hold_state = False
        """Whether the process has been asked for more than handshakes, lists and read-only tools."""
        self.disconnected_at: float | None = None
        """The time when its client left or lost its stream of notifications, if it has been silent since."""
        self._limit = max(launch.max_line, MIN_BACKLOG)
        self._waiting: dict[bytes, Stream] = {}
        self.process = Process(launch, self)

    @property
    def is_busy(self) -> bool:
        return any(not stream.is_listening for stream in self._waiting.values())

    @property
    def has_listener(self) -> bool:
        return any(stream.is_listening for stream in self._waiting.values())

    @property
    @abstractmethod
    def is_replaceable(self) -> bool:
        """Whether its client would carry on with a new process, and notice no difference."""

    def request(self, request: JsonObject, *, is_read_only: bool = False) -> Stream:
        """Sends a request, and returns the stream of its messages. The caller must release that stream."""
        if len(self._waiting) >= MAX_IN_FLIGHT:
            raise Declined.busy(f"The server already has {MAX_IN_FLIGHT} requests in flight.")
        stream = Stream(self._limit, request)
        sent = self._as_sent(request)
        stream.key = dump(sent["id"])
        if stream.key in self._waiting:
            raise Declined.invalid("A request with this id is still in flight.")
        self._send(sent)
        self._waiting[stream.key] = stream
        self.may_hold_state |= not (is_read_only or stream.method in _LEAVING_NO_STATE)
        return stream

    def release(self, stream: Stream) -> bool:
        """Forgets a stream, and returns whether its request was still waiting for a response."""
        self.last_used = time.monotonic()
        was_pending = self._waiting.get(stream.key) is stream
        if was_pending:
            del self._waiting[stream.key]
        return was_pending

    def line_received(self, line: bytes) -> None:
        try:
            message = parse_object(line, allow_non_finite=True)
        except Unreadable:
            return  # Servers print banners and logs where they should not.
        if message.get("jsonrpc") != "2.0":
            return
        if isinstance(message.get("method"), str):
            self._route(message)
        elif "method" not in message and (stream := self._waiting.pop(dump(message.get("id")), None)):
            stream.put(Message.of(self._as_returned(stream, message)))

    def line_lost(self) -> None:
        """Breaks the stream of every pending request, since the lost line may have been its response."""
        for stream in self._waiting.values():
            if not stream.is_listening:
                stream.end(is_broken=True)

    def process_ended(self) -> None:
        self.has_ended = True
        while self._waiting:
            stream = self._waiting.popitem()[1]
            stream.end(is_broken=stream.method is not None)

    def _send(self, message: JsonObject) -> None:
        if self.process.is_ending:
            raise Declined.unavailable("The server's process has ended.")
        if self.process.is_backed_up:
            raise Declined.unavailable("The server is not reading its input.")
        self.last_used, self.disconnected_at = time.monotonic(), None
        self.process.write_line(dump(message))

    def _as_sent(self, request: JsonObject) -> JsonObject:
        return request

    def _as_returned(self, stream: Stream, response: JsonObject) -> JsonObject:
        return response

    @abstractmethod
    def _route(self, message: JsonObject) -> None:
        """Passes a notification or a request from the server to the stream that it belongs to."""


class Session(Router):
    """A process that speaks a 2025 revision. One client has it, so ids pass unchanged."""

    _GET = b""
    """The key of the GET stream, which no request can have."""

    def __init__(self, launch: Launch, scope: str) -> None:
        super().__init__(launch, scope)
        self.id = secrets.token_urlsafe(24)
        self._held: deque[Message] = deque(maxlen=MAX_HELD)
        self.is_sidecars_own = False
        """Whether its client is the sidecar, which starts a new session when this one has ended."""
        self._is_established = False

    @property
    def is_replaceable(self) -> bool:
        # A handshake that is cut short is not repeated.
        return self.is_sidecars_own and self._is_established and not self.may_hold_state

    def release(self, stream: Stream) -> bool:
        was_pending = super().release(stream)
        self._is_established |= stream.method != "initialize"
        if was_pending and stream.key == self._GET:
            self.disconnected_at = time.monotonic()
        return was_pending

    def notify(self, message: JsonObject) -> None:
        """Sends a notification, or the response to a request of the server's."""
        self._send(message)
        if message.get("method") == _CANCELLED:  # No response will come to end its stream.
            key = dump(member(message, "params").get("requestId"))
            if stream := self._waiting.pop(key, None):
                stream.end()

    def listen(self) -> Stream:
        """Returns a new GET stream and ends any earlier one, which the client has usually lost."""
        if earlier := self._waiting.get(self._GET):
            earlier.end()
        stream = self._waiting[self._GET] = Stream(self._limit)
        self.disconnected_at = None
        while self._held:
            stream.put(self._held.popleft())
        return stream

    def _route(self, message: JsonObject) -> None:
        if stream := self._related_to(message) or self._waiting.get(self._GET):
            stream.put(Message.of(message))
            return
        self._held.append(Message.of(message))
        while sum(len(held.data) for held in self._held) > self._limit:
            self._held.popleft()

    def _related_to(self, message: JsonObject) -> Stream | None:
        """Returns the stream of the request that a server's message is about, or None.

        Only progress names its request. The server's own requests and its logs go with the newest.
        """
        open_requests = (s for s in reversed(self._waiting.values()) if s.method not in (None, "initialize"))
        if message["method"] == _PROGRESS:
            token = member(message, "params").get("progressToken")
            return next((s for s in open_requests if token is not None and s.progress_token == token), None)
        if "id" in message or message["method"] in (_LOG, _CANCELLED):
            # Sidegate may ask for a list in the client's session, and passes on nothing that comes with it.
            return min(open_requests, key=lambda each: each.method == "tools/list", default=None)
        return None


class Shared(Router):
    """A process that speaks the 2026 revision. All of one caller's clients share it.

    Each client counts its ids from 1, so every request gets a new number as its id and progress token.
    """

    def __init__(self, launch: Launch, scope: str) -> None:
        super().__init__(launch, scope)
        self.has_served = False
        """Whether the process has given a result, and so may hold state."""
        self._numbers = itertools.count(1)

    @property
    def is_replaceable(self) -> bool:
        return not self.may_hold_state

    def release(self, stream: Stream) -> bool:
        """Releases a stream, and cancels its request if that is pending. Returns whether it was.

        Over HTTP a client cancels by leaving, but stdio needs a message.
        """
        was_pending = super().release(stream)
        if was_pending:
            params = {"requestId": int(stream.key), "reason": "The client disconnected."}
            self.process.write_line(dump({"jsonrpc": "2.0", "method": _CANCELLED, "params": params}))
        return was_pending

    def notify(self, notification: JsonObject) -> None:
        if notification["method"] != _CANCELLED:  # Its id could be that of another client's request.
            self._send(notification)

    def _as_sent(self, request: JsonObject) -> JsonObject:
        number, meta = next(self._numbers), member(request, "params", "_meta")
        if meta.get("progressToken") is not None:
            meta = {**meta, "progressToken": number}
        return {**request, "id": number, "params": {**member(request, "params"), "_meta": meta}}

    def _as_returned(self, stream: Stream, response: JsonObject) -> JsonObject:
        self.has_served = self.has_served or "result" in response
        if _SUBSCRIPTION in (meta := member(response, "result", "_meta")):
            meta[_SUBSCRIPTION] = stream.request_id
        return {**response, "id": stream.request_id}

    def _route(self, message: JsonObject) -> None:
        method, params = message["method"], member(message, "params")
        meta, stream = member(params, "_meta"), None
        if "id" in message:  # This revision has no such requests. The server would wait for a reply.
            with suppress(Declined):
                self._send(error_response(message["id"], NO_SUCH_METHOD, "Method not found"))
        elif method == _CANCELLED:  # How a server ends a subscription over stdio.
            if ended := self._waiting.pop(dump(params.get("requestId")), None):
                ended.end(is_broken=not ended.is_listening)
        elif _SUBSCRIPTION in meta:
            if stream := self._waiting.get(dump(meta[_SUBSCRIPTION])):
                meta[_SUBSCRIPTION] = stream.request_id
        elif method == _PROGRESS:
            if stream := self._waiting.get(dump(params.get("progressToken"))):
                params["progressToken"] = stream.progress_token
        elif method == _LOG:  # It names no request, so it goes only where it must belong.
            candidates = [
                each for each in self._waiting.values() if each.wants_logs and not each.is_listening
            ]
            stream = candidates[0] if len(candidates) == 1 else None
        if stream:
            stream.put(Message.of(message))
