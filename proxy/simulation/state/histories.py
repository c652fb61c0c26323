"""The histories of one configuration's callers, as a sidecar's store would hold them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.policy import history
from proxy.policy.history import Entries, Entry, Kind
from proxy.simulation.recorded_decisions import hides_any
from proxy.simulation.state.calls import FORGOTTEN, Caller
from proxy.simulation.state.facts import Facts, Range
from proxy.simulation.state.table import ExpiringTable
from proxy.tools.catalog import Catalog

_ANY_COUNT = 10**9
_BYTES_PER_ITEM = 256


class Past(NamedTuple):
    """One history, with what the records leave open about it."""

    entries: Entries
    unsure: dict[str, str]
    """The keys of the entries that may not belong here, each with the reason."""
    vague: dict[str, str]
    """The keys of the calls whose outcome or remembered values are not known, each with the reason."""
    is_complete: bool = True

    def without(self, keys: set[str]) -> "Past":
        if keys.isdisjoint(self.entries):
            return self
        entries = {key: each for key, each in self.entries.items() if key not in keys}
        unsure, vague = ({k: why for k, why in x.items() if k in entries} for x in (self.unsure, self.vague))
        return Past(entries, unsure, vague, self.is_complete)

    def with_unsure(self, other: "Past", why: str) -> "Past":
        """Returns this history with the entries of another, which may or may not belong to it."""
        unsure = self.unsure | dict.fromkeys(other.entries.keys() - self.entries.keys(), why)
        return Past({**other.entries, **self.entries}, unsure, other.vague | self.vague, self.is_complete)

    def facts(self, shown: JsonObject, every_tool: Iterable[str]) -> Facts:
        """Returns what the history gives `input.context`, together with what the request itself shows."""
        most = _members(self.entries, shown)
        least = _members(self.without(set(self.unsure)).entries, shown) if self.unsure else most
        why, unknown = frozenset(self.unsure.values()), frozenset(self.vague.values())
        if self.is_complete:
            return Facts(least, [] if least == most else [Range(most, why)], unknown)
        most = most | {"tools_used": sorted({*most["tools_used"], *every_tool})}
        most |= dict.fromkeys(("steps", "failures"), _ANY_COUNT)
        return Facts(least, [Range(most, why | {FORGOTTEN})], unknown | {FORGOTTEN})


def _members(entries: Entries, shown: JsonObject) -> JsonObject:
    return history.summary(entries, shown) | {"history": history.as_input(entries)}


class SimulatedHistories:
    """Keeps each caller's entries by the rules of `proxy.policy.history`, on the records' own clock."""

    def __init__(self, capacity: int, complete_since: float) -> None:
        self._table, self._complete_since = ExpiringTable[Past](capacity), complete_since

    def read(self, caller: Caller, now: float) -> Past:
        if not (caller.session or caller.user):
            return Past({}, {}, {})
        missing_until = max(self._table.incomplete_until, self._complete_since + _lifetime_for(caller))
        if (past := self._table.get(caller, now)) is None:
            return Past({}, {}, {}, missing_until <= now)
        change = history.trimming(past.entries, now, has_session=bool(caller.session))
        # Counts that are in doubt are not merged, since the merged one could not be told apart again.
        if change.put and not past.unsure.keys().isdisjoint(change.delete):
            change = history.Change({}, [key for key in change.delete if past.entries[key].kind == "call"])
        past = past.without(set(change.delete))
        # Only a caller's entries expire one by one. What a session lacks, it lacks for good.
        is_complete = past.is_complete or (not caller.session and missing_until <= now)
        return past._replace(entries={**past.entries, **change.put}, is_complete=is_complete)

    def write(self, caller: Caller, now: float, put: Entries, doubt: str, vague: dict[str, str]) -> None:
        """Adds to a history. With a `doubt`, the new entries count only toward the most that it can be."""
        past = self.read(caller, now)
        unsure = {key: why for key, why in past.unsure.items() if key not in put}
        if doubt:
            unsure |= {key: doubt for key in put if key in past.unsure or key not in past.entries}
        self._keep(caller, now, Past({**past.entries, **put}, unsure, past.vague | vague, past.is_complete))

    def withdraw(self, caller: Caller, now: float, keys: set[str]) -> None:
        self._keep(caller, now, self.read(caller, now).without(keys))

    def _keep(self, caller: Caller, now: float, past: Past) -> None:
        if caller.session or caller.user:
            size = len(json_text.dump([x.remembered for x in past.entries.values() if x.remembered]))
            weight = 2 + len(past.entries) + size // _BYTES_PER_ITEM
            self._table.put(caller, past, now + _lifetime_for(caller), weight)


def _lifetime_for(caller: Caller) -> float:
    return history.SESSION_KEPT_FOR if caller.session else history.CALLER_KEPT_FOR


def shown_by(
    conversation: JsonObject, catalog: Catalog, stored: Entries, now: float, call_id: str
) -> Entries:
    """Returns the entries that a model request shows and the history lacks."""
    names = {
        name for each in conversation["tools_used"] for name in history.names_of(catalog.named(each), catalog)
    }
    found = {f"used:{name}": Entry("used", now, name) for name in names}
    counts: dict[Kind, int] = {"step": conversation["steps"], "failure": conversation["failures"]}
    for kind, at_least in counts.items():
        if (lacking := at_least - history.count(stored, kind)) > 0:
            found[f"{kind}:shown:{call_id}"] = Entry(kind, now, weight=lacking)
    return found


def remembered_result(record: JsonObject, paths: Sequence[str], *, is_redacted: bool) -> JsonObject | None:
    """Returns what a call remembers of its result, or None if the record does not have those fields."""
    kept = record.get("remembered_result", {})
    if "result" in record:
        source = record["result"]
    elif "result" in kept and all(any(f"{x}.".startswith(f"{y}.") for y in kept["paths"]) for x in paths):
        source = kept["result"]
    else:
        return {"omitted": True} if kept.get("omitted") and kept["paths"] == list(paths) else None
    return None if is_redacted and hides_any(source, paths) else history.remembered("result", source, paths)
