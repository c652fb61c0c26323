"""The object that follows one request through the pipeline, and holds the value of each phase."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from aiohttp import web

from adapters.framing import content_coding
from proxy.core.attempt import Attempt
from proxy.core.caller import UNIDENTIFIED, Caller
from proxy.core.decisions import Decisions
from proxy.core.downstream import Downstream
from proxy.core.facts import Facts
from proxy.core.inbound import Inbound
from proxy.core.outcome import Outcome, outcome_of
from proxy.core.permit import Permit
from proxy.core.request import Request, ToolRequest
from proxy.core.route import Route
from proxy.core.state import State
from proxy.core.upstream import Upstream
from proxy.errors import ProxyError
from proxy.policy.inputs import Action
from proxy.tools.catalog import Tool
from proxy.upstream.auth import issued

if TYPE_CHECKING:
    from proxy.core.batches import Line
    from proxy.core.hooks import Hooks
    from proxy.core.ingress import Ingress
    from proxy.core.plan import Plan
    from proxy.detection.scrubber import Scrubber
    from proxy.identity.provider_keys import ProviderKey

STOP_WITHIN = 1.0
"""The seconds that a stopped request has to settle, and its caller to take the error."""

_SHORTEST_TOKEN = 16
"""A shorter bearer token is a placeholder, such as `undefined`, which may be a word of a result too."""


class Flow:
    """One request, with the result of each phase that it has passed.

    A phase that was not reached leaves its value at None. A hook gets the values that are certain to exist
    as arguments, so only code that runs at the end of a request has to test for them.
    """

    ingress: Ingress | None = None
    caller: Caller = UNIDENTIFIED
    provider_key: ProviderKey | None = None
    """The caller's own key for the upstream that it called, if that upstream takes one."""
    request: Request | None = None
    permit: Permit[Request] | None = None
    attempt: Attempt | None = None
    """The latest attempt."""
    response: web.StreamResponse | None = None
    error: ProxyError | None = None
    stopped_by: ProxyError | None = None
    """The error with which the request was stopped from outside, as by a suspension or a revoked key."""
    stop_cancellations = 0
    """The number of cancellations of the task that `stop` has made. Any other is a hang-up."""
    cost: int | None = None
    """The cost of all attempts together, or None if no model had a price."""
    waited: float = 0.0
    """The seconds that were spent waiting for an upstream, a person or a queue."""
    task: asyncio.Task[Any] | None = None
    memo: State | None = None
    """The cache entry that a model request shares with its caller's other requests for the same model."""
    line: Line | None = None
    """What the flow has of its batch, if it is that of a line."""

    def __init__(self, plan: Plan, inbound: Inbound, downstream: Downstream) -> None:
        self.plan = plan
        self.hooks: Hooks = plan.hooks
        self.id = inbound.id
        self.inbound = inbound
        self.downstream = downstream
        self.route = Route()
        self.facts = Facts()
        self.decisions = Decisions()
        self.state = State()
        """The features' own objects for this request."""
        self.writes: list[asyncio.Future[Any]] = []
        """The store writes that the response waits for, since the caller's next request may need them."""

    @property
    def action(self) -> Action | None:
        """The action that was last attempted, or else the one that was requested."""
        if self.attempt:
            return self.attempt.evaluation.action
        return self.request.action if self.request else None

    @property
    def upstream(self) -> Upstream | None:
        """The upstream that was last tried, or else the one that would have been."""
        return (self.attempt or self.request or self.route).upstream

    @property
    def tool(self) -> Tool | None:
        """The tool that is called, even if the request could not be read to its end."""
        return self.request.tool if isinstance(self.request, ToolRequest) else self.route.tool

    @property
    def scrubber(self) -> Scrubber:
        """The scrubber that knows the configuration's secrets, the clouds' tokens and the caller's key."""
        scrubber = self.plan.audit.scrubber
        if issued.recent:
            scrubber = _with_issued(scrubber, issued.recent)
        if (bearer := self.route.bearer) and len(bearer.token) >= _SHORTEST_TOKEN:
            scrubber = scrubber.with_secrets([bearer.token])
        return scrubber.with_secrets(self.provider_key.secrets) if self.provider_key else scrubber

    def recorded_name(self, name: str | None) -> object:
        """Returns a user's or a tenant's name as a record has it. A product may name a user by its key."""
        return self.plan.audit.recorded_name(self.scrubber.name(name) if name and self.provider_key else name)

    @property
    def outcome(self) -> Outcome:
        """The outcome that the request would have if it ended now."""
        attempt = self.attempt
        return (
            outcome_of(attempt.progress, self.error or attempt.error)
            if attempt
            else outcome_of(None, self.error)
        )

    @property
    def status(self) -> int | None:
        """The status that the caller got, or that the upstream gave if the caller had left by then."""
        if self.response is not None:
            return self.response.status
        if self.attempt is None:
            return None
        progress, stream = self.attempt.progress, self.downstream.stream
        if progress.is_committed and stream is not None:
            return stream.status
        return progress.status if progress.is_complete else None

    def decoded(self, body: bytes, headers: Mapping[str, str]) -> bytes:
        """Returns a body without its Content-Encoding, within `bounds.body`."""
        return content_coding.decode(body, headers.get("Content-Encoding", ""), self.plan.bounds.body)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Counts the block's time as a wait, and not as Sidegate's own overhead."""
        began = time.monotonic()
        try:
            yield
        finally:
            attempt = self.attempt
            if not (attempt and attempt.sent_at and not attempt.responded_at):  # `count_attempt` adds those.
                self.waited += time.monotonic() - began

    def stop(self, error: ProxyError) -> None:
        """Ends the request with this error, wherever it waits. It must be called from another task."""
        self.stopped_by = error
        self._cancel_until_ended()

    def _cancel_until_ended(self) -> None:
        """Cancels the task, and again later, in case its cleanup waits for something that does not come."""
        if self.response is None and self.task and self.task.cancel():
            self.stop_cancellations += 1
            self.task.get_loop().call_later(STOP_WITHIN, self._cancel_until_ended)

    def move_to_latest_plan(self) -> None:
        """Moves a request that has waited to the configuration and policy that are in force now."""
        self.plan.flows -= 1
        self.plan = self.plan.latest
        self.plan.flows += 1
        self.hooks = self.plan.observing_hooks if self.caller.is_observed else self.plan.hooks


@lru_cache(maxsize=2)
def _with_issued(scrubber: Scrubber, secrets: tuple[str, ...]) -> Scrubber:
    return scrubber.with_secrets(secrets)
