"""Makes a run's tool calls. A write's idempotency key is derived from the run, so it is sent at most once."""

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
"""The tokens of tool results that one run stores. Each step has an equal share."""
_IN_DOUBT = "It was under way when the run was interrupted, and may or may not have happened."
_MAY_HAVE_RUN = "The action may have happened all the same."


def runs_once(tool: Tool) -> bool:
    """Returns whether calling the tool twice could have its effect twice."""
    return not tool.is_idempotent and (
        tool.settings.permission != "read_only" or tool.settings.idempotent is False
    )


def identity_of(step: Step) -> str:
    """Returns a text that is equal for steps that call the same tool with the same arguments."""
    return json_text.dump_sorted([step.name, _normalized(step.arguments)]).decode()


def _normalized(value: Any) -> Any:
    """Returns the value with whole floats as integers, because a model may write 5 and then 5.0."""
    if isinstance(value, dict):
        return {key: _normalized(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_normalized, value))
    if isinstance(value, float) and abs(value) < 2**53:
        return int(value) if value.is_integer() else float(value)
    return value


async def perform(client: RunClient, run: Run, step: Step, share: int, *, may_have_run: bool) -> None:
    """Calls a step's tool, and stores the outcome in the step, with at most `share` tokens of its result.

    `may_have_run` says that an earlier request was interrupted while this step was under way.
    """
    tool = client.context.catalog.named(step.name)
    if runs_once(tool) and reuse_earlier_result(run, step):
        return
    is_read = tool.settings.permission == "read_only" and not runs_once(tool)
    may_have_run = may_have_run and not is_read
    if may_have_run and time.time() - step.created_at > client.context.config.idempotency.retention:
        step.fail("OUTCOME_UNKNOWN", _IN_DOUBT, "unknown")  # Its idempotency key has expired.
        return
    named = f"{run.id} {identity_of(step) if runs_once(tool) else step.number}"
    key = None if is_read else hashlib.sha256(named.encode()).hexdigest()
    try:
        # A write is awaited to its end, however long that takes.
        async with asyncio.timeout(client.time_left if is_read else None):
            reply = await client.call_tool(step.name, step.arguments, key)
    except TimeoutError:
        step.fail("TIMEOUT", "The run's time was up before the tool answered.")
    else:
        _apply_reply(client, step, reply, share, may_have_run=may_have_run)
        if reply.is_stored:  # A stored failure, which may have had an effect.
            step.repeats = next((each.number for each in _identical_before(run, step)), None)


async def collect(client: RunClient, step: Step, share: int) -> None:
    """Fetches the outcome of a step whose approval is decided, and whose call was sent if it ever will be."""
    _apply_reply(client, step, await client.get(f"/approvals/{step.approval_id}"), share, may_have_run=True)


def _identical_before(run: Run, step: Step) -> list[Step]:
    own = identity_of(step)
    return [
        each for each in run.steps[: step.number - 1] if each.kind == step.kind and identity_of(each) == own
    ]


def reuse_earlier_result(run: Run, step: Step) -> bool:
    """Gives the step the outcome of an identical earlier one that may have had an effect, if there is one."""
    for earlier in _identical_before(run, step):
        if earlier.status in ("ok", "unknown") or "turn_id" in (earlier.child or {}):
            step.status, step.result, step.error = earlier.status, earlier.result, earlier.error
            step.repeats, step.request_id = earlier.number, earlier.request_id
            step.is_unconfirmed, step.is_shortened = earlier.is_unconfirmed, earlier.is_shortened
            step.is_masked = earlier.is_masked
            return True
    return False


def _apply_reply(client: RunClient, step: Step, reply: Reply, share: int, *, may_have_run: bool) -> None:
    refusal = reply.error
    step.request_id = reply.request_id
    if refusal is None:
        step.succeed(client.shorten(reply.body["data"], share))
        step.is_shortened = step.result is not reply.body["data"]
        step.page, step.is_unconfirmed = reply.body.get("page"), reply.body.get("unconfirmed", False)
        return
    if refusal.code == "APPROVAL_PENDING":
        # The session waits, not this call, which is made when the session goes on.
        if reply.session_approval:
            raise SessionHeld(reply.session_approval)
        step.status, step.approval_id = "pending", refusal.details["approval_id"]
        return
    has_ending = reply.was_attempted or reply.has_stored_ending
    if refusal.retryable and not has_ending and (may_have_run or refusal.code.endswith("_UNAVAILABLE")):
        raise Stop("paused", refusal.code, refusal.message)
    if refusal.code == "SUSPENDED" and refusal.reasons[0]["part"] != "action" and not has_ending:
        raise Stop.by(refusal)  # It is the caller that is suspended, so no other step could be made either.
    if code_of(refusal) == "USER_TOKEN_EXPIRED" and not reply.is_stored:  # Resuming brings a new JWT.
        raise Stop("paused", "USER_TOKEN_EXPIRED", refusal.message)
    if refusal.code == "CONSENT_REQUIRED" and reply.outcome != "unknown":  # Its message has the link.
        raise Stop("paused", refusal.code, refusal.message)
    if refusal.code == "OUTCOME_UNKNOWN":
        step.fail(refusal.code, refusal.message, "unknown")
    elif reply.outcome == "unknown":  # Such as a write whose result is withheld.
        step.fail(code_of(refusal), f"{refusal.message} {_MAY_HAVE_RUN}", "unknown")
    elif may_have_run and not has_ending:
        step.fail("OUTCOME_UNKNOWN", f"{_IN_DOUBT} {refusal.message}", "unknown")
    else:
        warning = f" {_MAY_HAVE_RUN}" if reply.may_have_run else ""
        step.fail(code_of(refusal), refusal.message + warning)


def code_of(refusal: ProxyError) -> str:
    return refusal.reasons[0]["code"] if refusal.reasons else refusal.code


class SessionHeld(Exception):
    """Raised when a runaway guard has paused the session. Its argument is the approval's id."""
