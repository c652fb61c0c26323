"""Counts what a candidate configuration would change in recorded traffic, in bounded memory."""

import math
from collections.abc import Callable, Iterable
from typing import get_args

from adapters.json_text import JsonObject
from proxy.clock import timestamp
from proxy.errors import ProxyError
from proxy.simulation import timeline
from proxy.simulation.comparison import Begun, Change, Comparison, Difference

MAX_GROUPS = 2000
_OTHER = "(other)"


class Report:
    """The differences that a replay found, in groups that each keep a few example calls."""

    def __init__(self, examples: int) -> None:
        self.calls = self.decisions = 0
        self.totals: dict[Change, int] = dict.fromkeys(get_args(Change), 0)
        self.notes: list[str] = []
        """The sentences that say what the log does not show."""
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
            example["arguments"] = difference.arguments
            if (facts := difference.facts) and "totals" in facts.least:
                example |= {"totals": facts.least["totals"], "open_totals": facts.open_totals}
            group["examples"].append(example)


async def replay(
    records: Iterable[JsonObject],
    comparison: Comparison,
    examples: int,
    is_selected: Callable[[JsonObject], bool],
) -> Report:
    """Compares the selected records, and returns the report. Raises ProxyError if a policy server is down.

    The other records are decided too, since they build up the totals, histories and labels.
    """
    report, in_flight = Report(examples), dict[int, Begun]()
    log_begins = period_begins = math.inf
    for call, record in (timeline.in_order if comparison.memory else timeline.one_by_one)(records):
        if record is None:
            in_flight.pop(call).end()
            continue
        now, is_reported = timeline.began_at(record), is_selected(record)
        begun = in_flight[call] = await _begin(comparison, record, now, is_reported=is_reported)
        log_begins = min(log_begins, now)
        if is_reported:
            period_begins = min(period_begins, now)
            report.calls += 1
            report.decisions += begun.decisions
            for difference in begun.differences:
                report.add(record, difference)
    if comparison.memory and report.calls:
        report.notes = list(_notes(comparison, log_begins, period_begins))
    return report


async def _begin(comparison: Comparison, record: JsonObject, now: float, *, is_reported: bool) -> Begun:
    try:
        return await comparison.begin(record, now, with_offers=is_reported)
    except ProxyError as refusal:
        if refusal.retryable:  # A server is down, and every other call would fare the same.
            raise
        return Begun([Difference("unjudged", record["kind"], record["name"], (refusal.message,))], 1)


def _notes(comparison: Comparison, log_begins: float, period_begins: float) -> Iterable[str]:
    if comparison.complete_since + comparison.memory > period_begins:
        yield (
            f"The log lacks calls from before {timestamp(comparison.complete_since)}. "
            "A decision that they could change cannot be judged."
        )
    elif log_begins + comparison.memory > period_begins:
        yield (
            f"The log's first call is at {timestamp(log_begins)}. Totals, histories and data labels start "
            "empty there, so a window that starts earlier has only the calls since then."
        )
    if comparison.unaccounted:
        yield (
            f"Decisions that saw a larger total than this log adds up to: {comparison.unaccounted:,}. "
            "The log may lack calls, such as another sidecar's, and the candidate may then refuse more."
        )
