"""Gathers a trace: the records of one prompt and of every call and approval that it led to."""

from collections.abc import Iterator
from pathlib import Path

from adapters.json_text import JsonObject
from proxy.audit.log import terms
from proxy.audit.log.reader import LogReader
from proxy.audit.query import search, steps

MAX_RECORDS = 1000
_EARLIER_CALLS = ("proposed_by", "follows", "origin", "delegated_by")
_WITHHELD = {"rule": "", "source": "another caller's conversation", "request_id": ""}
_INDEX_CACHE_BYTES = 32 * 1024**2
"""The memory for indexes during one trace. Each link that is followed reads every index again."""


def of(folder: Path, some_id: str, tenant: str | None = None) -> JsonObject | None:
    """Returns the trace that has this request id or approval id, or None if there is none.

    A larger trace is cut to the MAX_RECORDS records nearest to the id. With a `tenant`, the trace has only
    that tenant's records, and they name no other tenant's call.
    """
    reading = LogReader(folder, keep=_INDEX_CACHE_BYTES)
    found, is_cut = _linked(reading, some_id, tenant)
    if not found or (tenant is not None and not any(some_id in _own_ids(each) for each in found)):
        return None
    records = search.oldest_first(found if tenant is None else _without_others_ids(reading, found, tenant))
    trace_steps = steps.of(records)
    first_id = next((each["request_id"] for each in trace_steps if each["request_id"]), None)
    first = next((each for each in records if first_id and each.get("request_id") == first_id), records[0])
    who = {key: first.get(key) for key in ("agent", "user", "tenant", "session")}
    return {"request_id": first_id, **who, "steps": trace_steps, "records": records, "truncated": is_cut}


def _linked(reading: LogReader, some_id: str, tenant: str | None) -> tuple[list[JsonObject], bool]:
    """Returns the records that links lead to from this id, and whether MAX_RECORDS cut them short."""
    found: dict[tuple[str, int], JsonObject] = {}
    searched: set[str] = set()
    new_ids = {some_id}
    while new_ids:
        searched |= new_ids
        records = reading.in_any_order(search.by_ids(new_ids))
        for record in records if tenant is None else _of_tenant(records, tenant, list(found.values())):
            place = record["chain"], record["seq"]
            if place not in found and len(found) >= MAX_RECORDS:
                return list(found.values()), True
            found[place] = record
        new_ids = {name for each in found.values() for name in terms.ids_in(each)} - searched
    return list(found.values()), False


def _of_tenant(records: Iterator[JsonObject], tenant: str, known: list[JsonObject]) -> Iterator[JsonObject]:
    """Yields the tenant's calls, and then the other records that are about one of them.

    A decision's or the shadow's record has no tenant of its own, and may come before its call's.
    """
    own, others = {name for each in known for name in _own_ids(each)}, list[JsonObject]()
    for record in records:
        if not _names_its_tenant(record):
            others += [record] if len(others) < MAX_RECORDS else []
        elif record.get("tenant") == tenant:
            own |= _own_ids(record)
            yield record
    yield from (each for each in others if own & terms.ids_in(each))


def _names_its_tenant(record: JsonObject) -> bool:
    """Returns whether the record says whose it is, as a call's record does.

    A request for approval does too, because its call has no record while the caller waits.
    """
    return record["event"] in terms.CALL_EVENTS or (record["event"] == "approval" and "tenant" in record)


def _own_ids(record: JsonObject) -> set[str]:
    """Returns the ids of a call and of its approvals, without those of the calls that led to it."""
    if not _names_its_tenant(record):
        return set()
    return terms.ids_in({key: each for key, each in record.items() if key not in _EARLIER_CALLS})


def _without_others_ids(reading: LogReader, records: list[JsonObject], tenant: str) -> Iterator[JsonObject]:
    """Yields the records without what they say of any call that the log does not show to be the tenant's.

    A flag may come from a call that named no tenant, and older logs link calls across tenants.
    """
    named = {each.get(key) for each in records for key in (*_EARLIER_CALLS, "call")}
    named |= {
        source.get("request_id") for each in records for source in terms.objects(each.get("flag_sources"))
    }
    others = {each for each in named - {each.get("request_id") for each in records} if each}
    for each in reading.in_any_order(search.by_ids(others)) if others else ():
        if each["event"] in terms.CALL_EVENTS and each.get("tenant") == tenant:
            others.discard(each.get("request_id"))
    for record in records:
        shown = {
            key: each
            for key, each in record.items()
            if key not in (*_EARLIER_CALLS, "call") or each not in others
        }
        if record.get("proposed_by") in others:  # The trace id may have come by that link.
            shown["trace_id"] = None
        if sources := terms.objects(record.get("flag_sources")):
            shown["flag_sources"] = [
                each | _WITHHELD if each.get("request_id") in others else each for each in sources
            ]
        yield shown
