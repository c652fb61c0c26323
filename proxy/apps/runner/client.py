"""The runner's calls to the pipeline, for one caller."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import quote

from multidict import CIMultiDict, CIMultiDictProxy

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.apps.runner.sizes import Shortener
from proxy.call import Inner, Principal
from proxy.runtime import Runtime
from proxy.stages import inner
from proxy.stages.inner import Reply

_TRIES = 3
_LONGEST_WAIT = 60.0


class Client:
    def __init__(
        self, runtime: Runtime, principal: Principal, seconds: float, *, wants_all_rows: bool = False
    ) -> None:
        self._runtime = runtime
        self._wants_all_rows = wants_all_rows
        self.principal = principal
        self.deadline = time.monotonic() + seconds
        self.after_a_wait: Callable[[], Awaitable[None]] | None = None
        """Raises if the call is no longer wanted."""

    @property
    def runtime(self) -> Runtime:
        return self._runtime.latest

    @property
    def shorten(self) -> Shortener:
        return Shortener(self.runtime.protection_of(self.principal.agent).scanner)

    @property
    def time_left(self) -> float:
        return self.deadline - time.monotonic()

    async def get(self, path: str) -> Reply:
        asked = Inner(self.principal, "GET", path, wants_all_rows=self._wants_all_rows)
        return await self._patiently(partial(inner.send, self._runtime, asked))

    async def call_tool(self, name: str, arguments: JsonObject, key: str | None = None) -> Reply:
        headers = CIMultiDictProxy(CIMultiDict({"Idempotency-Key": key} if key else {}))
        path = f"/tools/{quote(name, safe='@', errors='replace')}"
        asked = Inner(
            self.principal,
            "POST",
            path,
            json_text.dump(arguments),
            headers,
            wants_all_rows=self._wants_all_rows,
        )
        return await self._patiently(partial(inner.send, self._runtime, asked))

    async def ask_model(self, body: JsonObject) -> Reply:
        return await self._patiently(
            partial(inner.ask_model, self._runtime, self.principal, "/chat/completions", body)
        )

    async def _patiently(self, send: Callable[[], Awaitable[Reply]]) -> Reply:
        """Waits out a limit, or a model's hiccup, as an SDK would. A tool has its own `retry`."""
        for number in range(1, _TRIES):
            reply = await send()
            refusal = reply.refusal
            if not (refusal and refusal.retryable):
                return reply
            is_limited = refusal.code in ("RATE_LIMITED", "BUSY") and not reply.call.was_attempted
            wait = refusal.retry_after or number / 2
            is_worth_it = wait < min(_LONGEST_WAIT, self.time_left) and not self.runtime.draining.is_set()
            if not is_worth_it or not (is_limited or (reply.call.model and reply.call.was_attempted)):
                return reply
            await asyncio.sleep(wait)
            if self.after_a_wait:
                await self.after_a_wait()
        return await send()

    async def withdraw(self, approval_id: str) -> bool:
        """False if it is too late."""
        by, reason = f"agent:{self.principal.agent}", "Its run was cancelled."
        if await self.runtime.ledger.decide(approval_id, "rejected", by, reason) is None:
            return False
        self.runtime.note_approval(approval_id, "rejected", by=by, reason=reason)
        return True
