"""The timeout, the breaker, the pace and the metrics with which every outside classifier is called."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Literal, TypeVar, get_args
from weakref import WeakValueDictionary

from aiolimiter import AsyncLimiter
from cachetools import TTLCache
from multidict import CIMultiDict

from adapters import json_text
from adapters.errors import Unreadable
from proxy.config.sections.classifier import Classifier
from proxy.config.sections.routing import Timeouts
from proxy.error_log import LogThrottle
from proxy.errors import ProxyError
from proxy.metrics import Metrics
from proxy.upstream.auth.base import OutgoingRequest
from proxy.upstream.breaker import Breaker
from proxy.upstream.call_result import CallResult
from proxy.upstream.client import Client, Destination, UpstreamError

log = logging.getLogger(__name__)

T = TypeVar("T")

Cause = Literal["failed", "timeout", "rejected", "throttled", "unreadable", "paused", "paced"]
_PROVOKED: dict[int, Cause] = {400: "rejected", 413: "rejected", 422: "rejected", 429: "throttled"}
"""The statuses that one caller can provoke, which must not open the breaker for everybody."""
_MAX_FAILED_CALLERS = 1024
_MAX_RESPONSE = 4 * 1024**2
_MICROSECONDS = 10**6


class NoVerdict(Exception):
    """A classifier gave no verdict. The message says why, and never quotes the text or the response."""

    def __init__(self, cause: Cause, why: str, *, retry_after: float | None = None) -> None:
        super().__init__(why)
        self.cause, self.retry_after = cause, retry_after


class Unauthorized(NoVerdict):
    """A classifier answered 401, after which a new token may serve."""


class ClassifierGate:
    """Calls one classifier within its limits.

    `name` labels its metrics, `title` names it in messages, and `advice` ends the log line of a failure.
    """

    def __init__(
        self, name: str, title: str, settings: Classifier, metrics: Metrics, advice: str = ""
    ) -> None:
        self.name, self._title, self._settings, self._advice = name, title, settings, advice
        self.breaker = Breaker(title, settings.breaker)
        self._limiter = AsyncLimiter(settings.pace.amount, settings.pace.seconds)
        self._turns = WeakValueDictionary[str, asyncio.Lock]()
        self._served: TTLCache[str, None] = TTLCache(2, settings.breaker.window)
        """The latest callers who got a verdict. Of two, one is surely not the caller who asks."""
        self._failed: TTLCache[str, None] = TTLCache(_MAX_FAILED_CALLERS, settings.breaker.window)
        """The callers for whom the breaker has counted a failure within its window."""
        self._log_throttle = LogThrottle()
        self._calls = metrics.counter(
            "classifier_calls", "Calls to a guardrail or an analyzer, by result.", "classifier", "result"
        )
        self._time = metrics.counter(
            "classifier_seconds", "The time that those calls took.", "classifier", unit=_MICROSECONDS
        )
        for result in ("ok", *get_args(Cause)):  # Prometheus sees no increase in a counter's first value.
            self._calls[name, result] += 0

    @property
    def fails_closed(self) -> bool:
        return self._settings.on_failure == "refuse"

    async def call(self, caller: str, send: Callable[[], Awaitable[T]], deadline: float | None = None) -> T:
        """Returns what `send` returns, or raises NoVerdict. `send` makes one request and reads its verdict.

        The timeout includes the wait for the pace. A `deadline` replaces it, for calls that share one.
        """
        deadline = deadline or time.monotonic() + self._settings.timeout
        try:
            self._require_admission()  # An open breaker refuses at once, and spends no turn.
            await self._wait_for_turn(caller, deadline)
            self._require_admission()
            verdict = await self._send(caller, send, deadline)
        except NoVerdict as failure:
            self._calls[self.name, failure.cause] += 1
            if self._log_throttle.allows():
                effect = "Calls are refused" if self.fails_closed else "Text passes unchecked"
                log.error("%s, since %s fails: %s.%s", effect, self._title, failure, self._advice)
            raise
        self._calls[self.name, "ok"] += 1
        return verdict

    def refusal(self, failure: NoVerdict) -> ProxyError:
        """Returns the error for a call whose text the classifier did not read."""
        message = f"T{self._title[1:]} could not read this call's text: {failure}."
        error = ProxyError("DETECTOR_UNAVAILABLE", message, retry_after=failure.retry_after)
        if failure.cause == "rejected":
            error.retryable, error.suggestion = False, "Do not send the same content again."
        return error

    def _require_admission(self) -> None:
        if wait := self.breaker.wait(time.monotonic()):
            raise NoVerdict("paused", "it keeps failing, so calls to it are paused", retry_after=wait)

    async def _wait_for_turn(self, caller: str, deadline: float) -> None:
        """Waits for the pace. Each caller has one place in its queue, so that a flood delays nobody else."""
        try:
            async with (
                asyncio.timeout(deadline - time.monotonic()),
                self._turns.setdefault(caller, asyncio.Lock()),
            ):
                await self._limiter.acquire()
        except TimeoutError:
            raise NoVerdict("paced", "more calls wait for it than its `pace` lets through") from None

    async def _send(self, caller: str, send: Callable[[], Awaitable[T]], deadline: float) -> T:
        began, generation, health = time.monotonic(), self.breaker.admit(), CallResult.NEUTRAL
        try:
            async with asyncio.timeout(deadline - began):
                verdict = await send()
        except TimeoutError:
            if deadline - began > self._settings.timeout / 2:  # Otherwise the time went on something else.
                health = self._failure_of(caller)
            raise NoVerdict("timeout", "the server did not answer in time") from None
        except NoVerdict as failure:
            health = self._failure_of(caller) if failure.cause == "failed" else health
            raise
        except (Unreadable, LookupError, TypeError, ValueError):
            raise NoVerdict("unreadable", "its answer holds no verdict that Sidegate can read") from None
        else:
            health, self._served[caller] = CallResult.SUCCESS, None
            return verdict
        finally:
            self.breaker.report(generation, health, now := time.monotonic())
            self._time[(self.name,)] += round((now - began) * _MICROSECONDS)

    def _failure_of(self, caller: str) -> CallResult:
        """Returns what a failure counts as. While others get verdicts, one caller's failures count once.

        Its own texts may be too slow to judge, or may crash the server, and that must not stop the others.
        """
        if caller in self._failed and any(each != caller for each in self._served):
            return CallResult.NEUTRAL
        self._failed[caller] = None
        return CallResult.FAILURE


class JsonEndpoint:
    """The URL to which a classifier's requests are posted. `target` is its path and its query."""

    def __init__(
        self,
        client: Client,
        destination: Destination,
        target: str,
        seconds: float,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._client, self._destination, self._target = client, destination, target
        self._timeouts = Timeouts().model_copy(update={"first_byte": 2 * seconds, "idle": 2 * seconds})
        self._headers = {
            "Content-Type": "application/json",
            "Accept": "application/json",
            "User-Agent": "sidegate",
            **(headers or {}),
        }

    async def post(
        self, document: object, authenticate: Callable[[OutgoingRequest], Awaitable[None]] | None = None
    ) -> object:
        """Returns the parsed response. Raises NoVerdict if there is none, or else Unreadable."""
        body = json_text.dump_plain(document)
        request = OutgoingRequest(
            "POST", self._destination.host, self._target, CIMultiDict(self._headers), body
        )
        try:
            if authenticate:
                await authenticate(request)
            exchange = await self._client.connect(self._destination, self._timeouts)
            try:
                await exchange.send("POST", request.target, request.headers, body)
                if (status := exchange.status) >= 300:
                    kind = Unauthorized if status == 401 else NoVerdict
                    raise kind(_PROVOKED.get(status, "failed"), f"the server answered {status}")
                return json_text.parse(await exchange.read_all(_MAX_RESPONSE))
            finally:
                exchange.close()
        except UpstreamError as error:
            raise NoVerdict("failed", f"the server {error}") from None
