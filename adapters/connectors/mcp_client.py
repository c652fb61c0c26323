"""The sidecar's own MCP client, for calls that did not arrive as a client's session with the server.

It reads whole responses and declares no capabilities, so a server cannot ask it anything.
"""

import asyncio
import itertools
import os
import re
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from adapters.connectors.cleanups import Cleanups
from adapters.connectors.contract import Broken, Rejected, Result
from adapters.errors import Unreadable
from adapters.framing import sse
from adapters.json_text import JsonObject, dump, parse_object
from adapters.mcp import messages, mirrors
from adapters.tools import tool_results

Post = Callable[[str, dict[str, str], bytes], Awaitable[Result]]
"""A function that sends (HTTP method, headers, body) to the server. A scope keeps one, to end its session."""

MAX_SESSIONS = 1024
MAX_PAGES = 100
MAX_TOOLS = 10_000
MAX_LIST_BYTES = 32 * 1024**2
_MAX_ERROR_TEXT = 1000
_DELETE_TIMEOUT = 3.0

_MODERN = messages.SESSIONLESS[0]
_CLIENT_INFO = {"name": "sidegate", "version": "1"}
_ENVELOPE = {
    messages.VERSION_KEY: _MODERN,
    messages.CAPABILITIES_KEY: {},
    "io.modelcontextprotocol/clientInfo": _CLIENT_INFO,
}
_SESSION_ID = re.compile(r"[!-~]{1,4096}")
_TRY_LATER = (429, 503)
_USE_THE_PROXY = "Call it with an MCP client, through the proxied server."


class _Session(NamedTuple):
    """The protocol version and the session id that a handshake settled."""

    version: str
    session_id: str = ""
    instructions: object = None

    def headers(self) -> dict[str, str]:
        named = {"Mcp-Session-Id": self.session_id} if self.session_id else {}
        return {"MCP-Protocol-Version": self.version, **named}


@dataclass
class _Scope:
    """The client's state for one caller."""

    post: Post
    agent: str
    session: _Session | None = None
    marked_schemas: dict[str, JsonObject] | None = None
    """The schemas of the tools that mirror an argument in a header, or None until the tools are listed."""
    users: int = 0
    handshake: asyncio.Lock = field(default_factory=asyncio.Lock)


class _RpcReply(NamedTuple):
    http: Result
    message: JsonObject
    """The JSON-RPC response to the request. It is empty if none came."""

    @property
    def error_code(self) -> object:
        error = self.message.get("error")
        return error.get("code") if isinstance(error, dict) else None


