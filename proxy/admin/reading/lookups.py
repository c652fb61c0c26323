"""Searches of the log, a page at a time, and for one tenant where that is all that may be seen."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from adapters.json_text import JsonObject
from proxy.admin.hidden import HiddenRecord
from proxy.audit import search, terms, times, trace
from proxy.audit.reader import Reading
from proxy.audit.search import Query
from proxy.errors import ProxyError

_WHO = ("agent", "user", "tenant", "session")
_IN_A_LIST = (
    *("event", "time", "request_id", *_WHO, "kind", "name", "upstream", "method", "path"),
    *("outcome", "status", "code", "message", "duration_ms", "usage", "cost", "mode", "approval_id"),
)


class Cursor(NamedTuple):
    """Many records may share a millisecond, so it also says how many of those were given."""

    time: str
    given: int

    @classmethod
    def read(cls, text: str) -> "Cursor":
        """Raises ValueError or OverflowError."""
        time, given = text.split("~")
        if not given.isdigit() or times.bound(time) != time or _just_after(time) <= time:
            raise ValueError(text)
        return cls(time, int(given))


class Page(NamedTuple):
    limit: int
    cursor: Cursor | None


class OneTenant(Query):
    """A plain query also finds what its tenant would be masked as, which may be another tenant's."""

    def demands(self) -> list[set[terms.Term]]:
        return [*super().demands(), {("tenant", self.tenant or "")}]


def calls(folder: Path, query: Query, page: Page) -> JsonObject:
    def find(until: str | None) -> Iterator[JsonObject]:
        return search.calls(folder, replace(query, until=until), newest_first=True)

    found, cursor = _paged(find, query.until, page)
    return {"calls": [_in_brief(each, query) for each in found], "next": cursor}


def events(folder: Path, names: list[str], query: Query, page: Page) -> JsonObject:
    def find(until: str | None) -> Iterator[JsonObject]:
        return search.events(folder, names, replace(query, until=until), newest_first=True)

    found, cursor = _paged(find, query.until, page)
    return {"events": found, "next": cursor}


def trace_of(folder: Path, some_id: str, tenant: str | None) -> JsonObject:
    if found := trace.of(folder, some_id, tenant):
        return found
    is_hidden = tenant is not None and any(Reading(folder).in_any_order(search.by_ids([some_id])))
    raise _no_such_call(is_hidden=is_hidden)


def call_of(folder: Path, request_id: str, tenant: str | None) -> JsonObject:
    found = [each for each in search.of_request(folder, request_id) if each["event"] in terms.CALL_EVENTS]
    if not found or tenant not in (None, found[-1].get("tenant")):
        raise _no_such_call(is_hidden=bool(found))
    return found[-1]


def _no_such_call(*, is_hidden: bool) -> ProxyError:
    """Another tenant's call is not said to exist."""
    message = "No record has this id. A model's call is recorded when it ends."
    return (HiddenRecord if is_hidden else ProxyError)("NOT_FOUND", message)


def _in_brief(record: JsonObject, query: Query) -> JsonObject:
    brief = {key: record[key] for key in _IN_A_LIST if key in record}
    would = {str(each.get("would")) for each in terms.objects(record.get("observed"))}
    proposed = [terms.action_of(each).get("name") for each in terms.objects(record.get("proposals"))]
    rarer = {"would": sorted(would), "proposed": proposed, "matched_by_mask": query.matched_by_mask(record)}
    return brief | {key: value for key, value in rarer.items() if value}


def _paged(
    find: Callable[[str | None], Iterator[JsonObject]], until: str | None, page: Page
) -> tuple[list[JsonObject], str | None]:
    limit, cursor = page
    if cursor:
        until = min(until or times.AFTER_ALL, _just_after(cursor.time))
    found = list(islice(_after(find(until), cursor), limit + 1))
    if len(found) <= limit:
        return found, None
    time = found[limit - 1]["time"]
    given = sum(each["time"] == time for each in found[:limit])
    return found[:limit], f"{time}~{given + (cursor.given if cursor and cursor.time == time else 0)}"


def _after(records: Iterator[JsonObject], cursor: Cursor | None) -> Iterator[JsonObject]:
    skipped = 0
    for record in records:
        if cursor and record["time"] == cursor.time and skipped < cursor.given:
            skipped += 1
        else:
            yield record


def _just_after(time: str) -> str:
    return times.spelled(datetime.fromisoformat(time) + timedelta(milliseconds=1))
