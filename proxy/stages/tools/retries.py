"""Tries a tool again, if that cannot make anything happen twice."""

import asyncio
import random
import time

from aiohttp import web

from adapters.errors import Unreadable
from proxy.call import Attempt, Call, ToolUse
from proxy.config.schema import Retry
from proxy.errors import ProxyError
from proxy.features.breakers.breaker import CallResult
from proxy.routing import cooldowns
from proxy.stages import refuse
from proxy.stages.settle import release
from proxy.stages.tools import effects
from proxy.upstream.client import UpstreamError


async def with_retries(use: ToolUse, attempt: Attempt, call: Call) -> web.StreamResponse:
    """Makes the call's attempts. A write's outcome is `unknown` unless one succeeded or each was refused."""
    try:
        return await _each_attempt(use, attempt, call)
    except ConnectionError:  # The caller has left.
        raise
    except Exception as error:
        raise refuse.blame(call, error) from None
    finally:
        if call.outcome != "ok":
            if use.had_unknown_attempt or effects.is_outcome_unknown(call, use):
                call.outcome = "unknown"
            use.may_have_run = effects.may_have_run(call, use)


async def _each_attempt(use: ToolUse, attempt: Attempt, call: Call) -> web.StreamResponse:
    retry, number = use.tool.settings.retry, 0
    while True:
        number, began = number + 1, time.monotonic()
        result: ProxyError | web.StreamResponse
        try:
            result = await attempt(call)
        except (ProxyError, UpstreamError, Unreadable) as error:
            result = refuse.blame(call, error)
        wait = _wait_before_next(call, use, retry, number, result) if retry else None
        if wait is not None or use.attempts:
            took = round((time.monotonic() - began) * 1000, 1)
            ending = {"outcome": call.outcome, "status": use.status or result.status, "duration_ms": took}
            use.attempts = [*use.attempts, ending]
        if wait is None:
            if isinstance(result, ProxyError):
                raise result
            return result
        use.had_unknown_attempt |= effects.is_outcome_unknown(call, use)
        release(call)
        use.forget_attempt()
        call.exchange = call.status = None
        call.is_sent, call.verdict, call.outcome = False, CallResult.NEUTRAL, "abandoned"
        call.tally.clear()
        with call.waiting():
            await asyncio.sleep(wait)


def may_pass(use: ToolUse, result: object) -> bool:
    """Whether the failure is of a kind that time may cure."""
    if use.status >= 400:
        return use.status in (408, 429) or (use.status >= 500 and use.status != 501)
    return isinstance(result, ProxyError) and result.code.startswith("UPSTREAM_") and result.retryable


def _wait_before_next(call: Call, use: ToolUse, retry: Retry, number: int, result: object) -> float | None:
    is_harmless = not call.is_sent or use.tool.is_idempotent
    if retry.backoff == "none" or number >= retry.attempts or call.stream is not None:
        return None
    if not is_harmless or not may_pass(use, result):
        return None
    asked = (call.exchange and call.exchange.status and cooldowns.retry_after(call.exchange.headers)) or 0.0
    return max(asked, delay(retry, number)) if asked <= retry.max_delay else None


def delay(retry: Retry, number: int) -> float:
    """After the attempt of this number. Jitter keeps callers who failed together from returning together."""
    if retry.backoff == "linear":
        return min(retry.delay * number, retry.max_delay)
    return min(retry.delay * 2.0 ** (number - 1), retry.max_delay) * random.uniform(0.5, 1.0)
