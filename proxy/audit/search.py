"""Finds calls in a log."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from adapters.json_text import JsonObject
from proxy.audit import reader

Progress = Callable[[int, int], None]
"""Takes how much is done, and of how much."""


@dataclass(frozen=True)
class Query:
    agent: str | None = None
    since: str | None = None
    """Like the next, as `times.bound` gives it."""
    until: str | None = None


def calls(folder: Path, query: Query, progress: Progress | None = None) -> Iterator[JsonObject]:
    """One record for each call, oldest first."""
    for record in reader.calls(folder):
        is_in_time = (query.since or "") <= record["time"] < (query.until or "9")
        if is_in_time and query.agent in (None, record.get("agent")):
            yield record


def of_request(folder: Path, request_id: str) -> list[JsonObject]:
    """Every record with this `request_id`, oldest first."""
    return [each for each in reader.records(folder, request_id) if each.get("request_id") == request_id]
