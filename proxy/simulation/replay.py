"""Counts what a candidate configuration would change in recorded traffic, in bounded memory."""

from collections.abc import Iterable
from typing import get_args

from adapters.json_text import JsonObject
from proxy.errors import ProxyError
from proxy.simulation.comparison import Change, Comparison, Difference

MAX_GROUPS = 2000
_OTHER = "(other)"


class Report:
    """The differences that a replay found, in groups that each keep a few example calls."""

    def __init__(self, examples: int) -> None:
        self.calls = self.decisions = 0
        self.totals: dict[Change, int] = dict.fromkeys(get_args(Change), 0)
        self._examples = examples
        self._groups: dict[tuple[object, ...], JsonObject] = {}

    @property
    def changed(self) -> int:
        return sum(self.totals.values()) - self.totals["unjudged"]

    @property
    def groups(self) -> list[JsonObject]:
        order = list(self.totals)
        return sorted(self._groups.values(), key=lambda each: (order.index(each["change"]), -each["count"]))

    def add(self, record: JsonObject, difference: Difference) -> None:
        self.totals[difference.change] += 1
        agent = record["agent"]
        key: tuple[object, ...] = agent, *difference.summary().values()
        if key not in self._groups and len(self._groups) >= MAX_GROUPS:
            difference = Difference(difference.change, difference.stage, _OTHER, ())
            agent, key = _OTHER, (difference.change, difference.stage)
        blank = {"agent": agent, "message": difference.message, "count": 0, "examples": []}
        group = self._groups.setdefault(key, difference.summary() | blank)
        group["count"] += 1
        if len(group["examples"]) < self._examples:
            example = {name: record.get(name) for name in ("request_id", "time", "user", "method", "path")}
            group["examples"].append(example | {"arguments": difference.arguments})


async def replay(records: Iterable[JsonObject], comparison: Comparison, examples: int) -> Report:
    """Compares every record, and returns the report. Raises ProxyError if a policy server is down."""
    report = Report(examples)
    for record in records:
        report.calls += 1
        try:
            differences = await comparison.differences(record)
        except ProxyError as refusal:
            if refusal.retryable:  # A server is down, and every other call would fare the same.
                raise
            differences = [Difference("unjudged", record["kind"], record["name"], (refusal.message,))]
        for difference in differences:
            report.add(record, difference)
    report.decisions = comparison.decisions
    return report
