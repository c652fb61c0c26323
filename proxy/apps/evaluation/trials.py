"""Runs one case: through the runner, or as a product's own command."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.tools import tool_results
from proxy.apps import subrequests
from proxy.apps.evaluation import expected
from proxy.apps.evaluation.cases import Case
from proxy.apps.evaluation.scores import Trial
from proxy.config.schema import Config
from proxy.config.values import Address
from proxy.core.attempt import ModelAttempt
from proxy.core.flow import Flow
from proxy.core.inbound import Principal, Subrequest, UsageTotals
from proxy.core.request import ToolRequest
from proxy.errors import ProxyError
from proxy.features.approvals.feature import ApprovalFeature
from proxy.features.approvals.store.base import Ledger
from proxy.features.recording.isolation import with_own_state
from proxy.identity.caller import ClientContext
from proxy.server.sidecar import Sidecar

APPROVER = "sidegate eval"
_YES = (*expected.YES, "1", "ok", "okay", "confirm", "是的", "好", "好的", "确认")
_TIMEOUTS = ("TIMEOUT", "UPSTREAM_TIMEOUT")


def isolated(folder: Path, *, is_replaying: bool) -> Callable[[Config], Config]:
    """Returns a function that isolates a configuration from the real memory, approvals and ports.

    Real calls are still audited as usual.
    """

    def amend(config: Config) -> Config:
        anywhere = Address("127.0.0.1", 0)
        config = with_own_state(config, folder, is_replaying=is_replaying)
        changes = {
            "listen": anywhere,
            "drain_delay": 0.0,
            "admin": config.admin.model_copy(update={"listen": anywhere}),
            "policy": config.policy.model_copy(update={"shadow": None}),
            "approvals": config.approvals.model_copy(update={"wait": 30.0}),
            "upstreams": {
                name: each.model_copy(update={"listen": each.listen and anywhere})
                for name, each in config.upstreams.items()
            },
            # A case has no token, and stands for a user who had one.
            "agents": {
                name: each.model_copy(update={"require_jwt": False, "trust_user": True})
                if each.run and each.require_jwt
                else each
                for name, each in config.agents.items()
            },
        }
        return config.model_copy(update=changes)

    return amend


async def run_case(sidecar: Sidecar, case: Case, command: list[str], environment: dict[str, str]) -> Trial:
    """Runs a case to its end or its timeout, with `command` if there is one, and returns what happened."""
    trial = Trial()
    sidecar.host.on_flow_end = lambda flow: _count_request(trial, flow, with_tools=bool(command))
    sidecar.generation.storage.get(Ledger).approvers.decides_everything = True
    deciding = asyncio.create_task(_decide_approvals(sidecar, case))
    try:
        async with asyncio.timeout(case.timeout):
            await (
                _by_command(case, trial, command, environment)
                if command
                else _by_runner(sidecar, case, trial)
            )
    except TimeoutError:
        trial.fault, trial.is_timed_out = f"it took more than {case.timeout:g} s", True
    except ProxyError as refusal:
        trial.fault = f"{refusal.code}: {refusal.message}"
    finally:
        deciding.cancel()
    while sidecar.calls_in_flight:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    return trial


def _count_request(trial: Trial, flow: Flow, *, with_tools: bool) -> None:
    """Adds the tokens and the tools of a request that has ended to the trial."""
    request, attempt = flow.request, flow.attempt
    trial.turn_id = flow.facts.job_id or trial.turn_id
    if isinstance(attempt, ModelAttempt):
        trial.tokens += attempt.usage.input + attempt.usage.output if attempt.usage else 0
        # The tools that the product runs itself pass no endpoint.
        proposed = (each.action.tool for each in attempt.proposals if with_tools and each.decision.allow)
        trial.tools += [tool.name for tool in proposed if tool and not tool.server]
    elif with_tools and flow.tool and flow.downstream.is_attended:
        is_lookup = isinstance(request, ToolRequest) and (request.is_status_query or request.page)
        trial.tools += [] if is_lookup else [flow.tool.name]


async def _decide_approvals(sidecar: Sidecar, case: Case) -> None:
    """Approves or rejects every pending approval, as the case says, until it is cancelled."""
    while True:
        approvals = sidecar.generation.feature(ApprovalFeature).approvals
        for entry in await approvals.ledger.approvals("pending") if approvals.ledger.exists else ():
            if decided := await approvals.ledger.decide(
                entry.id, "ready" if case.approve else "rejected", APPROVER, None
            ):
                approvals.record_step(entry.id, decided.shown_state, by=APPROVER, reason=None)
        await approvals.ledger.changed()


async def _by_runner(sidecar: Sidecar, case: Case, trial: Trial) -> None:
    stated = ClientContext(user=case.user, tenant=case.tenant, labels=sorted(case.context))
    principal = Principal(case.agent or "", case.user, None, stated, UsageTotals())

    async def send(method: str, path: str, body: JsonObject) -> JsonObject:
        reply = await subrequests.send(
            sidecar.host, Subrequest(principal, method, f"/agent/v1/{path}", json_text.dump(body))
        )
        if reply.error:
            raise reply.error
        trial.tools = [each["name"] for each in reply.body["steps"] if each["kind"] == "tool"]
        return reply.body

    named = {"type": "object", "required": sorted({path.partition(".")[0] for path in case.output})}
    request_body: JsonObject = {"message": case.input, "constraints": case.constraints}
    request_body["expected_output"] = case.expected_output or (named if case.output else None)
    try:
        run = await _with_replies(await send("POST", "run", request_body), list(case.replies), send)
    except asyncio.CancelledError:  # The case timed out, and its calls so far still count.
        if trial.turn_id:
            await send("GET", f"runs/{trial.turn_id}", {})
        raise
    trial.answer, trial.output = run["answer"] or "", run["output"]
    codes = [each["code"] for each in (run["reason"], *(step.get("error") for step in run["steps"])) if each]
    if run["status"] != "completed":
        trial.fault = f"it is {run['status']}, with {run['reason']['code']}: {run['reason']['message']}"
        trial.is_timed_out = any(code in _TIMEOUTS for code in codes)


async def _with_replies(
    run: JsonObject, replies: list[str], send: Callable[[str, str, JsonObject], Awaitable[JsonObject]]
) -> JsonObject:
    """Resumes a run with the case's next reply for as long as it asks for one."""
    while run["status"] == "paused" and run["reason"]["code"] == "REPLY_PENDING" and replies:
        step, text = next(each for each in run["steps"] if each["status"] == "pending"), replies.pop(0)
        reply = (
            {"confirm": text.strip(" \n.!。！").casefold() in _YES}
            if step["kind"] == "confirm"
            else {"message": text}
        )
        run = await send("POST", f"runs/{run['turn_id']}/resume", reply)
    return run


async def _by_command(case: Case, trial: Trial, command: list[str], environment: dict[str, str]) -> None:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True
    )
    try:
        printed, _ = await process.communicate(
            "".join(f"{line}\n" for line in (case.input, *case.replies)).encode()
        )
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
    trial.answer = printed.decode(errors="replace")
    trial.output = tool_results.parsed(trial.answer)
    trial.fault = f"the command ended with status {process.returncode}" if process.returncode else None
