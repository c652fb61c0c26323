"""Calls a tool through its connector: a database, a queue, a SOAP service or an MCP server."""

import asyncio
from contextlib import nullcontext
from functools import partial

from multidict import CIMultiDict
from yarl import URL

from adapters import json_text
from adapters.connectors import contract
from adapters.connectors.contract import MAY_HAVE_RUN, Broken, Rejected, Result
from proxy.call import Call, ToolUse
from proxy.config.tool_checks import operation_of
from proxy.runtime import Upstream
from proxy.stages.tools import built_in, stored
from proxy.tools.snapshot import fingerprint
from proxy.upstream import credentials
from proxy.upstream.client import UpstreamError
from proxy.upstream.redirects import Effect

_JSON = [("Content-Type", "application/json")]


class Courier:
    """Carries a connector's own HTTP requests. It may outlive the call, so it keeps no hold on it."""

    def __init__(self, call: Call, upstream: Upstream, keys: list[tuple[str, str]]) -> None:
        self._link, self._settings = upstream.link, upstream.settings
        self._keys = keys
        self._limit = call.runtime.config.bounds.body
        self.scope = fingerprint(stored.mcp_scope(call), [value for _, value in keys])
        self.headers = {"X-Request-Id": call.id}
        if call.traceparent:
            self.headers["traceparent"] = call.traceparent
        self.headers |= call.trace_headers or {}
        if upstream.link.bridge:
            self.headers |= {"X-Sidegate-Scope": self.scope, "X-Sidegate-Own-Client": "1"}
            self.headers["X-Sidegate-Sharer"] = upstream.sharer(call.agent)
            if call.use and call.use.tool.settings.permission == "read_only":
                self.headers["X-Sidegate-Read-Only"] = "1"
        self._effect = effect_of(call)
        self._is_armed = False
        self.has_sent = False

    def arm(self) -> None:
        """The next request is the action itself."""
        self._is_armed = True

    async def post(self, method: str, headers: dict[str, str], body: bytes) -> Result:
        return await self._exchange(method, self._link.endpoint, headers, body)

    async def send(self, method: str, url: str, headers: dict[str, str], body: bytes) -> Result:
        self._is_armed = method == "POST"
        return await self._exchange(method, URL(url).raw_path_qs, headers, body)

    async def _exchange(self, method: str, target: str, given: dict[str, str], body: bytes) -> Result:
        headers = CIMultiDict(self.headers | given)
        credentials.swap(headers, self._keys, self._settings, None, is_azure=False)
        fetch = partial(self._link.fetch, self._settings, method, target, headers, body, self._limit)
        return await (fetch(self._note_sent, self._effect) if self._is_armed else fetch())

    def _note_sent(self, may_have_run: bool) -> None:
        self.has_sent = may_have_run


def effect_of(call: Call) -> Effect:
    """Returns what the call runs at its upstream, which decides whether it may follow a redirect."""
    if not call.may_be_repeated:
        return "write"
    return "idempotent" if call.use else "none"


def release_processes(call: Call, stated_session: str | None = None) -> None:
    """Tells the stdio servers that the caller's session is over, so that others may have its processes."""
    scope = fingerprint(stored.mcp_scope(call, stated_session), [])
    for upstream in call.runtime.upstreams.values():
        if bridge := upstream.link.bridge:
            bridge.release(scope)


async def invoke(call: Call, use: ToolUse) -> Result:
    if (tape := call.runtime.tape) and not use.tool.is_built_in:
        from proxy.stages import taping

        return await taping.result_of(call, tape, partial(_invoke, call, use))
    return await _invoke(call, use)


async def _invoke(call: Call, use: ToolUse) -> Result:
    courier = Courier(call, call.upstream, stored.own_keys(call))
    if key := use.upstream_key:
        courier.headers["Idempotency-Key"] = key
    try:
        async with asyncio.timeout(use.tool.settings.timeout or call.upstream.settings.timeouts.first_byte):
            return Result(200, _JSON, json_text.dump(await _run(call, use, courier)))
    except TimeoutError:
        call.is_reached = True
        raise UpstreamError("did not answer in time (timeout)", timed_out=True) from None
    except Broken as error:
        raise UpstreamError(str(error)) from None
    except Rejected as error:
        if error.is_transient and not error.may_have_run:
            call.is_sent = courier.has_sent = False
        status = 503 if error.is_transient else 422 if error.is_callers else 424
        headers = [*_JSON, (MAY_HAVE_RUN, "true")] if error.may_have_run else _JSON
        return Result(status, headers, json_text.dump({"error": {"message": str(error)}}))
    finally:
        call.is_sent |= courier.has_sent
        call.is_reached |= call.is_sent


async def _run(call: Call, use: ToolUse, courier: Courier) -> object:
    link, tool = call.upstream.link, use.tool
    arguments = use.arguments if use.sent_arguments is None else use.sent_arguments
    if tool.is_built_in:
        return await built_in.run(call, use, arguments)
    if link.mcp:
        name = tool.remote_name or ""
        result = await link.mcp.call(courier.scope, name, arguments, courier.post, courier.arm, call.agent)
        return {"result": result}

    def sending() -> None:
        call.is_sent = True

    assert link.connector is not None
    attempt = contract.Invocation(
        call.id, use.upstream_key, call.runtime.config.bounds.body, sending, courier.send
    )
    async with (
        link.connections.place(call.upstream.sharer(call.agent)) if link.connections else nullcontext()
    ):
        data = await link.connector.run(operation_of(tool.settings), arguments, attempt)
    call.is_sent = True  # A read too has now been made.
    return data
