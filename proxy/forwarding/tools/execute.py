"""Runs an authorized tool call: through the features that wrap it, and then attempt by attempt."""

from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal

from aiohttp import web

from adapters.connectors.contract import Result
from proxy.core.attempt import ToolAttempt
from proxy.core.feature import ToolHandler
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import ToolRequest
from proxy.forwarding.attempts import admit_unsent, start_attempt
from proxy.forwarding.failures import ATTEMPT_ERRORS, classify_error
from proxy.forwarding.tools.results import deliver_result
from proxy.forwarding.tools.retries import try_with_retries


def execute_tool(flow: Flow, permit: Permit[ToolRequest]) -> Awaitable[web.StreamResponse]:
    if page := permit.request.page:
        return serve_stored(flow, permit, page.result, "page")
    return tool_handler(flow)(flow, permit)


def tool_handler(flow: Flow, *, inside: object = None) -> ToolHandler:
    """Returns the function that makes a call's attempts, wrapped in each feature's `around_tool`.

    With `inside`, only the features after that one wrap it, so that it can go on with a call that it delayed.
    """
    proceed: ToolHandler = try_with_retries
    for around_tool in reversed(flow.hooks.around_tool):
        if inside and getattr(around_tool, "__self__", None) is inside:
            break
        proceed = partial(around_tool, proceed=proceed)
    return proceed


async def serve_stored(
    flow: Flow, permit: Permit[ToolRequest], result: Result, source: Literal["cache", "page"]
) -> web.StreamResponse:
    """Serves a result from the cache or from a stored page. The call still counts against limits."""
    await admit_unsent(flow, permit)
    with stored_attempt(flow, permit, source) as attempt:
        return await deliver_result(flow, attempt, result)


@contextmanager
def stored_attempt(
    flow: Flow, permit: Permit[ToolRequest], source: Literal["stored", "cache", "page"]
) -> Iterator[ToolAttempt]:
    """Yields an attempt that sends nothing, and notes on it the error with which the block ends."""
    start_attempt(flow, attempt := ToolAttempt(permit, is_rpc=flow.route.mcp is not None))
    attempt.served_from = source
    try:
        yield attempt
    except ATTEMPT_ERRORS as error:
        attempt.error = classify_error(flow, error)
        raise attempt.error from None
