"""Adds the endpoint `/agent`. The runner's own code is imported with its first request."""

from collections.abc import Mapping
from typing import Self

from adapters import json_text
from proxy.apps.memory.spaces import owner_for
from proxy.apps.runner.ingress import RunCommand, RunIngress
from proxy.apps.runner.store.base import Runs, Slot
from proxy.core.attempt import Attempt, ToolAttempt
from proxy.core.context import BuildContext
from proxy.core.feature import Feature
from proxy.core.flow import Flow
from proxy.core.ingress import Ingress
from proxy.core.record import Record
from proxy.errors import ProxyError
from proxy.features.approvals.approvals import Approvals


class RunnerFeature(Feature):
    """Connects the runner to the pipeline: its endpoint, its audit fields and one guard."""

    holds_in_observe_mode = True

    def __init__(self, context: BuildContext) -> None:
        endings = context.host.metrics.counter("runs", "Times that a run ended or paused.", "agent", "status")
        self._ingress = RunIngress(context, context.storage.get(Runs), Approvals(context), endings)

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self:
        return cls(context)

    def endpoints(self) -> Mapping[str, Ingress]:
        return {"agent": self._ingress}

    async def on_upstream_request(self, flow: Flow, attempt: Attempt) -> None:
        """Refuses an approved call whose run was cancelled before it learned of the approval."""
        if flow.facts.job_id and isinstance(attempt, ToolAttempt) and attempt.request.is_approved:
            agent, user, _, _ = flow.caller
            saved = await self._ingress.runs.get(Slot(owner_for(agent, user), agent, flow.facts.job_id))
            if saved is None or json_text.parse_own(saved.value)["status"] == "cancelled":
                raise ProxyError.denied("agent", "CALLER_GONE", "Its run was cancelled or erased.")

    def on_record(self, flow: Flow, record: Record) -> None:
        if command := flow.state.get(RunCommand):
            record.trusted["turn_id"] = command.turn_id if command.status or command.verb == "start" else None
            record.trusted["run_status"] = command.status


FEATURE = RunnerFeature