class McpClient:
    """The client of one MCP server. Each scope, which is a caller, has a session of its own.

    So what a server remembers of one caller never reaches another. The table of scopes is not a library's
    cache, since it evicts fairly among agents, and never a session that is in use.
    """

    def __init__(self, *, needs_handshake: bool = False, keeps_instructions: bool = False) -> None:
        """With `needs_handshake`, the client keeps to the revisions that have one."""
        self._keeps_instructions = keeps_instructions
        self._needs_handshake = needs_handshake
        self._scopes: OrderedDict[str, _Scope] = OrderedDict()
        self._ids = itertools.count(1)
        self._endings = Cleanups(_DELETE_TIMEOUT)

    async def list_tools(self, scope: str, post: Post, agent: str = "") -> list[JsonObject]:
        with self._using(scope, post, agent) as state:
            return await self._list(state, post)

    def instructions_in(self, scope: str) -> object:
        """Returns the instructions with which this scope's session began, if the client keeps them."""
        state = self._scopes.get(scope)
        return state.session.instructions if state and state.session else None

    def is_sessionless(self, scope: str) -> bool:
        state = self._scopes.get(scope)
        return bool(state and state.session and state.session.version == _MODERN)

    async def call(
        self,
        scope: str,
        name: str,
        arguments: JsonObject,
        post: Post,
        sending: Callable[[], None],
        agent: str = "",
        is_stopped: Callable[[], bool] = lambda: False,
    ) -> JsonObject:
        """Returns the CallToolResult, even with `isError`. Only a call that did not run is repeated.

        If the task is cancelled and `is_stopped` returns True, the call is cancelled at the server too.
        """
        params = {"name": name, "arguments": arguments}
        with self._using(scope, post, agent) as state:
            session = await self._session(state, post)
            if session.version == _MODERN and state.marked_schemas is None:
                await self._list(state, post)
            schema = (state.marked_schemas or {}).get(name)
            reply = await self._request(state, post, "tools/call", params, schema, sending, is_stopped)
            if reply.http.status == 400 and reply.error_code == messages.HEADER_MISMATCH:
                await self._list(state, post)  # The tool may have changed since it was listed.
                if (current := (state.marked_schemas or {}).get(name)) != schema:
                    reply = await self._request(state, post, "tools/call", params, current, sending)
        return _finished(_result_of(reply, may_have_run=True))

    async def handshake(self, post: Post, offer: JsonObject | None) -> tuple[str, str]:
        """Begins a session for another client, with its `offer`, and returns the revision and the session id.

        For a client that makes no offer, both are empty if the server needs no handshake.
        """
        if offer is None and await self._discover(post):
            return "", ""
        session = await self._initialize(post, offer)
        return session.version, session.session_id

    def cancel(self, post: Post, request_id: object) -> None:
        """Asks the server, in the background, to give up a request. `post` adds that request's session.

        In a session, a server does not take a closed connection for a cancellation.
        """
        params = {"requestId": request_id, "reason": "The gateway has stopped this request."}
        notice = dump({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params})

        async def send() -> None:
            await post("POST", messages.POST_HEADERS, notice)

        self._endings.start(send())

    async def close(self) -> None:
        while self._scopes:
            self._forget_session(self._scopes.popitem()[1])
        await self._endings.finish()

    @contextmanager
    def _using(self, scope: str, post: Post, agent: str) -> Iterator[_Scope]:
        state = self._scopes.get(scope) or self._scopes.setdefault(scope, _Scope(post, agent))
        self._scopes.move_to_end(scope)
        state.post = post
        state.users += 1
        try:
            yield state
        finally:
            state.users -= 1
            if self._scopes.get(scope) is not state:  # The client was closed meanwhile.
                self._forget_session(state)
            self._trim()

    def _trim(self) -> None:
        """Ends the oldest sessions of the agent that has the most, while there are too many.

        A session with a call in flight is kept: ending it could stop a write half way.
        """
        while len(self._scopes) > MAX_SESSIONS:
            ((largest, _),) = Counter(state.agent for state in self._scopes.values()).most_common(1)
            unused = (name for name, each in self._scopes.items() if each.agent == largest and not each.users)
            if (scope := next(unused, None)) is None:
                return
            self._forget_session(self._scopes.pop(scope))

    def _forget_session(self, state: _Scope) -> None:
        session, state.session = state.session, None
        if session:
            self._end(session, state.post)

    def _end(self, session: _Session, post: Post) -> None:
        if session.session_id:
            self._endings.start(_delete(session, post))

    async def _list(self, state: _Scope, post: Post) -> list[JsonObject]:
        tools = await _read_pages(partial(self._request, state, post, "tools/list"))
        state.marked_schemas = _marked_schemas(tools)
        return tools

    async def _request(
        self,
        state: _Scope,
        post: Post,
        method: str,
        params: JsonObject,
        schema: JsonObject | None = None,
        sending: Callable[[], None] = lambda: None,
        is_stopped: Callable[[], bool] = lambda: False,
    ) -> _RpcReply:
        for _ in range(2):
            session = await self._session(state, post)
            sending()
            reply = await self._exchange(session, post, method, params, schema, is_stopped)
            if not (reply.http.status == 404 and session.session_id):
                break
            if state.session is session:  # Else a concurrent call has already replaced the expired session.
                state.session = None
        # Many servers return 400 for a session or a revision that they no longer know. Since that is
        # a guess, this request is not repeated, but the next one starts afresh.
        is_about_the_request = reply.error_code in (
            messages.INVALID_PARAMS,
            messages.HEADER_MISMATCH,
            messages.MISSING_CAPABILITY,
        )
        if reply.http.status == 400 and not is_about_the_request and state.session is session:
            state.session = None
            if state.users == 1:
                self._end(session, post)
        return reply

    async def _session(self, state: _Scope, post: Post) -> _Session:
        async with state.handshake:
            if state.session is None:
                discovered = None if self._needs_handshake else await self._discover(post)
                state.session = discovered or await self._initialize(post)
            return state.session

    async def _discover(self, post: Post) -> _Session | None:
        """Returns a session of the sessionless revision, or None if the server needs a handshake.

        Such servers refuse `server/discover` in every imaginable way, so only a clear yes counts.
        """
        session = _Session(_MODERN)
        reply = await self._exchange(session, post, "server/discover", {})
        if reply.http.status in _TRY_LATER:
            raise _failure(reply)
        result = reply.message.get("result")
        if not isinstance(result, dict) or not isinstance(versions := result.get("supportedVersions"), list):
            return None
        return session._replace(instructions=self._kept(result)) if _MODERN in versions else None

    def _kept(self, result: JsonObject) -> object:
        return result.get("instructions") if self._keeps_instructions else None

    async def _initialize(self, post: Post, offer: JsonObject | None = None) -> _Session:
        offer = offer or {
            "protocolVersion": messages.WITH_HANDSHAKE[0],
            "capabilities": {},
            "clientInfo": _CLIENT_INFO,
        }
        reply = await self._exchange(None, post, "initialize", offer)
        version = _result_of(reply).get("protocolVersion")
        session_id = _header(reply.http, "mcp-session-id")
        if session_id and not _SESSION_ID.fullmatch(session_id):
            raise Broken("gave a session id that is not visible ASCII")
        session = _Session(
            version if version in messages.WITH_HANDSHAKE else messages.WITH_HANDSHAKE[0],
            session_id,
            self._kept(_result_of(reply)),
        )
        try:
            if version not in messages.WITH_HANDSHAKE:
                raise Rejected("The MCP server speaks no revision of the protocol that Sidegate knows.")
            notice = dump({"jsonrpc": "2.0", "method": "notifications/initialized"})
            response = await post("POST", messages.POST_HEADERS | session.headers(), notice)
            if response.status >= 300:
                raise _failure(_RpcReply(response, {}))
        except BaseException:
            self._end(session, post)
            raise
        return session

    async def _exchange(
        self,
        session: _Session | None,
        post: Post,
        method: str,
        params: JsonObject,
        schema: JsonObject | None = None,
        is_stopped: Callable[[], bool] = lambda: False,
    ) -> _RpcReply:
        headers = messages.POST_HEADERS | (session.headers() if session else {})
        if session and session.version == _MODERN:
            headers |= mirrors.for_request(method, params, schema)
            params = {**params, "_meta": _ENVELOPE}
        request_id = next(self._ids)
        body = dump({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        try:
            response = await post("POST", headers, body)
        except asyncio.CancelledError:
            if session and session.session_id and is_stopped():
                self.cancel(lambda verb, _, notice: post(verb, headers, notice), request_id)
            raise
        return _RpcReply(response, _response_in(response, request_id))


async def list_in_session(post: Post, meta: JsonObject | None) -> list[JsonObject]:
    """Returns the tools that another client's session is shown. `post` adds that session's headers.

    `meta` is the `_meta` of one of that client's requests, if its revision has no handshake.
    """
    envelope = {"_meta": {key: meta[key] for key in _ENVELOPE if key in meta}} if meta else {}
    headers = messages.POST_HEADERS | (mirrors.for_request("tools/list", {}, None) if meta else {})

    async def ask(params: JsonObject) -> _RpcReply:
        request_id = os.urandom(16).hex()  # It must not be one that the client has in flight.
        request = {"jsonrpc": "2.0", "id": request_id, "method": "tools/list", "params": params | envelope}
        response = await post("POST", headers, dump(request))
        return _RpcReply(response, _response_in(response, request_id))

    return await _read_pages(ask)


async def _read_pages(ask: Callable[[JsonObject], Awaitable[_RpcReply]]) -> list[JsonObject]:
    tools: list[JsonObject] = []
    params: JsonObject = {}
    size = 0
    for _ in range(MAX_PAGES):
        reply = await ask(params)
        # MCP says that an empty cursor leads on. Some servers mean the end, and refuse it or start again.
        may_be_over = params.get("cursor") == ""
        if may_be_over and reply.error_code == messages.INVALID_PARAMS:
            return tools
        page = _result_of(reply)
        listed = page.get("tools")
        if not isinstance(listed, list):
            raise Broken("answered tools/list without a list of tools")
        named = [tool for tool in listed if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
        if may_be_over and {tool["name"] for tool in named} <= {tool["name"] for tool in tools}:
            return tools
        tools += named
        if len(tools) > MAX_TOOLS or (size := size + len(reply.http.body)) > MAX_LIST_BYTES:
            raise Broken(f"lists more than {MAX_TOOLS} tools, or {MAX_LIST_BYTES} bytes of them")
        if not isinstance(cursor := page.get("nextCursor"), str):
            return tools
        params = {"cursor": cursor}
    raise Broken(f"lists its tools on more than {MAX_PAGES} pages")


async def _delete(session: _Session, post: Post) -> None:
    # A courtesy that nobody waits for: servers expire their sessions, and may refuse this with 405.
    await post("DELETE", session.headers(), b"")


def _header(response: Result, name: str) -> str:
    return next((value for key, value in response.headers if key.lower() == name), "")


def _payloads(response: Result) -> Iterator[bytes]:
    if not _header(response, "content-type").lower().startswith("text/event-stream"):
        yield response.body
        return
    framer = sse.Framer(len(response.body))
    yield from (event.data for event in framer.feed(response.body) if event.data)
    if (last := framer.finish()) and last.data:
        yield last.data


def _response_in(response: Result, request_id: int | str) -> JsonObject:
    with suppress(Unreadable):
        for payload in _payloads(response):
            message = parse_object(payload)
            # A server that refuses a request before reading it cannot name its id.
            is_refusal = 400 <= response.status < 500 and "error" in message
            if "method" not in message and (message.get("id") == request_id or is_refusal):
                return message
    return {}


def _result_of(reply: _RpcReply, *, may_have_run: bool = False) -> JsonObject:
    result, error = reply.message.get("result"), reply.message.get("error")
    if reply.http.status >= 300 or (isinstance(error, dict) and result is None):
        raise _failure(reply, may_have_run=may_have_run)
    if error is not None or not isinstance(result, dict):
        raise Broken("sent no readable MCP answer")
    return result


def _failure(reply: _RpcReply, *, may_have_run: bool = False) -> Broken | Rejected:
    status, error = reply.http.status, reply.message.get("error")
    # A gateway also says 503 when it lost the server mid-call. Only the server's own 503 is a response.
    is_from_server = status < 500 or (status == 503 and (error or not may_have_run))
    if not is_from_server or status in tool_results.GATEWAY_GAVE_UP:
        return Broken(f"answered {status}")
    text = error.get("message") if isinstance(error, dict) else None
    if reply.error_code == messages.MISSING_CAPABILITY:
        text = f"The tool needs something from its client, such as a person's answer. {_USE_THE_PROXY}"
    elif not (isinstance(text, str) and text):
        text = f"The MCP server refused the request (HTTP {status})."
    return Rejected(
        text[:_MAX_ERROR_TEXT],
        is_callers=reply.error_code == messages.INVALID_PARAMS,
        is_transient=status in _TRY_LATER,
        may_have_run=may_have_run
        and not (tool_results.is_refusal(status) or reply.error_code in messages.NOT_RUN),
    )


def _finished(result: JsonObject) -> JsonObject:
    kind = result.get("resultType", "complete")
    if kind == "input_required":
        raise Rejected(f"The tool asks for more input. {_USE_THE_PROXY}")
    if kind == "task" or ("task" in result and "content" not in result):
        raise Rejected(
            f"The tool started a task, which may still be running. {_USE_THE_PROXY}", may_have_run=True
        )
    if kind != "complete":
        raise Broken("sent a kind of result that Sidegate does not know")
    return result


def _marked_schemas(tools: list[JsonObject]) -> dict[str, JsonObject]:
    """Returns the schema of each tool that mirrors an argument. Few do, which keeps a scope small."""
    return {tool["name"]: schema for tool in tools if (schema := mirrors.marked_schema(tool))}
