"""Serves Streamable HTTP, in its 2025 and 2026 revisions, from a pool of stdio processes."""

import asyncio

from aiohttp import web

from adapters.errors import TooLarge, Unreadable
from adapters.framing import sse
from adapters.json_text import JsonObject, dump, parse
from adapters.mcp import messages, mirrors
from adapters.mcp.messages import CAPABILITIES_KEY, VERSION_KEY
from proxy.http.downstream import read_body
from proxy.upstream.stdio.pool import Pool
from proxy.upstream.stdio.routing import (
    Declined,
    Message,
    Session,
    Shared,
    Stream,
    StreamBroken,
    error_response,
    member,
)

KEEP_ALIVE = 15.0
"""The seconds between keep-alives. Only listening streams get them, so a request that hangs times out."""
DISCOVERY = 8.0
"""The seconds to wait for `server/discover`, which some servers ignore. The official client waits ten."""

_SCOPE = "X-Sidegate-Scope"
_SHARER = "X-Sidegate-Sharer"
_OWN_CLIENT = "X-Sidegate-Own-Client"
_READ_ONLY = "X-Sidegate-Read-Only"
_SESSION = "Mcp-Session-Id"
_VERSION = "MCP-Protocol-Version"
_EVENTS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}

# Invalid params is 400 only for a broken envelope, which is refused here. From a handler it is 200.
_STATUS_OF = {
    messages.NO_SUCH_METHOD: 404,
    messages.HEADER_MISMATCH: 400,
    messages.MISSING_CAPABILITY: 400,
    messages.UNSUPPORTED_VERSION: 400,
}


class Endpoint:
    """The HTTP handler of one stdio upstream."""

    def __init__(self, pool: Pool, max_message: int) -> None:
        self._pool = pool
        self._max_message = max_message

    async def serve(self, request: web.BaseRequest) -> web.StreamResponse:
        message: JsonObject = {}
        try:
            if not (scope := request.headers.get(_SCOPE)):
                raise Declined.invalid(f"The {_SCOPE} header is missing.")
            if request.method == "POST":
                message = await self._read(request)
                return await self._post(request, scope, message)
            if request.method not in ("GET", "DELETE") or _SESSION not in request.headers:
                return web.Response(status=405, headers={"Allow": "POST"})
            session = self._pool.session(scope, request.headers[_SESSION])
            if request.method == "GET":
                return await _relay_for(session, request, session.listen())
            session.process.stop()
            return web.Response()
        except Declined as declined:
            request_id = message.get("id") if "method" in message else None
            response = _json(declined.status, dump(error_response(request_id, declined.code, str(declined))))
            if declined.retry_after:
                response.headers["Retry-After"] = str(declined.retry_after)
            return response
        except StreamBroken:
            # Any status, and a stream that ends cleanly, would claim to know what happened.
            if request.transport:
                request.transport.close()
            raise asyncio.CancelledError from None

    async def _read(self, request: web.BaseRequest) -> JsonObject:
        try:
            message = parse(await read_body(request, self._max_message))
        except TooLarge:
            raise Declined.invalid(f"The message is over {self._max_message} bytes.", 413) from None
        except Unreadable:
            raise Declined(400, messages.PARSE_ERROR, "The body is not valid JSON.") from None
        if not (isinstance(message, dict) and _is_json_rpc(message)):
            raise Declined.invalid("The body must be one JSON-RPC message.")
        return message

    async def _post(self, request: web.BaseRequest, scope: str, message: JsonObject) -> web.StreamResponse:
        is_request = "method" in message and "id" in message
        agent = request.headers.get(_SHARER, "")
        if is_request and message["method"] == "initialize":
            session = await self._pool.new_session(scope, agent)
            session.is_sidecars_own = _OWN_CLIENT in request.headers
            return await _initialize(session, message)

        has_envelope = VERSION_KEY in member(message, "params", "_meta")
        if _SESSION in request.headers and not has_envelope:
            session = self._pool.session(scope, request.headers[_SESSION])
            if is_request:
                return await _relay_for(
                    session, request, session.request(message, is_read_only=_READ_ONLY in request.headers)
                )
            session.notify(message)
            return web.Response(status=202)

        is_modern = (
            has_envelope
            or request.headers.get(_VERSION, messages.WITH_HANDSHAKE[0]) not in messages.WITH_HANDSHAKE
        )
        if not is_modern or "method" not in message:
            raise Declined.invalid(f"The {_SESSION} header is missing.")
        if is_request:
            _check_modern(request, message)
            return await _post_to_shared(await self._pool.shared(scope, agent), request, message)
        if shared := self._pool.running_for(scope):
            shared.notify(message)
        return web.Response(status=202)


