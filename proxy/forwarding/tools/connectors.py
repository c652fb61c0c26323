"""Calls a tool through its connector: a database, a queue, a SOAP or MCP server, or Sidegate itself."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from multidict import CIMultiDict
from yarl import URL

from adapters import json_text
from adapters.connectors.contract import MAY_HAVE_RUN, Broken, Invocation, Rejected, Result
from proxy.config.validation.tool_checks import operation_of
from proxy.core.attempt import ToolAttempt
from proxy.core.flow import Flow
from proxy.core.outcome import Progress
from proxy.core.permit import Permit
from proxy.core.request import Request
from proxy.core.upstream import Upstream
from proxy.errors import ProxyError
from proxy.forwarding import user_credentials
from proxy.forwarding.rejections import Rejections, is_harmless_to_repeat
from proxy.forwarding.tools.requests import callers_keys
from proxy.tools.catalog import Tool
from proxy.tools.snapshot import fingerprint
from proxy.upstream.auth.base import OutgoingRequest
from proxy.upstream.client import UpstreamError
from proxy.upstream.redirects import Effect

if TYPE_CHECKING:
    from proxy.upstream.auth.oauth.token import Token

_Authenticate = Callable[[OutgoingRequest], Awaitable[None]]
_JSON = [("Content-Type", "application/json")]


class ConnectorTransport:
    """Sends a connector's own HTTP requests. It may outlive the flow, so it keeps no reference to it."""

    def __init__(
        self,
        flow: Flow,
        permit: Permit[Request],
        keys: list[tuple[str, str]],
        attempt: ToolAttempt | None = None,
    ) -> None:
        upstream = permit.request.upstream
        assert upstream is not None
        self._handle, self._timeouts = upstream.handle, upstream.settings.timeouts
        caller = user_credentials.holder(flow) if upstream.credentials.tokens else flow.caller
        self._authenticate = partial(upstream.credentials.apply, caller=caller, callers_keys=keys)
        self._rejections = Rejections(upstream, caller) if upstream.credentials.tokens else None
        self._is_authenticating = False
        self._limit = flow.plan.bounds.body
        self.scope = fingerprint(mcp_scope(flow), [value for _, value in keys])
        if upstream.credentials.is_per_user:
            self.scope = fingerprint(self.scope, user_credentials.known_scope(flow, upstream))
        self.headers = {"X-Request-Id": flow.id}
        if flow.facts.traceparent:
            self.headers["traceparent"] = flow.facts.traceparent
        if upstream.handle.bridge:
            tool = attempt.request.tool if attempt else None
            self.headers |= stdio_headers(flow, upstream, self.scope, tool) | {"X-Sidegate-Own-Client": "1"}
        if attempt:
            self.headers |= attempt.extra_headers or {}
            if key := attempt.request.upstream_key:
                self.headers["Idempotency-Key"] = key
        self._effect: Effect = effect_of(attempt.progress) if attempt else "none"
        self._is_write = attempt is not None and not is_harmless_to_repeat(attempt.progress)
        self._is_action = False
        self.has_sent = False
        """Whether the action itself may have reached the server."""
        self.refused_with = 0
        """The status with which the server last refused Sidegate's OAuth token, or 0."""

    @property
    def is_waiting_for_a_token(self) -> bool:
        return self._rejections is not None and (self._is_authenticating or self._rejections.is_waiting)

    def expect_action(self) -> None:
        """Notes that the next request is the action itself, and not a handshake or a listing."""
        self._is_action = True

    async def post(self, method: str, headers: dict[str, str], body: bytes, target: str = "") -> Result:
        return await self._exchange(method, target or self._handle.endpoint, headers, body)

    async def send(self, method: str, url: str, headers: dict[str, str], body: bytes) -> Result:
        self._is_action = method == "POST"
        return await self._exchange(method, URL(url).raw_path_qs, headers, body)

    async def _exchange(self, method: str, target: str, given: dict[str, str], body: bytes) -> Result:
        headers = CIMultiDict(self.headers | given)

        def fetch(authenticate: _Authenticate) -> Awaitable[Result]:
            request = authenticate, self._timeouts, method, target, headers, body, self._limit
            if self._is_action:
                return self._handle.fetch(*request, self._note_sent, self._effect)
            return self._handle.fetch(*request)

        if self._rejections and method != "DELETE":  # Nobody waits for the end of a session.
            return await self._fetch_with_token(fetch, self._rejections)
        return await fetch(self._authenticate)

    async def _fetch_with_token(
        self, fetch: Callable[[_Authenticate], Awaitable[Result]], rejections: Rejections
    ) -> Result:
        """Returns the response to a request with an OAuth token, or to its repeat if a 401 allows one."""
        token: Token | None = None

        async def authenticate(request: OutgoingRequest) -> None:
            nonlocal token
            request.token, self._is_authenticating = token, True
            await self._authenticate(request)
            token, self._is_authenticating = request.token, False

        result, is_write = await fetch(authenticate), self._is_action and self._is_write
        if result.status == 401 and token:
            self.refused_with = result.status
            if may_repeat := not is_write or await rejections.has_not_run(token, _challenge_of(result)):
                self.has_sent = False
            if token := await rejections.token_for_a_repeat(token, may_repeat=may_repeat):
                self.refused_with = 0
                result = await fetch(authenticate)
        if result.status in (401, 403):
            self.refused_with = result.status
            try:
                await rejections.note_final(result.status, _challenge_of(result))
            except ProxyError:
                self.has_sent &= result.status == 401 and is_write
                raise
        if result.status == 401:
            raise rejections.error(is_write=is_write)
        return result

    def _note_sent(self, may_have_run: bool) -> None:
        self.has_sent = may_have_run


