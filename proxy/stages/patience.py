"""Cuts a slow attempt short: at the deadline, or sooner if another model could really take over."""

import asyncio
import math
import time
from collections.abc import Awaitable

from aiohttp import web

from proxy.call import Call, Choice, ModelExchange
from proxy.config.schema import Failover
from proxy.stages.rewrite import can_carry
from proxy.upstream.client import UpstreamError

_GRACE_AFTER_A_HOLD = 30.0


def is_ready(call: Call, choice: Choice, now: float) -> bool:
    is_paused = choice.upstream.breakers.wait(choice.name, now)
    return not is_paused and not call.runtime.cooldowns.left(choice.key, now)


class Patience:
    """For one attempt."""

    def __init__(self, call: Call, model: ModelExchange, failover: Failover) -> None:
        self._call = call
        self._model = model
        self._setting = "first_byte" if model.request.stream else "whole_answer"
        self._seconds = (failover.first_byte if model.request.stream else failover.whole_answer) or math.inf
        self._deadline = call.started + failover.deadline
        self._timeout = asyncio.timeout(None)

    async def wait_for(self, attempt: Awaitable[web.StreamResponse]) -> web.StreamResponse:
        self._model.heard_at = now = time.monotonic()
        self._look_again(now + self._seconds, now)
        try:
            async with self._timeout:
                return await attempt
        except TimeoutError:
            if not self._timeout.expired():
                raise
            raise UpstreamError(
                f"did not answer in time (failover.{self._setting})", timed_out=True
            ) from None
        finally:
            self._timer.cancel()

    def _look_again(self, at: float, now: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(min(at, self._deadline) - now, self._look)

    def _look(self) -> None:
        call, model, now = self._call, self._model, time.monotonic()
        has_started = call.exchange is not None and call.exchange.has_started
        is_streaming = call.is_committed or (model.request.stream and has_started)
        if model.is_held:
            grace = min(self._seconds, _GRACE_AFTER_A_HOLD)
            self._deadline = max(self._deadline, now + grace)
            self._look_again(now + grace, now)
        elif now >= self._deadline:
            if not is_streaming:
                self._setting = "deadline"
                self._timeout.reschedule(0)
        elif now < model.heard_at + self._seconds:
            self._look_again(min(model.heard_at, now) + self._seconds, now)
        elif self._can_be_replaced(now):
            self._timeout.reschedule(0)
        else:
            self._look_again(now + self._seconds, now)

    def _can_be_replaced(self, now: float) -> bool:
        call, model = self._call, self._model
        return (
            model.has_fallback
            and not call.is_committed
            and (call.may_be_repeated or call.exchange is None)
            and any(is_ready(call, each, now) and can_carry(call, model, each) for each in model.choices)
        )
