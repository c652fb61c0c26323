"""Sends a call with a key or an approval once. One request claims it, and the others get its result."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from aiohttp import web

from adapters import json_text
from adapters.connectors.contract import Result
from proxy.authorization.authorize import authorize
from proxy.core.attempt import ToolAttempt
from proxy.core.feature import ToolHandler
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import ToolRequest
from proxy.errors import APPROVAL_HEADER, ProxyError
from proxy.features.approvals.approvals import Approvals
from proxy.features.approvals.config import Idempotency
from proxy.features.approvals.duplicates import Duplicates
from proxy.features.approvals.errors import denial_of, flag_sentences, no_approver_error, pending_error
from proxy.features.approvals.requirements import can_be_approved, to_ask_again
from proxy.features.approvals.snapshots import authorize_approved, snapshot_of_call
from proxy.features.approvals.state import ApprovalState, identity_of, last_attempt, note_entry, was_sent
from proxy.features.approvals.store.base import Entry
from proxy.forwarding.attempts import admit_unsent
from proxy.forwarding.failures import classify_error, stop_error
from proxy.forwarding.tools.execute import stored_attempt, tool_handler
from proxy.forwarding.tools.requests import callers_keys
from proxy.forwarding.tools.results import deliver_result
from proxy.forwarding.tools.retries import is_transient
from proxy.storage.encryption.cipher import KeyUnavailable
from proxy.tools.snapshot import Snapshot, pack_result, unpack_result

RETRY_UNATTENDED_IN = 10.0
_LIFTED_BY_ANOTHER_JWT = ("USER_TOKEN_REQUIRED", "USER_TOKEN_EXPIRED", "EXCHANGE_REFUSED")
_ENDED = ("done", "refused", "unknown", "rejected", "expired")

T = TypeVar("T")


class Executions:
    """Sends each entry of the ledger once."""

    def __init__(self, settings: Idempotency, approvals: Approvals, duplicates: Duplicates) -> None:
        self._settings, self._approvals, self._duplicates = settings, approvals, duplicates
        self._ledger = approvals.ledger

    async def at_most_once(
        self, flow: Flow, permit: Permit[ToolRequest], proceed: ToolHandler
    ) -> web.StreamResponse:
        request = permit.request
        if not (request.key or _needs_approval(flow, permit) or await self._joins_labelled(flow, request)):
            return await proceed(flow, permit)
        draft = Entry(
            "keyed", flow.caller.digest, request.key, identity_of(flow, request), agent=flow.caller.agent
        )
        decision = permit.evaluation.decision
        if permit.needs_approval and not await can_be_approved(flow, request.tool, decision):
            if (entry := await self._entry_if_sent(draft)) is None:
                raise no_approver_error(flow, request.tool, decision)
            await admit_unsent(flow, permit)
        else:
            await admit_unsent(flow, permit)
            entry = await self._open(flow, permit, draft)
        with self._ledger.waited_for(entry.id):
            try:
                return await self._follow(flow, permit, entry, may_send=True)
            except asyncio.CancelledError:
                if flow.stopped_by and not flow.state[ApprovalState].is_claimed:
                    await self._end_stopped(flow, entry)
                raise

    async def _end_stopped(self, flow: Flow, entry: Entry) -> None:
        """Withdraws the call of a request that was stopped, or says that another request may have sent it."""
        stopped = flow.stopped_by
        assert stopped is not None
        stop_error(flow, may_have_run=True)  # That holds unless the ledger says otherwise in time.
        with suppress(ProxyError):
            if entry.kind != "keyed":
                await self._approvals.withdraw(entry.id, stopped.message)
            if (await self._approvals.reread(entry)).state not in ("running", "done", "unknown"):
                flow.stopped_by = stopped

    async def _joins_labelled(self, flow: Flow, request: ToolRequest) -> bool:
        """Returns whether the identical write was held in a labelled conversation, and joins it if so.

        Policy may let the write go on without the labels, and its approval would then send it again.
        """
        state = flow.state[ApprovalState] if self._approvals.has_labels and request.tool.may_write else None
        if state is None or state.has_looked_for_earlier:
            return False
        try:
            earlier = await self.earlier_entry(flow, request)
        except KeyUnavailable:  # The identical write is there, so it must not go on by itself.
            raise
        except ProxyError:  # An outage stops only the calls that a label could refuse.
            earlier = None
        if earlier and earlier.snapshot and Snapshot.unpack(earlier.snapshot).data_labels:
            state.earlier = earlier
        return state.joins_an_approval

    async def report(self, flow: Flow, permit: Permit[ToolRequest], entry: Entry) -> web.StreamResponse:
        """Returns what has become of a call. Asking about a call never sends it."""
        return await self._follow(flow, permit, entry, may_send=False)

    async def earlier_entry(self, flow: Flow, request: ToolRequest) -> Entry | None:
        """Returns the entry that an earlier request opened for this very call, by its key or for approval."""
        if not self._ledger.exists:
            return None
        draft = Entry(
            "keyed" if request.key else "call", flow.caller.digest, request.key, identity_of(flow, request)
        )
        entry = await self._ledger.find(draft, rejoin=self._rejoin_for(flow, request))
        if entry is None or entry.fingerprint != draft.fingerprint:
            return None
        return None if await self._approvals.expire_with_its_key(flow.plan.keys, entry) else entry

    def _rejoin_for(self, flow: Flow, request: ToolRequest) -> float:
        # What a built-in tool holds may have changed, so the same call is no repeat once it has ended.
        return (
            self._settings.duplicate_window if flow.caller.user.id and not request.tool.is_built_in else 0.0
        )

    async def _entry_if_sent(self, draft: Entry) -> Entry | None:
        """Returns the entry of this very call if it has been sent. Its result needs nobody's approval."""
        if not (draft.key and await self._ledger.has_sent(draft)):
            return None
        entry = await self._open_keyed(draft)
        return (
            entry
            if entry.state in ("running", "done", "unknown") and entry.fingerprint == draft.fingerprint
            else None
        )

    async def _open_keyed(self, draft: Entry) -> Entry:
        retention = self._settings.retention
        return (await self._ledger.open(draft, expires=retention, keep_for=retention, rejoin=0))[0]

    async def _open(self, flow: Flow, permit: Permit[ToolRequest], draft: Entry) -> Entry:
        request, user = permit.request, flow.caller.user
        if _needs_approval(flow, permit):
            # At a mount, code that was told of a failure must not find later that the call went through.
            is_detached = not request.ingress.is_transparent and not callers_keys(flow, request)
            rejoin = self._rejoin_for(flow, request)
            pending = draft._replace(kind="call", is_detached=is_detached)
            snapshot = snapshot_of_call(flow, request, permit.evaluation.decision)
            entry = await self._approvals.request(
                flow, snapshot, pending, is_idempotent=request.tool.is_idempotent, rejoin=rejoin
            )
            await self._duplicates.note_held(flow, request, entry)
        else:
            entry = await self._open_keyed(draft)
        if entry.fingerprint != draft.fingerprint:
            raise ProxyError("IDEMPOTENCY_CONFLICT", "This Idempotency-Key was used for another call.")
        if entry.state == "done" and not request.key and not user.id:  # Anonymous users are not one person.
            error = ProxyError(
                "IDEMPOTENCY_CONFLICT", "An identical call was approved, and has already been made."
            )
            error.suggestion = "Do not repeat it. Its caller finds the result under the approval's id."
            await self._duplicates.note_already_made(flow, request)
            raise error
        return entry

    async def _follow(
        self, flow: Flow, permit: Permit[ToolRequest], entry: Entry, *, may_send: bool
    ) -> web.StreamResponse:
        """Waits for an entry to end, and returns the response.

        If `may_send` is true and the entry becomes ready, this request tries to claim and send the call.
        """
        deadline, response = self._approvals.deadline_for(flow), None
        while entry.state not in _ENDED:
            note_entry(flow, entry)
            if entry.state == "ready" and may_send:
                response = await _uninterrupted(flow, self.send(flow, permit.request, permit, entry))
                if response is not None:
                    break
            elif entry.state == "running" and may_send:
                with flow.waiting():
                    await self._ledger.watcher.wait({entry.id: entry.state})
            else:
                is_coming = (
                    may_send or entry.state == "running" or (entry.state == "ready" and entry.is_detached)
                )
                if not is_coming or not await self._approvals.wait_for_change(flow, entry, deadline):
                    raise pending_error(flow, entry)
            entry = await self._approvals.reread(entry)
        if response is None:
            response = await self._replay_ending(flow, permit, entry)
        if entry.kind != "keyed" and not response.prepared:
            response.headers[APPROVAL_HEADER] = entry.id
        return response

    async def send(
        self, flow: Flow, request: ToolRequest, permit: Permit[ToolRequest] | None, entry: Entry
    ) -> web.StreamResponse | None:
        """Claims the entry and sends its call. It returns None if another request has claimed it."""
        if not await self._claim(flow, entry):
            return None
        note_entry(flow, entry)
        flow.state[ApprovalState].is_claimed, error, reopened = True, None, None
        try:
            if permit is None or entry.kind == "call":
                permit = await authorize_approved(flow, request, Snapshot.unpack(entry.snapshot))
                tool, decision = permit.request.tool, permit.evaluation.decision
                if reopened := await to_ask_again(flow, self._approvals.signatures, entry, tool, decision):
                    note_entry(flow, entry := await self._approvals.reopen(flow, entry, reopened))
                    raise pending_error(flow, entry)
            elif flow.state[ApprovalState].is_repeat:
                permit = await _authorize_as_new(flow, request)
            # The features are looked up only now, since an approved call has moved to the plan in force.
            return await tool_handler(flow, inside=flow.plan.approvals)(flow, permit)
        except ProxyError as raised:
            error = raised
            raise
        except asyncio.CancelledError:
            if flow.stopped_by:
                error = flow.error = stop_error(flow)
            raise
        finally:
            # If the store fails, the entry's lease runs out and its outcome becomes unknown.
            with suppress(ProxyError):
                if not reopened:
                    await self._store_ending(flow, entry, error)

    async def _claim(self, flow: Flow, entry: Entry) -> bool:
        """Claims an entry. If the request is stopped meanwhile, an approved call ends and a key is freed.

        A claim that nobody follows up would lapse, and report an unknown outcome for a call never sent.
        """
        claiming = asyncio.create_task(self._ledger.claim(entry.id))
        try:
            return await asyncio.shield(claiming)
        except asyncio.CancelledError:
            with suppress(ProxyError):
                if await claiming:
                    note_entry(flow, entry)
                    flow.state[ApprovalState].is_claimed = True
                    flow.error = stop_error(flow) if flow.stopped_by else None
                    await self._store_ending(flow, entry, flow.error)
            raise

    async def _store_ending(self, flow: Flow, entry: Entry, error: ProxyError | None) -> None:
        is_attended, attempt = flow.downstream.is_attended, last_attempt(flow)
        is_stopped = flow.stopped_by is not None or (error is not None and error.code == "SUSPENDED")
        if not (is_stopped and entry.kind == "call") and _may_be_sent_again(
            attempt, entry, error, is_attended=is_attended
        ):
            flow.state[ApprovalState].left_no_trace = True
            await self._ledger.release(
                entry.id, retry_in=RETRY_UNATTENDED_IN if entry.is_detached and not is_attended else None
            )
            return
        outcome = (
            "refused" if not was_sent(flow) else "unknown" if flow.outcome == "abandoned" else flow.outcome
        )
        await self._ledger.finish(
            entry.id,
            _packed_ending(attempt.result if attempt else None, error),
            outcome,
            is_delivered=is_attended,
        )

    async def _replay_ending(
        self, flow: Flow, permit: Permit[ToolRequest], entry: Entry
    ) -> web.StreamResponse:
        note_entry(flow, entry)
        try:
            ending = await self._ledger.ending(entry.id)
        except KeyUnavailable as error:
            error.message = f"This call has ended before, and is not sent again. {error.message}"
            raise
        await self._ledger.note_delivered(entry.id)
        if entry.state in ("rejected", "expired"):
            raise denial_of(entry, flag_sentences(flow))
        with stored_attempt(flow, permit, "stored") as attempt:
            if ending is None:
                message = (
                    "This call was sent, but no answer was recorded. The action may or may not have happened."
                )
                raise ProxyError("OUTCOME_UNKNOWN", message)
            if ending.startswith(b"{"):
                raise _stored_error(entry, ending)
            return await deliver_result(flow, attempt, unpack_result(ending))


