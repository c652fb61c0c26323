"""Builds the report of which tools fail most, and which calls are refused most."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from adapters.json_text import JsonObject
from proxy.audit.log import terms
from proxy.audit.query import search, wording

MAX_GROUPS = 5000
"""The most tools, and the most groups of refusals, that are counted. A model can invent any number."""
OTHERS = "(others)"
_FAILURES = ("failed", "truncated", "unknown")
_DENOMINATORS = {"failing": "executions", "empty": "executions", "invalid": "attempts"}
"""For each kind of fault, the count of which it is reported as a share."""


def of(
    folder: Path, query: search.Query, progress: search.Progress | None = None, *, top: int = 10
) -> JsonObject:
    """Returns the report on the calls that match the query.

    `failing`, `empty` and `invalid` list {tool, count, of, share, example}. `refusals` lists {code, agent,
    name, enforced, count, message, example}. An example is a request id. `masks` has the masked form of the
    query's user or session, if the log holds it masked.
    """
    totals, masks = _Totals(query.tool), dict[str, str]()
    for record in search.calls(folder, query, progress):
        totals.add(record)
        masks |= {field: record[field] for field in query.matched_by_mask(record)}
    refusals = sorted(totals.refusals.values(), key=lambda each: -each["count"])
    return {
        "calls": totals.outcomes.total(),
        "first": totals.first,
        "last": totals.last,
        "outcomes": dict(totals.outcomes.most_common()),
        **{fault: totals.worst(fault)[:top] for fault in _DENOMINATORS},
        "refusals": refusals[:top],
        "masks": masks,
    }


class _Totals:
    def __init__(self, only_tool: str | None) -> None:
        self.outcomes: Counter[str] = Counter()
        self.refusals: dict[tuple[object, ...], JsonObject] = {}
        self.first: str | None = None
        self.last: str | None = None
        self._only_tool = only_tool or None
        self._tools: dict[str, Counter[str]] = {}
        self._examples: dict[tuple[str, str], str | None] = {}

    def add(self, record: JsonObject) -> None:
        outcome = "held" if record.get("code") == terms.PENDING else record.get("outcome", "unknown")
        self.outcomes[outcome] += 1
        self.first, self.last = self.first or record["time"], record["time"]
        for name, counted in _uses(record):
            if self._only_tool in (None, name):
                self._count(name, counted, record)
        for refused, reason, is_enforced in _refusals(record):
            if self._only_tool in (None, refused) and reason["code"] != terms.PENDING:
                self._count_refusal(refused, reason, is_enforced, record)

    def _count(self, name: str, counted: str, record: JsonObject) -> None:
        if name not in self._tools:
            name = name if len(self._tools) < MAX_GROUPS else OTHERS
            self._tools.setdefault(name, Counter())
        self._tools[name][counted] += 1
        self._examples[name, counted] = record.get("request_id")

    def _count_refusal(
        self, name: str | None, reason: JsonObject, is_enforced: bool, record: JsonObject
    ) -> None:
        about = {"code": reason["code"], "agent": record.get("agent"), "name": name, "enforced": is_enforced}
        if tuple(about.values()) not in self.refusals and len(self.refusals) >= MAX_GROUPS:
            about |= {"code": OTHERS, "agent": None, "name": None}
        group = self.refusals.setdefault(tuple(about.values()), about | {"count": 0})
        group["count"] += 1
        group |= {"message": reason.get("message"), "example": record.get("request_id")}

    def worst(self, fault: str) -> list[JsonObject]:
        """Returns a row for each tool that has this fault, the worst first."""
        rows: list[JsonObject] = []
        for name, counts in self._tools.items():
            if count := counts[fault]:
                whole = max(counts[_DENOMINATORS[fault]], count)  # A proposal may lie outside the period.
                share, example = round(count / whole, 4), self._examples[name, fault]
                rows.append({"tool": name, "count": count, "of": whole, "share": share, "example": example})
        # Rank by count times share, so that neither one failed call nor a busy tool's rare failures lead.
        return sorted(rows, key=lambda each: (-(each["count"] ** 2) / each["of"], each["tool"]))


def _uses(record: JsonObject) -> Iterator[tuple[str, str]]:
    """Yields a tool's name and a counter to increase, for each use of a tool in the record."""
    observed_invalid = [
        each.get("name") for each in record.get("observed", []) if terms.INVALID in terms.codes_of(each)
    ]
    if record.get("kind") == "tool":
        name, outcome = str(record.get("name")), record.get("outcome")
        if not record.get("proposed_by"):  # Otherwise it is counted with the model call that proposed it.
            yield name, "attempts"
        if record.get("code") == terms.INVALID or (
            name in observed_invalid and not record.get("proposed_by")
        ):
            yield name, "invalid"
        if outcome in ("ok", *_FAILURES) and not record.get("served_from"):
            yield name, "executions"
            if outcome in _FAILURES:
                yield name, "failing"
            elif record.get("empty"):
                yield name, "empty"
    for each in record.get("proposals", []):
        name = each["action"]["name"]
        yield name, "attempts"
        if name in observed_invalid:
            observed_invalid.remove(name)
            yield name, "invalid"
        elif terms.INVALID in terms.codes_of(each):
            yield name, "invalid"


def _refusals(record: JsonObject) -> Iterator[tuple[str | None, JsonObject, bool]]:
    """Yields the name of each refused action, its first reason, and whether the refusal was enforced."""
    if record.get("outcome") == "refused":
        yield record.get("name"), terms.first_reason(record), True
    for each in record.get("proposals", []):
        if each["reasons"] and wording.proposal_status(record, each) == "removed":
            yield each["action"]["name"], each["reasons"][0], True
    for each in record.get("observed", []):
        if terms.would_be_stopped(each) and each.get("reasons"):
            yield each.get("name") or record.get("name"), each["reasons"][0], False
