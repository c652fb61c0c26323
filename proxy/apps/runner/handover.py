"""Hands a step of a run to another agent, which does it as a run of its own under a delegated key."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from decimal import Decimal

from adapters.json_text import JsonObject
from proxy import money
from proxy.apps.runner import actions
from proxy.apps.runner.choices import Offer, own_tools
from proxy.apps.runner.client import RunClient
from proxy.apps.runner.config import DELEGATE
from proxy.apps.runner.record import Run, Step, Stop
from proxy.apps.subrequests import Reply
from proxy.config.schema import Config
from proxy.errors import ProxyError

_KEY_LIFE = "1h"
"""The longest that a delegated key lives, since a call that waits for approval needs its key until then."""


def offer(config: Config, agent: str) -> Offer:
    """Returns the tool by which a model hands work on, if the agent can delegate to any that has a `run`."""
    runs = {name: run for name in config.agents[agent].delegates_to if (run := config.agents[name].run)}
    if not runs:
        return {}
    offered = own_tools(DELEGATE)
    offered[DELEGATE]["parameters"]["properties"]["agent"]["enum"] = list(runs)
    offered[DELEGATE]["description"] += "".join(
        f"\n{name}: {run.description}" for name, run in runs.items() if run.description
    )
    return offered


async def perform(client: RunClient, run: Run, step: Step, save: Callable[[], Awaitable[None]]) -> None:
    """Starts or continues the step's run, and stores how far it came. Raises Stop if it has paused."""
    if step.child is None and actions.reuse_earlier_result(run, step):
        return
    child = step.child = step.child or {"keys": [], "proposed_by": step.request_id or ""}
    began = time.monotonic()
    try:
        other = await _client_of(client, step)
        await save()  # Whoever cancels the run must find the key.
        reply = await _advance(other, run, step)
    except ProxyError as error:
        reply = Reply({}, error)
    finally:
        client.deadline += time.monotonic() - began  # The other run has a timeout of its own.
    try:
        if reply.error:
            _note_refusal(step, reply.error)
        else:
            step.request_id, step.is_masked = reply.request_id, reply.is_masked
            _add_usage(run, child, reply.body)
            _note_report(step, reply.body)
    finally:
        if not (step.is_open and child.get("approval_id")):
            await _revoke_keys(client, step)


async def cancel(client: RunClient, step: Step) -> None:
    """Cancels the step's run. Revoking its keys stops it even if it has not yet said which run it is."""
    child, is_sure = step.child or {}, step.child is None
    if turn_id := child.get("turn_id"):
        with suppress(ProxyError):
            other = await _client_of(client, step)
            reply = await other.post(f"/agent/v1/runs/{turn_id}/cancel", {})
            is_sure = not reply.error and not _has_unknown_step(reply.body)
    await _revoke_keys(client, step)
    if is_sure:
        step.status = "cancelled"
    else:
        step.fail("OUTCOME_UNKNOWN", "The other agent was at work when the run was cancelled.", "unknown")


async def _client_of(client: RunClient, step: Step) -> RunClient:
    """Returns a client for the step's agent, with a new key that the step notes."""
    assert step.child is not None
    terms = {"agent": step.arguments["agent"], "expires_in": _KEY_LIFE}
    other = await client.delegated(terms, step.child["proposed_by"])
    key = other.principal.context.issued_key
    assert key is not None
    step.child["keys"].append(key.id)
    return other


async def _advance(other: RunClient, run: Run, step: Step) -> Reply:
    child = step.child or {}
    if "turn_id" not in child:  # If an earlier request was cut off, the same key finds its run.
        body = {"message": step.arguments["message"], "expected_output": step.arguments.get("output")}
        return await other.post("/agent/v1/run", body, f"{run.id}.{step.number}")
    path = f"/agent/v1/runs/{child['turn_id']}/resume"
    reply = await other.post(path, child.get("reply", {}))
    has_the_reply = reply.error and reply.error.code == "ALREADY_DECIDED"
    return await other.post(path, {}) if has_the_reply else reply


def _note_refusal(step: Step, error: ProxyError) -> None:
    if error.retryable:
        raise Stop("paused", error.code, error.message)
    has_begun = "turn_id" in (step.child or {}) or "turn_id" in error.details
    step.fail(actions.code_of(error), error.message, "unknown" if has_begun else "failed")


def _add_usage(run: Run, child: JsonObject, report: JsonObject) -> None:
    """Adds what the other run has used since its last report."""
    before = child.get("used", {"input": 0, "output": 0, "cost": "0"})
    now = child["used"] = report["usage"] | {"cost": report["cost"]}
    run.tab.input += now["input"] - before["input"]
    run.tab.output += now["output"] - before["output"]
    if run.tab.cost is None or now["cost"] is None:
        run.tab.cost = None
    else:
        run.tab.cost += money.of(Decimal(now["cost"])) - money.of(Decimal(before["cost"]))


def _note_report(step: Step, report: JsonObject) -> None:
    assert step.child is not None
    child, status, reason = step.child, report["status"], report["reason"]
    for name in ("reply", "asks", "approval_id"):
        child.pop(name, None)
    child["turn_id"], step.is_unconfirmed = report["turn_id"], bool(report["unconfirmed"])
    if status == "completed":
        step.succeed({"answer": report["answer"], "output": report["output"]})
    elif status in ("paused", "running"):
        _note_pause(step, child, report)
    else:
        agent, so_far = step.arguments["agent"], report["answer"] or ""
        message = f"Agent '{agent}' did not finish. {reason['message']} {so_far}"
        step.fail(reason["code"], message.strip(), "unknown" if _has_unknown_step(report) else "failed")


def _note_pause(step: Step, child: JsonObject, report: JsonObject) -> None:
    """Makes the step wait for what the other run waits for: the user's reply, an approval, or a retry."""
    reason = report["reason"] or {"code": "INTERRUPTED", "message": "Another request took its run over."}
    if reason["code"] == "REPLY_PENDING":
        asking = next(each for each in report["steps"] if each["status"] == "pending")
        kind = asking.get("awaits", asking["kind"])
        child["asks"] = {"step": asking["number"], "question": asking.get("question"), "kind": kind}
        step.status = "pending"
        return
    held = [each for each in report["steps"] if each["status"] in ("pending", "running")]
    approvals = [report.get("approval_id"), *(each.get("approval_id") for each in held)]
    child["approval_id"] = next(filter(None, approvals), None)
    raise Stop("paused", reason["code"], reason["message"])


def _has_unknown_step(report: JsonObject) -> bool:
    return any(each["status"] == "unknown" for each in report["steps"])


async def _revoke_keys(client: RunClient, step: Step) -> None:
    keys = (step.child or {}).get("keys", [])
    with suppress(ProxyError):  # They expire soon, and nobody has their secrets.
        while keys:
            await client.host.plan.keys.revoke(keys[-1], f"agent:{client.principal.agent}")
            keys.pop()
