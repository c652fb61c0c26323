"""Finds calls and other events in a log."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

from adapters.json_text import JsonObject
from proxy.audit.log import reader, terms
from proxy.audit.log.reader import LogReader
from proxy.audit.log.selection import Selection
from proxy.audit.log.terms import Term
from proxy.detection.masks import mask_of

Progress = reader.Progress

_MASKABLE = ("session", "user")
"""The fields that a query also matches by their mask. The tenant is not one, since it limits access."""
_NUMBERS = (re.compile(r"\+?\(?\d[\d ().-]{5,}[\dXx]"), re.compile(r"\d{7,}"))


@dataclass(frozen=True, kw_only=True)
class Query:
    """The filters of a search.

    A call must match all that are set. Raises ValueError for an unknown outcome.
    """

    user: str | None = None
    agent: str | None = None
    tenant: str | None = None
    session: str | None = None
    tool: str | None = None
    """A tool's name. It also matches a model call that proposed the tool."""
    model: str | None = None
    outcome: str | None = None
    """The call's outcome, which is one of `terms.OUTCOMES`."""
    code: str | None = None
    """The code of a refusal, or of one of its reasons."""
    since: str | None = None
    """The start of the period. Like `until`, it is in the form that `times.bound` returns."""
    until: str | None = None

    def __post_init__(self) -> None:
        if self.outcome and self.outcome not in terms.OUTCOMES:
            raise ValueError(f"{self.outcome!r} is not an outcome; those are: {', '.join(terms.OUTCOMES)}")

    def required_terms(self) -> list[set[Term]]:
        """Returns a set of terms for each filter, the most selective first.

        A record needs one of each set.
        """
        return [
            {(field, each) for each in (spellings(given) if field in _MASKABLE else [given])}
            for field in (*_MASKABLE, "code", "tool", "tenant", "model", "outcome", "agent")
            if (given := getattr(self, field))
        ]

    def matched_by_mask(self, record: JsonObject) -> list[str]:
        """Returns the fields in which the record matched only by a mask, and so may be someone else's."""
        return [field for field in _MASKABLE if getattr(self, field) not in (None, "", record.get(field))]


def spellings(name: str) -> set[str]:
    """Returns the name, and each masked form that it has if it was taken for a phone, an id or an email."""
    found = {name, mask_of(name, "email")} if "@" in name else {name}
    for number in (match for pattern in _NUMBERS for match in pattern.finditer(name)):
        before, after = name[: number.start()], name[number.end() :]
        found |= {before + mask_of(number[0], kind) + after for kind in ("phone", "national_id")}
    return found


def calls(
    folder: Path, query: Query, progress: Progress | None = None, *, newest_first: bool = False
) -> Iterator[JsonObject]:
    """Yields one record for each matching call: its final record, or its `sending` record if it has none."""
    selection = Selection([*query.required_terms(), terms.CALLS], query.since, query.until)
    return LogReader(folder, progress).in_order(selection, newest_first=newest_first, once_per_call=True)


def events(
    folder: Path,
    names: Collection[str],
    query: Query | None = None,
    progress: Progress | None = None,
    *,
    newest_first: bool = False,
) -> Iterator[JsonObject]:
    """Yields the records whose `event` is one of `names` and that match the query, if there is one."""
    query = query or Query()
    selection = Selection(
        [*query.required_terms(), {("event", each) for each in names}], query.since, query.until
    )
    return LogReader(folder, progress).in_order(selection, newest_first=newest_first)


def of_id(folder: Path, some_id: str, fields: Collection[str]) -> list[JsonObject]:
    """Returns every record that has this id in one of these fields, oldest first."""
    found = LogReader(folder).in_any_order(by_ids([some_id]))
    return oldest_first(each for each in found if some_id in map(each.get, fields))


def of_request(folder: Path, request_id: str) -> list[JsonObject]:
    """Returns every record with this `request_id`, oldest first."""
    return of_id(folder, request_id, ["request_id"])


def by_ids(ids: Iterable[str]) -> Selection:
    """Returns the selection of the records that have or refer to one of these ids."""
    return Selection([{("id", each) for each in ids}])


def oldest_first(records: Iterable[JsonObject]) -> list[JsonObject]:
    return sorted(records, key=itemgetter("time", "chain", "seq"))
