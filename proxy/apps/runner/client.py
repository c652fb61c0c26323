"""The runner's subrequests to the pipeline, for one caller."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import cast
from urllib.parse import quote

from multidict import CIMultiDict, CIMultiDictProxy

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.apps import subrequests
from proxy.apps.runner.ingress import RunIngress
from proxy.apps.runner.sizes import Shortener
from proxy.apps.runner.store.base import Runs
from proxy.apps.subrequests import Reply
from proxy.core.context import BuildContext
from proxy.core.host import Host
from proxy.core.inbound import Principal, Subrequest
from proxy.features.approvals.approvals import Approvals

_TRIES = 3
_LONGEST_WAIT = 60.0


class RunClient:
    """Makes a run's model requests and tool calls.

    A run may outlast a reload, so it uses what is in force.
    """

    def __init__(
        self, host: Host, principal: Principal, seconds: float, *, wants_all_rows: bool = False
    ) -> None:
        self._wants_all_rows = wants_all_rows
        self.host = host
        self.principal = principal
        self.deadline = time.monotonic() + seconds
        self.after_a_wait: Callable[[], Awaitable[None]] | None = None
        """A check that raises if the request is no longer wanted."""

    @property
    def _runner(self) -> RunIngress:
        return cast(RunIngress, self.host.plan.endpoints["agent"])

    @property
    def context(self) -> BuildContext:
        return self._runner.context

    @property
    def runs(self) -> Runs:
        return self._runner.runs

    @property
    def approvals(self) -> Approvals:
        return self._runner.approvals

    @property
    def shorten(self) -> Shortener:
        return Shortener(self.host.plan.redactor.scanner_of(self.principal.agent))

    @property
    def time_left(self) -> float:
        return self.deadline - time.monotonic()

    async def get(self, path: str) -> Reply:
        asked = Subrequest(self.principal, "GET", path, wants_all_rows=self._wants_all_rows)
        return await self._with_retries(partial(subrequests.send, self.host, asked))

    async def call_tool(self, name: str, given: JsonObject, key: str | None = None) -> Reply:
        return await self.post(f"/tools/{quote(name, safe='@', errors='replace')}", given, key)

    async def post(self, path: str, body: JsonObject, idempotency_key: str | None = None) -> Reply:
        sent = CIMultiDictProxy(CIMultiDict({"Idempotency-Key": idempotency_key} if idempotency_key else {}))
        asked = Subrequest(
            self.principal, "POST", path, json_text.dump(body), sent, wants_all_rows=self._wants_all_rows
        )
        return await self._with_retries(partial(subrequests.send, self.host, asked))

    async def delegated(self, terms: JsonObject, proposed_by: str) -> "RunClient":
        """Returns a client that acts with a key of these terms. Raises ProxyError if none is issued."""
        principal = await subrequests.delegate(self.host, self.principal, terms, proposed_by)
        return RunClient(self.host, principal, self.time_left)

    async def ask_model(self, body: JsonObject) -> Reply:
        return await self._with_retries(
            partial(subrequests.ask_model, self.host, self.principal, "/chat/completions", body)
        )

    async def _with_retries(self, send: Callable[[], Awaitable[Reply]]) -> Reply:
        """Waits out a limit or a model's transient failure, as an SDK would. A tool has its own `retry`."""
        for number in range(1, _TRIES):
            reply = await send()
            error = reply.error
            if not (error and error.retryable):
                return reply
            is_limited = error.code in ("RATE_LIMITED", "BUSY") and not reply.was_attempted
            wait = error.retry_after or number / 2
            is_worth_it = wait < min(_LONGEST_WAIT, self.time_left) and not self.host.draining.is_set()
            if not is_worth_it or not (is_limited or (reply.model and reply.was_attempted)):
                return reply
            await asyncio.sleep(wait)
            if self.after_a_wait:
                await self.after_a_wait()
        return await send()

    async def withdraw(self, approval_id: str) -> bool:
        """Rejects one of the run's approvals, and returns False if it is too late for that."""
        by, reason = f"agent:{self.principal.agent}", "Its run was cancelled."
        if await self.approvals.ledger.decide(approval_id, "rejected", by, reason) is None:
            return False
        self.approvals.record_step(approval_id, "rejected", by=by, reason=reason)
        return True
