"""Looks a tool call up in the cache, and stores a plain success."""

import time
from contextlib import suppress
from typing import Self

from aiohttp import web

from adapters.connectors.contract import Result
from proxy.core.attempt import ToolAttempt
from proxy.core.context import BuildContext
from proxy.core.feature import Buffering, Feature, ToolHandler
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import ToolRequest
from proxy.errors import ProxyError
from proxy.forwarding.tools.execute import serve_stored
from proxy.forwarding.tools.requests import call_fingerprint, callers_credentials
from proxy.forwarding.tools.results import parse_result
from proxy.forwarding.user_credentials import credential_scope
from proxy.storage.ttl_store import Item, TtlStore
from proxy.tools.catalog import Tool
from proxy.tools.snapshot import fingerprint, pack_result, unpack_result

_NOT_ABOUT_THE_RESULT = ("traceparent", "tracestate", "baggage", "x-request-id", "user-agent", "sentry-trace")


class ToolCache(Feature):
    """Serves a tool call from the cache, or stores its result there if it is a plain success."""

    holds_in_observe_mode = True  # It refuses nothing itself, and the errors of a stored result must stand.

    def __init__(self, store: TtlStore) -> None:
        self._store = store

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self | None:
        is_used = any(each.cache for each in context.config.tools.values())
        return cls(context.storage.get(TtlStore)) if is_used else None

    def buffering(self, flow: Flow, permit: Permit[ToolRequest]) -> Buffering:
        return Buffering.ALWAYS if permit.request.tool.settings.cache else Buffering.NONE

    async def around_tool(
        self, flow: Flow, permit: Permit[ToolRequest], proceed: ToolHandler
    ) -> web.StreamResponse:
        request, caller = permit.request, flow.caller
        seconds = request.tool.settings.cache
        if not (seconds and caller.user.id and request.is_new_call) or permit.needs_approval or request.key:
            return await proceed(flow, permit)
        key, cached = _key_of(flow, request), None
        if scope := await credential_scope(flow, request.upstream):
            key = fingerprint(key, scope)
        with suppress(ProxyError):  # A cache that does not work is an empty one.
            cached = await self._store.get("cache", key, caller.digest)
        if cached:
            return await serve_stored(flow, permit, unpack_result(cached.value), "cache")
        response = await proceed(flow, permit)
        result = flow.attempt.result if isinstance(flow.attempt, ToolAttempt) else None
        if result and _is_plain_success(flow, request.tool, result):
            with suppress(ProxyError):
                await self._store.put(
                    "cache",
                    key,
                    caller.digest,
                    Item(pack_result(result), time.time() + seconds, caller.agent),
                )
        return response


def _key_of(flow: Flow, request: ToolRequest) -> str:
    """Returns a digest of all that the result may depend on."""
    mcp = flow.route.mcp
    sent = request.headers.items() if request.ingress.is_transparent and not mcp else ()
    varying = sorted(f"{name}: {value}" for name, value in sent if name.lower() not in _NOT_ABOUT_THE_RESULT)
    session = [mcp and mcp.session, request.tool.remote_name and flow.caller.context.session]
    call, keys = call_fingerprint(flow, request), callers_credentials(flow, request)
    return fingerprint(flow.caller.digest, call, request.tool.digest, keys, varying, session)


def _is_plain_success(flow: Flow, tool: Tool, result: Result) -> bool:
    if result.status != 200:
        return False
    parsed = parse_result(flow, tool, result)
    return parsed.failure is None and not parsed.resembles_an_error


FEATURE = ToolCache
