"""Queues each request that has ended for the shadow, in the shape of its record but with nothing redacted."""

import asyncio
import time
from pathlib import Path
from typing import Self

from adapters.json_text import JsonObject
from proxy.core.attempt import ModelAttempt, ToolAttempt
from proxy.core.context import BuildContext, Live
from proxy.core.decisions import Evaluation
from proxy.core.feature import Feature
from proxy.core.flow import Flow
from proxy.core.outcome import Outcome
from proxy.core.request import ModelRequest, PassthroughRequest, ToolRequest
from proxy.metrics import Counts
from proxy.policy.inputs import with_context
from proxy.reporting.reasons import added_context
from proxy.reporting.records import fields_of_key

_BACKLOG = 256
_LARGEST = 256 * 1024
"""The most bytes of a tool call that is queued, since the queue holds on to its arguments."""
_LOOK_EVERY = 0.5


class ShadowFeature(Feature):
    """Queues finished requests for `ShadowEvaluator`, if `policy.shadow` names a candidate."""

    def __init__(
        self, context: BuildContext, file: Path, counts: Counts, queue: asyncio.Queue[JsonObject]
    ) -> None:
        self.context, self.file, self.counts, self.queue = context, file, counts, queue

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self | None:
        counts = context.host.metrics.counter(
            "shadow_calls", "By what the candidate would change.", "agent", "change"
        )
        file = context.config.policy.shadow
        return (
            cls(context, file, counts, previous.queue if previous else asyncio.Queue(_BACKLOG))
            if file
            else None
        )

    @classmethod
    async def run(cls, live: Live[Self]) -> None:
        while live.current is None:  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_EVERY)
        from proxy.features.shadow.evaluator import ShadowEvaluator

        await ShadowEvaluator(live).run()

    def on_finish(self, flow: Flow, outcome: Outcome) -> None:
        if (evaluation := flow.decisions.evaluation) is None or (flow.line and not flow.line.is_recorded):
            return
        if self.queue.full() or (isinstance(flow.request, ToolRequest) and len(flow.request.body) > _LARGEST):
            self.counts[flow.caller.agent, "skipped"] += 1
        else:
            self.queue.put_nowait(_record_of(flow, evaluation, outcome))


def _record_of(flow: Flow, evaluation: Evaluation, outcome: Outcome) -> JsonObject:
    (agent, user, context, _), decisions, request, tool = flow.caller, flow.decisions, flow.request, flow.tool
    record: JsonObject = {
        "request_id": flow.id,
        "agent": agent,
        "user": user.id,
        "tenant": user.tenant,
        "verified": user.verified,
        "token_roles": user.token_roles,
        "upstream": flow.upstream and flow.upstream.name,
        "method": flow.inbound.method,
        "path": tool.settings.request.path
        if tool and tool.settings.request
        else flow.route.target.decoded_path,
        "door": flow.ingress and flow.ingress.name,
        "aliases": decisions.aliases or {},
        "tools_offered": decisions.listed,
        "kind": evaluation.action.kind,
        "name": evaluation.action.name,
        "outcome": outcome,
        "session": context.session,
        "proposed_by": flow.facts.proposed_by,
        "policy_revision": flow.plan.engine.revision,
        "policy": _policy_of(flow, evaluation),
        "mode": "observe" if flow.caller.is_observed else "enforce",
        "ended": time.time(),
        "status": flow.status,
        "code": flow.error and flow.error.code,
        "result_labels": flow.facts.result_taint.label_names,
    }
    if context.issued_key:
        record |= fields_of_key(context.issued_key)
    if isinstance(flow.attempt, ToolAttempt):
        record |= {
            "served_from": flow.attempt.served_from,
            "may_have_run": flow.attempt.may_have_run(outcome),
        }
    if isinstance(request, PassthroughRequest) and request.argument_types is not None:
        record["argument_types"] = request.argument_types
    if isinstance(request, ModelRequest):
        attempt = flow.attempt if isinstance(flow.attempt, ModelAttempt) else None
        record |= {
            "format": request.format.name,
            "usage": attempt and attempt.usage and {"input": attempt.usage.input},
            "mount": request.mount.name,
            "route": {"attempts": decisions.attempts},
            "tools_offered": [each.action.name for each in decisions.offers.values()],
            "proposals": [
                {**each.context, **_verdict(each), "action": each.action.as_input()}
                for each in (attempt.proposals if attempt else ())
            ],
        }
    return record


def _policy_of(flow: Flow, evaluation: Evaluation) -> JsonObject:
    subject, added = flow.decisions.subject, added_context(flow, evaluation)
    given = with_context(subject, added) | {"action": evaluation.action.as_input()}
    shown = {"conversation": subject["context"]} if "tools_used" in added else {}
    return _verdict(evaluation) | shown | {"input": given}


def _verdict(evaluation: Evaluation) -> JsonObject:
    decision = evaluation.original_decision
    return {"allow": decision.allow, "confirm": decision.confirm, "reasons": decision.reasons}


FEATURE = ShadowFeature