def _is_json_rpc(message: JsonObject) -> bool:
    request_id = message.get("id", 0)
    if message.get("jsonrpc") != "2.0":
        return False
    if "method" not in message:
        return "id" in message and ("result" in message or "error" in message)
    is_id = isinstance(request_id, str | int | float) and not isinstance(request_id, bool)
    return is_id and isinstance(message["method"], str)


def _check_modern(request: web.BaseRequest, message: JsonObject) -> None:
    """Raises `Declined` unless a request of the 2026 revision has its envelope, and headers that fit it.

    A process sees no headers, and a first request without an envelope would tie it to a 2025 revision.
    """
    params, meta = member(message, "params"), member(message, "params", "_meta")
    if not (isinstance(meta.get(VERSION_KEY), str) and isinstance(meta.get(CAPABILITIES_KEY), dict)):
        raise Declined(400, messages.INVALID_PARAMS, f"_meta must hold {VERSION_KEY} and {CAPABILITIES_KEY}.")
    if request.headers.getall(_VERSION, []) != [meta[VERSION_KEY]]:
        raise Declined(
            400, messages.HEADER_MISMATCH, f"The {_VERSION} header is missing or differs from the body."
        )
    if why := mirrors.mismatch(request.headers, message["method"], params, None, required=True):
        raise Declined(400, messages.HEADER_MISMATCH, f"The headers do not fit the body: {why}.")


async def _initialize(session: Session, message: JsonObject) -> web.Response:
    """Relays the handshake. Only a result carries the session's id, so after an error the process stops."""
    is_established = False
    try:
        stream = session.request(message)
        try:
            response = await stream.next()
        finally:
            session.release(stream)
        if response is None:
            raise StreamBroken
        is_established = response.error_code is None
        headers = _EVENTS | ({_SESSION: session.id} if is_established else {})
        return web.Response(body=sse.encode(response.data, "message"), headers=headers)
    finally:
        if not is_established:
            session.process.stop()


async def _post_to_shared(
    shared: Shared, request: web.BaseRequest, message: JsonObject
) -> web.StreamResponse:
    """Relays a request to a shared process. The headers wait for its first message, which sets the status."""
    is_probe = message["method"] == "server/discover" and not shared.has_served
    stream = shared.request(message, is_read_only=_READ_ONLY in request.headers)
    try:
        first = await (_probed(stream) if is_probe else stream.next())
        if first is None or not first.is_response:
            return await _relay(request, stream, first)
    finally:
        shared.release(stream)
    if is_probe and not (shared.has_served or shared.is_busy or shared.has_listener):
        shared.process.stop()  # An older server: its client goes on to `initialize`, and another process.
    code = first.error_code
    return _json(_STATUS_OF.get(code, 200) if isinstance(code, int) else 200, first.data)


async def _probed(stream: Stream) -> Message | None:
    """Returns the first message after `server/discover`, or raises "no such method".

    A server that dies or stays silent at this probe speaks an older revision. The probe changes nothing.
    """
    try:
        async with asyncio.timeout(DISCOVERY):
            return await stream.next()
    except (TimeoutError, StreamBroken):
        raise Declined(404, messages.NO_SUCH_METHOD, "The server did not answer server/discover.") from None


async def _relay_for(session: Session, request: web.BaseRequest, stream: Stream) -> web.StreamResponse:
    try:
        return await _relay(request, stream)
    finally:
        session.release(stream)


async def _relay(
    request: web.BaseRequest, stream: Stream, first: Message | None = None
) -> web.StreamResponse:
    response = web.StreamResponse(headers=_EVENTS)
    await response.prepare(request)
    if first:
        await response.write(sse.encode(first.data, "message"))
    while True:
        try:
            async with asyncio.timeout(KEEP_ALIVE if stream.is_listening else None):
                message = await stream.next()
        except TimeoutError:
            await response.write(sse.KEEP_ALIVE)
            continue
        if message is None:
            return response
        await response.write(sse.encode(message.data, "message"))


def _json(status: int, body: bytes) -> web.Response:
    return web.Response(status=status, body=body, content_type="application/json")
