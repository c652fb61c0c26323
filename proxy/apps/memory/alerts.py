"""Raises the alert for a call that names memory or a collection which is not shared with its agent."""

from proxy.core.context import BuildContext
from proxy.core.feature import Feature
from proxy.core.flow import Flow
from proxy.core.record import Record

NOT_SHARED = "MEMORY_NOT_SHARED"


class SharingAlerts(Feature):
    """The part that the features for memory and for knowledge have in common."""

    def __init__(self, context: BuildContext) -> None:
        self._context = context

    def activate(self) -> None:
        for agent in self._context.config.agents:  # An alert must see the first refusal as an increase.
            self._context.host.metrics.reasons[agent, NOT_SHARED] += 0

    def on_tool_record(self, flow: Flow, record: Record) -> None:
        evaluation = flow.decisions.evaluation
        if evaluation and any(each["code"] == NOT_SHARED for each in evaluation.decision.reasons):
            record.trusted["alerts"] = [*flow.facts.alerts, "memory_not_shared"]
