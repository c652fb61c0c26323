"""Searches the audit log a page at a time, and within one tenant where the reader may see no more."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from adapters.json_text import JsonObject
from proxy.admin_support.hidden import HiddenRecord
from proxy.audit import times
from proxy.audit.log import terms
from proxy.audit.log.reader import LogReader
from proxy.audit.query import search, trace
from proxy.audit.query.search import Query
from proxy.errors import ProxyError

_WHO = ("agent", "user", "tenant", "session")
_IN_A_LIST = (
    *("event", "time", "request_id", *_WHO, "kind", "name", "upstream", "method", "path"),
    *("outcome", "status", "code", "message", "duration_ms", "usage", "cost", "mode", "approval_id"),
)


class Cursor(NamedTuple):
    """The place at which the next page starts.

    Many records may share a millisecond, so `given` counts those of that time that were already returned.
    """

    time: str
    given: int

    @classmethod
    def read(cls, text: str) -> "Cursor":
        """Parses the `next` of a page. Raises ValueError or OverflowError."""
        time, given = text.split("~")
        if not given.isdigit() or times.bound(time) != time or _just_after(time) <= time:
            raise ValueError(text)
        return cls(time, int(given))


class Page(NamedTuple):
    limit: int
    cursor: Cursor | None


class OneTenant(Query):
    """A query for exactly this tenant.

    A plain query also finds the tenant's mask, which another may share.
    """

    def required_terms(self) -> list[set[terms.Term]]:
        return [*super().required_terms(), {("tenant", self.tenant or "")}]


def calls(folder: Path, query: Query, page: Page) -> JsonObject:
    """Returns one page of the matching calls, newest first and in brief, with the next page's cursor."""

    def find(until: str | None) -> Iterator[JsonObject]:
        return search.calls(folder, replace(query, until=until), newest_first=True)

    found, cursor = _paged(find, query.until, page)
    return {"calls": [_in_brief(each, query) for each in found], "next": cursor}


def events(folder: Path, names: list[str], query: Query, page: Page) -> JsonObject:
    """Returns one page of the matching records of these events, newest first, with the next page's cursor."""

    def find(until: str | None) -> Iterator[JsonObject]:
        return search.events(folder, names, replace(query, until=until), newest_first=True)

    found, cursor = _paged(find, query.until, page)
    return {"events": found, "next": cursor}


def trace_of(folder: Path, some_id: str, tenant: str | None) -> JsonObject:
    """Returns the trace that holds this id. Raises NOT_FOUND if the tenant has none."""
    if found := trace.of(folder, some_id, tenant):
        return found
    is_hidden = tenant is not None and any(LogReader(folder).in_any_order(search.by_ids([some_id])))
    raise _no_such_call(is_hidden=is_hidden)


def call_of(folder: Path, request_id: str, tenant: str | None) -> JsonObject:
    """Returns the last record of this call. Raises NOT_FOUND if the tenant has none."""
    found = [each for each in search.of_request(folder, request_id) if each["event"] in terms.CALL_EVENTS]
    if not found or tenant not in (None, found[-1].get("tenant")):
        raise _no_such_call(is_hidden=bool(found))
    return found[-1]


def _no_such_call(*, is_hidden: bool) -> ProxyError:
    """Returns the same NOT_FOUND for a missing call and another tenant's, so as to reveal nothing."""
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
    return times.of_datetime(datetime.fromisoformat(time) + timedelta(milliseconds=1))
