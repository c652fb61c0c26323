"""Keeps a record of each failed call, from which its own caller can try again."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web

from proxy.core.flow import Flow
from proxy.core.request import ToolRequest
from proxy.errors import RESUME_HEADER, ProxyError
from proxy.features.approvals.state import ApprovalState, ResumedCall, last_attempt, was_served_from_store
from proxy.storage.ids import new_id
from proxy.storage.ttl_store import Item, TtlStore
from proxy.tools.snapshot import Snapshot

KEPT_FOR = 1800.0


def no_such_failure() -> ProxyError:
    return ProxyError(
        "NOT_FOUND", "This caller has no such failed call. It may have expired, or been resumed."
    )


class Resumes:
    """The records of failed calls."""

    def __init__(self, store: TtlStore) -> None:
        self._store = store

    async def find(self, flow: Flow, resume_id: str) -> Snapshot:
        if item := await self._store.get("resume", resume_id, flow.caller.digest):
            return Snapshot.unpack(item.value)
        raise no_such_failure()

    async def around(
        self, flow: Flow, request: ToolRequest, run: Callable[[], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        """Runs a call, and gives its caller a resume id if it fails."""
        taken = None
        if isinstance(request, ResumedCall):  # It leaves the store while it runs, so nobody resumes it twice.
            taken = await self._store.take("resume", request.resume_id, flow.caller.digest)
            if taken is None:
                raise no_such_failure()
        try:
            response = await run()
        except BaseException as error:
            if (name := await self.keep(flow, taken)) and isinstance(error, ProxyError):
                error.details["resume_id"] = name
            raise
        if flow.outcome != "ok" and not response.prepared and (name := await self.keep(flow, taken)):
            response.headers[RESUME_HEADER] = name
        return response

    async def keep(self, flow: Flow, taken: Item | None = None) -> str | None:
        """Stores the record of a failure, or puts back the one that was `taken`, and returns its id."""
        request = flow.request
        assert isinstance(request, ToolRequest)
        with suppress(ProxyError):  # The failure itself is what the caller must hear of.
            if isinstance(request, ResumedCall) and taken:
                return await self._put_back(flow, request, taken)
            if flow.outcome not in ("failed", "unknown") or not request.tool.settings.resumes:
                return None
            # A repeat of a stored failure leads to the same record, and so to one more try at most.
            entry = flow.state[ApprovalState].entry
            name = new_id("res", entry.id if entry else "")
            if was_served_from_store(flow):
                return name if await self._store.get("resume", name, flow.caller.digest) else None
            await self._put(flow, request, name, request.tool.settings.resumes, time.time() + KEPT_FOR)
            return name
        return None

    async def _put_back(self, flow: Flow, request: ResumedCall, taken: Item) -> str | None:
        name, left = request.resume_id, request.failed.resumes_left
        if flow.outcome == "ok":
            return None
        if (flow.attempt and flow.attempt.progress.was_attempted) or was_served_from_store(flow):
            await self._put(flow, request, name, left - 1, taken.expires_at)
            return name if left > 1 else None
        await self._store.put("resume", name, flow.caller.digest, taken)
        return name

    async def _put(self, flow: Flow, request: ToolRequest, name: str, left: int, expires_at: float) -> None:
        resumed, taint = request if isinstance(request, ResumedCall) else None, flow.facts.taint
        was_in_doubt = resumed is not None and resumed.failed.may_have_run
        is_same_call = not was_in_doubt and (resumed is None or resumed.is_a_repeat)
        snapshot = Snapshot(
            request.tool.key,
            request.arguments,
            key=request.upstream_key,
            flags=sorted(taint.flags),
            findings=sorted(taint.findings),
            flag_sources=taint.stored_sources(),
            data_labels=taint.stored_labels(),
            proposed_by=flow.facts.proposed_by,
            resumes_left=left,
            may_have_run=was_in_doubt or _may_have_run(flow),
            is_repeatable=flow.state[ApprovalState].left_no_trace and is_same_call,
        )
        await self._store.put(
            "resume", name, flow.caller.digest, Item(snapshot.packed(), expires_at, flow.caller.agent)
        )

    async def note_unattended(self, flow: Flow, name: str) -> None:
        """Notes that a resumed call may have run, after it was sent with no caller waiting.

        No resumption is used up here. That happens when the caller repeats it and gets the stored result.
        """
        with suppress(ProxyError):
            if _may_have_run(flow) and (item := await self._store.get("resume", name, flow.caller.digest)):
                snapshot = Snapshot.unpack(item.value)
                snapshot.may_have_run = True
                await self._store.put(
                    "resume", name, flow.caller.digest, item._replace(value=snapshot.packed())
                )


def _may_have_run(flow: Flow) -> bool:
    return (attempt := last_attempt(flow)) is not None and attempt.may_have_run(flow.outcome)
