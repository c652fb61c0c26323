"""Makes a run's calls to tools. A write's key comes from the run, so the ledger sends it once."""

import asyncio
import hashlib
import time
from typing import Any

from adapters import json_text
from proxy.apps.runner.client import RunClient
from proxy.apps.runner.record import Run, Step, Stop
from proxy.apps.subrequests import Reply
from proxy.errors import ProxyError
from proxy.tools.catalog import Tool

KEPT_TOKENS = 1_000_000
"""Of results, that one run stores. Each step has an equal share."""
_IN_DOUBT = "It was under way when the run was interrupted, and may or may not have happened."
_MAY_HAVE_RUN = "The action may have happened all the same."


def runs_once(tool: Tool) -> bool:
    return not tool.is_idempotent and (
        tool.settings.permission != "read_only" or tool.settings.idempotent is False
    )


def identity_of(step: Step) -> str:
    return json_text.dump_sorted([step.name, _by_value(step.arguments)]).decode()


def _by_value(value: Any) -> Any:
    """A model may write 5 once and 5.0 the next time."""
    if isinstance(value, dict):
        return {key: _by_value(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_by_value, value))
    if isinstance(value, float) and abs(value) < 2**53:
        return int(value) if value.is_integer() else float(value)
    return value


async def perform(client: RunClient, run: Run, step: Step, share: int, *, may_have_run: bool) -> None:
    """With `may_have_run`, an earlier request left this step under way."""
    tool = client.context.catalog.named(step.name)
    if runs_once(tool) and _takes_earlier_result(run, step):
        return
    is_read = tool.settings.permission == "read_only" and not runs_once(tool)
    may_have_run = may_have_run and not is_read
    if may_have_run and time.time() - step.created_at > client.context.config.idempotency.retention:
        step.fail("OUTCOME_UNKNOWN", _IN_DOUBT, "unknown")  # The ledger has forgotten it.
        return
    named = f"{run.id} {identity_of(step) if runs_once(tool) else step.number}"
    key = None if is_read else hashlib.sha256(named.encode()).hexdigest()
    try:
        # A write is seen to its end, however long that takes.
        async with asyncio.timeout(client.time_left if is_read else None):
            reply = await client.call_tool(step.name, step.arguments, key)
    except TimeoutError:
        step.fail("TIMEOUT", "The run's time was up before the tool answered.")
    else:
        _take(client, step, reply, share, may_have_run=may_have_run)
        if reply.is_stored:  # A failure that may have left a trace.
            step.repeats = next((each.number for each in _alike_before(run, step)), None)


async def collect(client: RunClient, step: Step, share: int) -> None:
    """For a step whose approval has been decided, and its call sent if it ever will be."""
    _take(client, step, await client.get(f"/approvals/{step.approval_id}"), share, may_have_run=True)


def _alike_before(run: Run, step: Step) -> list[Step]:
    own = identity_of(step)
    return [each for each in run.steps[: step.number - 1] if each.kind == "tool" and identity_of(each) == own]


def _takes_earlier_result(run: Run, step: Step) -> bool:
    for earlier in _alike_before(run, step):
        if earlier.status in ("ok", "unknown"):
            step.status, step.result, step.error = earlier.status, earlier.result, earlier.error
            step.repeats, step.request_id = earlier.number, earlier.request_id
            step.is_unconfirmed, step.is_shortened = earlier.is_unconfirmed, earlier.is_shortened
            return True
    return False


def _take(client: RunClient, step: Step, reply: Reply, share: int, *, may_have_run: bool) -> None:
    refusal = reply.error
    step.request_id = reply.request_id
    if refusal is None:
        step.succeed(client.shorten(reply.body["data"], share))
        step.is_shortened = step.result is not reply.body["data"]
        step.page, step.is_unconfirmed = reply.body.get("page"), reply.body.get("unconfirmed", False)
        return
    if refusal.code == "APPROVAL_PENDING":
        if reply.session_approval:  # It is the session that waits. The call is made when that goes on.
            raise SessionHeld(reply.session_approval)
        step.status, step.approval_id = "pending", refusal.details["approval_id"]
        return
    has_ending = reply.was_attempted or reply.has_stored_ending
    if refusal.retryable and not has_ending and (may_have_run or refusal.code.endswith("_UNAVAILABLE")):
        raise Stop("paused", refusal.code, refusal.message)
    if refusal.code == "OUTCOME_UNKNOWN":
        step.fail(refusal.code, refusal.message, "unknown")
    elif reply.outcome == "unknown":  # Such as a write whose result is withheld.
        step.fail(_code_of(refusal), f"{refusal.message} {_MAY_HAVE_RUN}", "unknown")
    elif may_have_run and not has_ending:
        step.fail("OUTCOME_UNKNOWN", f"{_IN_DOUBT} {refusal.message}", "unknown")
    else:
        warning = f" {_MAY_HAVE_RUN}" if reply.may_have_run else ""
        step.fail(_code_of(refusal), refusal.message + warning)


def _code_of(refusal: ProxyError) -> str:
    return refusal.reasons[0]["code"] if refusal.reasons else refusal.code


class SessionHeld(Exception):
    """A runaway guard wants a person. The one argument is the approval's id."""
