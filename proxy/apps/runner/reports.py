"""Builds what a caller sees of a run. It has no arguments or results of tools, and each text is masked."""

import time
from contextlib import suppress
from typing import Any

from adapters import json_text
from adapters.json_text import JsonObject
from proxy import money
from proxy.apps.runner.record import Run, Step
from proxy.core.attempt import Attempt
from proxy.core.flow import Flow
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Ledger
from proxy.threads.offload import run_in_thread
from proxy.tools.snapshot import Snapshot

_LONGEST_WRITE = 600.0
"""The seconds past its deadline after which a `running` run is taken to have lost its sidecar."""


async def of_run(flow: Flow, attempt: Attempt, run: Run, ledger: Ledger) -> JsonObject:
    status, reason = run.status, run.reason
    if status == "running" and time.time() > run.works_until + _LONGEST_WRITE:
        status, reason = "paused", {"code": "INTERRUPTED", "message": "Its sidecar stopped."}
    unconfirmed = sorted({step.name for step in run.steps if step.is_unconfirmed})
    answer = run.answer if run.has_ended else None
    if answer and unconfirmed:
        answer += f"\n\n[Sidegate] This rests on results that are unconfirmed: {', '.join(unconfirmed)}."
    texts = await _masked(flow, attempt, {"answer": answer, "output": run.output, "reason": reason})
    return (
        {
            "turn_id": run.id,
            "status": status,
            **texts,
            "steps": [await of_step(flow, attempt, step, ledger) for step in run.steps],
            "cost": None if run.tab.cost is None else money.text(run.tab.cost),
            "usage": {"input": run.tab.input, "output": run.tab.output},
            "unconfirmed": unconfirmed,
        }
        | ({"approval_id": run.held_by} if run.held_by else {})
        | ({"remembered": run.remembered} if run.remembered else {})
    )


async def of_step(flow: Flow, attempt: Attempt, step: Step, ledger: Ledger) -> JsonObject:
    child = step.child if step.child and step.is_open else {}
    asks, approval_id = child.get("asks", {}), step.approval_id or child.get("approval_id")
    question = (step.arguments if step.kind in ("question", "confirm") else asks).get("question")
    texts = {"name": step.name or step.label, "question": question, "error": step.error}
    if approval_id and step.is_open:
        texts["confirm_reasons"] = await _confirm_reasons(ledger, approval_id)
    ids = {"request_id": step.request_id, "approval_id": approval_id, "repeats": step.repeats}
    if step.child:
        ids |= {
            "agent": step.arguments["agent"],
            "turn_id": step.child.get("turn_id"),
            "awaits": asks.get("kind"),
        }
    optional = await _masked(flow, attempt, texts) | ids | {"unconfirmed": step.is_unconfirmed}
    return {"number": step.number, "kind": step.kind, "status": step.status} | {
        key: each for key, each in optional.items() if each
    }


async def _confirm_reasons(ledger: Ledger, approval_id: str) -> list[JsonObject]:
    """Returns why an approval is needed. It asks the ledger, since the reasons may change meanwhile."""
    with suppress(ProxyError):  # The caller must still learn what was done.
        if (entry := await ledger.get(approval_id)) and entry.snapshot:
            return Snapshot.unpack(entry.snapshot).confirm_reasons
    return []


async def _masked(flow: Flow, attempt: Attempt, texts: JsonObject) -> JsonObject:
    """Returns the texts masked. The pipeline masks only the model's text, not tool arguments or templates."""
    prose = [json_text.as_text(each) for name, each in texts.items() if each and name != "name"]
    if prose and flow.plan.redactor.needs_preview(flow, attempt):
        await flow.plan.redactor.preview(flow, prose)
    masker = flow.plan.redactor.text_masker(flow, attempt)

    def masked(name: str, text: Any) -> Any:
        try:
            return masker.mask_own(text)
        except ProxyError as blocked:  # The caller must still learn what was done.
            notice = f"[Sidegate] {blocked.message}"
            return (
                text | {"message": notice}
                if name in ("reason", "error")
                else None
                if name in ("output", "confirm_reasons")
                else notice
            )

    return await run_in_thread(
        sum(map(len, prose)), lambda: {name: masked(name, each) for name, each in texts.items()}
    )