def _needs_approval(flow: Flow, permit: Permit[ToolRequest]) -> bool:
    return permit.needs_approval or (
        (state := flow.state.get(ApprovalState)) is not None and state.joins_an_approval
    )


async def _authorize_as_new(flow: Flow, request: ToolRequest) -> Permit[ToolRequest]:
    """Returns a permit for a call that was authorized as a repeat, and has to be sent after all."""
    flow.state[ApprovalState].earlier = None
    permit = await authorize(flow, request)
    if permit.needs_approval:
        raise ProxyError("BUSY", "The first request with this key did nothing. Send it again.", retry_after=1)
    return permit


async def _uninterrupted(flow: Flow, work: Coroutine[Any, Any, T]) -> T:
    """Finishes the work even if cancelled, since a caller that hangs up will retry and want the result."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        flow.downstream.is_attended = False
        if flow.stopped_by:
            task.cancel()
        try:
            await task  # A second cancellation, by a stop or at the end of a drain, does reach it.
        except Exception as error:
            flow.error = classify_error(flow, error)
        raise


def _may_be_sent_again(
    attempt: ToolAttempt | None, entry: Entry, error: ProxyError | None, *, is_attended: bool
) -> bool:
    if attempt is None or not attempt.progress.is_sent:
        if error and any(each["code"] in _LIFTED_BY_ANOTHER_JWT for each in error.reasons):
            return is_attended or entry.kind == "keyed"  # With nobody to bring one, the call ends.
        return error is None or error.code not in ("DENIED", "INVALID_ARGUMENTS")
    status, tool = attempt.progress.status, attempt.request.tool
    if attempt.is_unfinished or status == 429 or (status == 401 and is_attended):
        return True
    if entry.kind == "keyed" and tool.is_built_in and tool.settings.permission == "read_only":
        return True  # It is read again, because a stored result would outlive an erasure.
    return (
        entry.kind == "keyed"
        and tool.is_idempotent
        and (attempt.result is None or is_transient(status, error))
    )


def _packed_ending(result: Result | None, error: ProxyError | None) -> bytes | None:
    if result:
        return pack_result(result)
    if error is None or error.code == "OUTCOME_UNKNOWN":
        return None
    return json_text.dump({"code": error.code, "message": error.message, "reasons": error.reasons})


def _stored_error(entry: Entry, ending: bytes) -> ProxyError:
    error = ProxyError(**json_text.parse_object(ending), retryable=False)
    error.is_from_policy = error.code == "DENIED"  # It may be, and then its reason is a rule's.
    if entry.state == "refused":
        error.message = f"It was approved, and then refused: {error.message}"
    return error
