"""Gathers the records that belong together: a prompt, and all that came of it."""

from pathlib import Path

from adapters.json_text import JsonObject
from proxy.audit import search, steps, terms
from proxy.audit.reader import Reading

MAX_RECORDS = 1000
_INDEXES_KEPT = 32 * 1024**2
"""In bytes. Each link that is followed asks every index again."""


def of(folder: Path, some_id: str) -> JsonObject | None:
    """Any request id or approval id of a trace gives all of it, or the MAX_RECORDS that are nearest."""
    found, is_cut = _linked(folder, some_id)
    if not found:
        return None
    records = search.oldest_first(found)
    told = steps.of(records)
    first_id = next((each["request_id"] for each in told if each["request_id"]), None)
    first = next((each for each in records if first_id and each.get("request_id") == first_id), records[0])
    who = {key: first.get(key) for key in ("agent", "user", "tenant", "session")}
    return {"request_id": first_id, **who, "steps": told, "records": records, "truncated": is_cut}


def _linked(folder: Path, some_id: str) -> tuple[list[JsonObject], bool]:
    found: dict[tuple[str, int], JsonObject] = {}
    asked: set[str] = set()
    reading, fresh = Reading(folder, keep=_INDEXES_KEPT), {some_id}
    while fresh:
        asked |= fresh
        for record in reading.in_any_order(search.by_ids(fresh)):
            place = record["chain"], record["seq"]
            if place not in found and len(found) >= MAX_RECORDS:
                return list(found.values()), True
            found[place] = record
        fresh = {name for each in found.values() for name in terms.ids_in(each)} - asked
    return list(found.values()), False
