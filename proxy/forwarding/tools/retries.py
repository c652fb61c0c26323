"""Tries a tool again, if that cannot make anything happen twice."""

import asyncio
import random
import time

from aiohttp import web

from proxy.config.sections.tools import Retry
from proxy.core.attempt import ToolAttempt
from proxy.core.flow import Flow
from proxy.core.outcome import attempt_outcome, is_effect_unknown
from proxy.core.permit import Permit
from proxy.core.request import ToolRequest
from proxy.errors import ProxyError
from proxy.forwarding.attempts import prepare_to_send, start_attempt
from proxy.forwarding.failures import classify_error
from proxy.routing import cooldowns


async def try_with_retries(flow: Flow, permit: Permit[ToolRequest]) -> web.StreamResponse:
    """Returns the response of the last attempt, or raises its error."""
    request, number = permit.request, 0
    retry, attempt = request.tool.settings.retry, _new_attempt(flow, permit)
    while True:
        number, began = number + 1, time.monotonic()
        ending: ProxyError | web.StreamResponse
        try:
            await prepare_to_send(flow, attempt)
            ending = await request.ingress.send(flow, attempt)
        except ConnectionError:  # The caller has left.
            raise
        except Exception as error:
            ending = attempt.error = classify_error(flow, error)
        wait = _wait_before_next(attempt, retry, number) if retry else None
        outcome = attempt_outcome(attempt.progress, attempt.error)
        if wait is not None or flow.decisions.attempts:
            took = round((time.monotonic() - began) * 1000, 1)
            entry = {
                "outcome": outcome,
                "status": attempt.progress.status or ending.status,
                "duration_ms": took,
            }
            flow.decisions.attempts = [*flow.decisions.attempts, entry]
        if wait is None:
            if isinstance(ending, ProxyError):
                raise ending
            return ending
        earlier, attempt = attempt.progress, _new_attempt(flow, permit)
        attempt.progress.was_attempted = earlier.was_attempted
        attempt.progress.follows_unknown = earlier.follows_unknown or is_effect_unknown(earlier, outcome)
        with flow.waiting():
            await asyncio.sleep(wait)


def _new_attempt(flow: Flow, permit: Permit[ToolRequest]) -> ToolAttempt:
    start_attempt(flow, attempt := ToolAttempt(permit, is_rpc=flow.route.mcp is not None))
    return attempt


def is_transient(status: int, error: ProxyError | None) -> bool:
    """Returns whether a failure may go away on a retry. `status` is the tool's own, or 0."""
    if status >= 400:
        return status in (408, 429) or (status >= 500 and status != 501)
    return error is not None and error.code.startswith("UPSTREAM_") and error.retryable


def _wait_before_next(attempt: ToolAttempt, retry: Retry, number: int) -> float | None:
    """Returns the seconds until the next attempt, or None if there is to be none."""
    progress, exchange = attempt.progress, attempt.exchange
    if retry.backoff == "none" or number >= retry.attempts or progress.is_committed:
        return None
    if (progress.is_sent and not progress.is_repeatable) or not is_transient(progress.status, attempt.error):
        return None
    retry_after = (exchange and exchange.status and cooldowns.retry_after(exchange.headers)) or 0.0
    return max(retry_after, delay(retry, number)) if retry_after <= retry.max_delay else None


def delay(retry: Retry, number: int) -> float:
    """Returns the pause after the attempt of this number. Jitter keeps callers from returning together."""
    if retry.backoff == "linear":
        return min(retry.delay * number, retry.max_delay)
    return min(retry.delay * 2.0 ** (number - 1), retry.max_delay) * random.uniform(0.5, 1.0)