def _challenge_of(result: Result) -> str:
    return ", ".join(value for name, value in result.headers if name.lower() == "www-authenticate")


def effect_of(progress: Progress) -> Effect:
    """Returns what the request runs at its upstream, which decides whether it may follow a redirect."""
    if not progress.is_repeatable:
        return "write"
    return "idempotent" if progress.is_tool else "none"


def mcp_scope(flow: Flow, stated_session: str | None = None) -> str:
    """Returns the key under which an MCP server keeps state between calls that lack a session of its own."""
    return fingerprint(
        flow.caller.digest, flow.route.client_session, stated_session or flow.caller.context.session
    )


def stdio_headers(flow: Flow, upstream: Upstream, scope: str, tool: Tool | None) -> dict[str, str]:
    """Returns the headers by which the bridge to a stdio server picks a process."""
    chosen = {"X-Sidegate-Scope": scope, "X-Sidegate-Sharer": upstream.share_name(flow.caller.agent)}
    return (
        chosen | {"X-Sidegate-Read-Only": "1"} if tool and tool.settings.permission == "read_only" else chosen
    )


def release_processes(flow: Flow, stated_session: str | None = None) -> None:
    """Notifies the stdio servers that the caller's session is over, so that others may have its processes."""
    scope = fingerprint(mcp_scope(flow, stated_session), [])
    for upstream in flow.plan.upstreams.values():
        if bridge := upstream.handle.bridge:
            bridge.release(scope)


async def invoke(flow: Flow, attempt: ToolAttempt) -> Result:
    """Runs the attempt's tool once, and returns its whole result."""
    interceptor, run = flow.plan.interceptor, partial(_invoke, flow, attempt)
    is_intercepted = interceptor is not None and not attempt.request.tool.is_built_in
    attempt.result = await (
        interceptor.invoke(flow, attempt, run) if interceptor and is_intercepted else run()
    )
    attempt.responded_at = time.monotonic()
    return attempt.result


async def _invoke(flow: Flow, attempt: ToolAttempt) -> Result:
    upstream, progress = attempt.server, attempt.progress
    if upstream.credentials.is_per_user:
        await user_credentials.credential_scope(flow, upstream)
    transport = ConnectorTransport(flow, attempt.permit, callers_keys(flow, attempt.request), attempt)
    try:
        async with asyncio.timeout(
            attempt.request.tool.settings.timeout or upstream.settings.timeouts.first_byte
        ):
            return Result(200, _JSON, json_text.dump(await _run(flow, attempt, transport)))
    except ProxyError:
        progress.status = transport.refused_with or progress.status
        raise
    except TimeoutError:
        if transport.is_waiting_for_a_token:
            progress.status = transport.refused_with
            message = f"The upstream '{upstream.name}' got no token, since its authorization server is slow."
            raise ProxyError("TOKEN_UNAVAILABLE", message, retryable=not transport.has_sent) from None
        progress.is_reached = True
        raise UpstreamError("did not answer in time (timeout)", timed_out=True) from None
    except Broken as error:
        raise UpstreamError(str(error)) from None
    except Rejected as error:
        if error.is_transient and not error.may_have_run:
            progress.is_sent = transport.has_sent = False
        status = 503 if error.is_transient else 422 if error.is_callers else 424
        returned = [*_JSON, (MAY_HAVE_RUN, "true")] if error.may_have_run else _JSON
        return Result(status, returned, json_text.dump({"error": {"message": str(error)}}))
    finally:
        progress.is_sent |= transport.has_sent
        progress.is_reached |= progress.is_sent


async def _run(flow: Flow, attempt: ToolAttempt, transport: ConnectorTransport) -> object:
    upstream, request, agent = attempt.server, attempt.request, flow.caller.agent
    handle, tool = upstream.handle, request.tool

    def note_sent() -> None:
        attempt.progress.is_sent = True

    if handle.mcp:
        name, scope = tool.remote_name or "", transport.scope
        call = scope, name, attempt.arguments, transport.post, transport.expect_action, agent
        return {"result": await handle.mcp.call(*call, is_stopped=lambda: flow.stopped_by is not None)}
    if tool.is_built_in:
        data = await flow.plan.built_in_tools[tool.name].run(flow, attempt)
    else:
        assert handle.connector is not None
        invocation = Invocation(
            flow.id, request.upstream_key, flow.plan.bounds.body, note_sent, transport.send
        )
        async with (
            handle.connections.place(upstream.share_name(agent)) if handle.connections else nullcontext()
        ):
            data = await handle.connector.run(operation_of(tool.settings), attempt.arguments, invocation)
    note_sent()  # A read counts as sent too, once it has returned.
    return data
