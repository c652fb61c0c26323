"""What a session has done, as policy sees it. This module has the rules, and touches no store.

A history is a set of entries, each under a key of its own. Writing one twice changes nothing, so sidecars
that write at the same time need no lock.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.clock import timestamp
from proxy.config.schema import Config
from proxy.policy.decision import Engine
from proxy.policy.inputs import MAX_TOOLS
from proxy.tools.catalog import Catalog, Tool

MEMBERS = ("history", "tools_used", "steps", "failures")
"""The members of `input.context` that a history gives."""
SESSION_KEPT_FOR = 7 * 86400.0
"""The seconds for which a session's history lasts after it was last written."""
CALLER_KEPT_FOR = 86400.0
"""The seconds for which each entry lasts in the history of a caller without a session."""
MAX_CALLS = 100
MAX_CALL_BYTES = 8 * 1024
"""The most bytes that are remembered of one call's arguments, and of its result."""
MAX_BYTES = 64 * 1024
_UNMERGED_COUNTS = 32

Kind = Literal["call", "used", "proposed", "step", "failure"]
CallOutcome = Literal["ok", "failed", "unknown"]


class Entry(NamedTuple):
    """One fact in a history.

    A `call` was sent by Sidegate. A tool is `used` if a conversation shows it, or if the product was given a
    call that it runs itself, and `proposed` if the product was given a call for an endpoint.
    A `step` or a `failure` adds its `weight` to that count.
    """

    kind: Kind
    time: float
    tool: str = ""
    weight: int = 1
    outcome: CallOutcome = "unknown"
    fingerprint: str = ""
    """For a call, a digest by which its repeat finds it. For a call's step, the response that proposed it."""
    remembered: JsonObject | None = None
    """For a call, its `arguments`, `result` and `omitted`. For a response's step, its calls to each tool."""
    masked: JsonObject | None = None
    """The members of `remembered` as a record may show them, if they hold a secret of the whole call."""

    def packed(self) -> bytes:
        return json_text.dump(list(self))

    @classmethod
    def unpack(cls, packed: bytes) -> "Entry":
        return cls(*json_text.parse_own(packed))


Entries = Mapping[str, Entry]
"""The entries of one history, by their keys."""
NO_ENTRIES: Entries = MappingProxyType({})


class Change(NamedTuple):
    """An edit of a history. It is made only if every entry that it deletes is still there."""

    put: Entries
    delete: Sequence[str] = ()


def is_kept(config: Config, engine: Engine) -> bool:
    """Returns whether histories are kept, which by default they are only if something may use them."""
    if config.policy.history is not None:
        return config.policy.history
    return any(map(engine.may_read, MEMBERS)) or any(each.remember for each in config.tools.values())


def unexpired(entries: Entries, now: float, *, has_session: bool) -> dict[str, Entry]:
    """Returns the entries that still count. Those of a session expire together, with the whole history."""
    return {key: each for key, each in entries.items() if has_session or each.time > now - CALLER_KEPT_FOR}


def count(entries: Entries, kind: Kind) -> int:
    return sum(each.weight for each in entries.values() if each.kind == kind)


def tools_in(entries: Entries, *kinds: Kind) -> set[str]:
    return {each.tool for each in entries.values() if each.kind in kinds}


def calls_in(entries: Entries) -> list[tuple[str, Entry]]:
    """Returns the calls with their keys, oldest first."""
    return sorted((each for each in entries.items() if each[1].kind == "call"), key=lambda each: each[1].time)


def as_input(entries: Entries) -> list[JsonObject]:
    """Returns `input.context.history`."""
    return [
        {"tool": each.tool, "outcome": each.outcome, "time": timestamp(each.time), **(each.remembered or {})}
        for _, each in calls_in(entries)
    ]


def as_masked(entries: Entries, calls: Sequence[JsonObject]) -> list[JsonObject]:
    """Returns the `calls` that `as_input` gave, without the secrets that were known when each was made."""
    return [call | (each.masked or {}) for call, (_, each) in zip(calls, calls_in(entries), strict=True)]


def summary(entries: Entries, of_conversation: JsonObject) -> JsonObject:
    """Returns `tools_used`, `steps` and `failures`, given the context that the request itself shows."""
    return {
        "tools_used": sorted(tools_in(entries, "call", "used").union(of_conversation["tools_used"])),
        "steps": max(count(entries, "step"), of_conversation["steps"]),
        "failures": max(count(entries, "failure"), of_conversation["failures"]),
    }


def names_of(tool: Tool, catalog: Catalog) -> set[str]:
    """Returns the tool's name, and the declared names that it has behind a prefix which a client added."""
    return {each.name for each in (tool, *catalog.behind_a_prefix(tool))}


def is_run_by_the_product(tool: Tool, catalog: Catalog) -> bool:
    return not any(each.server for each in (tool, *catalog.behind_a_prefix(tool)))


def of_proposal(tool: Tool, catalog: Catalog, now: float) -> dict[str, Entry]:
    """Returns the entries for a call that a model's response gives to the product, without its step."""
    kind: Kind = "used" if is_run_by_the_product(tool, catalog) else "proposed"
    return {f"{kind}:{name}": Entry(kind, now, name) for name in names_of(tool, catalog)}


def step_of_response(tools: Iterable[str], now: float) -> Entry:
    """Returns the step of a model's response that proposes one call for each of these names."""
    return Entry("step", now, remembered=dict(Counter(tools)))


def step_of_call(entries: Entries, call_id: str, tool: str, proposed_by: str, now: float) -> Entry:
    """Returns a call's step, which weighs nothing if it is part of the step of the response that proposed it.

    A proposal covers one execution. Otherwise a product could loop for ever on one proposal.
    """
    response = entries.get(f"step:{proposed_by}")
    proposed = (response.remembered or {}).get(tool, 0) if response else 0
    executed = proposed and sum(
        (each.kind, each.tool, each.fingerprint) == ("step", tool, proposed_by) and key != f"step:{call_id}"
        for key, each in entries.items()
    )
    return Entry("step", now, tool, weight=int(executed >= proposed), fingerprint=proposed_by)


def keys_of_call(call_id: str, step: Entry | None) -> set[str]:
    """Returns the keys of the entries that stand for one call, which policy must not see as earlier ones."""
    proposal = [f"step:{step.fingerprint}"] if step and not step.weight else []
    return {f"call:{call_id}", f"step:{call_id}", *proposal}


def keys_of_repeated(entries: Entries, fingerprint: str) -> set[str]:
    """Returns the keys of the latest call with this fingerprint, since a repeat is that very call."""
    same = [key.removeprefix("call:") for key, each in calls_in(entries) if each.fingerprint == fingerprint]
    return keys_of_call(same[-1], entries.get(f"step:{same[-1]}")) if same else set()


def remembered(member: Literal["arguments", "result"], value: Any, paths: Sequence[str]) -> JsonObject:
    """Returns what a call remembers of its arguments or its result: the fields at these dotted paths."""
    if not paths:
        return {}
    picked = _picked(value, [each.split(".") for each in paths])
    if len(json_text.dump(picked)) > MAX_CALL_BYTES:
        return {"omitted": True}
    return {member: {} if picked is None else picked}


def _picked(value: Any, paths: list[list[str]]) -> Any:
    """Returns the parts of a value that the paths lead to, in its own shape, or None if there are none."""
    if [] in paths:
        return value
    if isinstance(value, list):
        return [_picked(item, paths) for item in value]
    if not isinstance(value, dict):
        return None
    return {
        name: _picked(value[name], [path[1:] for path in paths if path[0] == name])
        for name in dict.fromkeys(path[0] for path in paths)
        if name in value
    }


def trimming(entries: Entries, now: float, *, has_session: bool) -> Change:
    """Returns the change that takes a history back within its bounds. It is usually empty."""
    live = unexpired(entries, now, has_session=has_session)
    put: dict[str, Entry] = {}
    delete = [*(entries.keys() - live.keys()), *_surplus_calls(live)]
    for kind in ("step", "failure"):
        counts = sorted(
            (each for each in live.items() if each[1].kind == kind), key=lambda each: each[1].time
        )
        if len(counts) > 3 * _UNMERGED_COUNTS:
            old = counts[:-_UNMERGED_COUNTS]
            put |= _merged(old, by_hour=not has_session)
            delete += [key for key, _ in old]
    return Change(put, delete)


def _merged(counts: Iterable[tuple[str, Entry]], *, by_hour: bool) -> dict[str, Entry]:
    """Returns fewer entries with the same weight. Where entries expire one by one, each hour keeps one."""
    groups: dict[float, Entry] = {}
    for _, each in counts:
        hour = each.time // 3600 if by_hour else 0
        groups[hour] = each._replace(weight=each.weight + (groups[hour].weight if hour in groups else 0))
    return {f"{each.kind}:merged:{each.time}:{each.weight}": each for each in groups.values()}


def _surplus_calls(entries: Entries) -> list[str]:
    """Returns the keys of the calls to forget: the oldest of the tool that has the most.

    Each tool keeps its latest call, so that an agent cannot bury one call under many harmless ones.
    """
    calls = calls_in(entries)
    sizes = {key: len(json_text.dump(each.remembered)) for key, each in calls if each.remembered}
    size, by_tool, surplus = sum(sizes.values()), Counter(each.tool for _, each in calls), []
    while len(calls) > MAX_CALLS or size > MAX_BYTES:
        weights: Counter[str] = Counter()
        for key, each in calls:
            if by_tool[each.tool] > 1:
                weights[each.tool] += sizes.get(key, 0) if size > MAX_BYTES else 1
        if not (+weights):
            break
        tool = weights.most_common(1)[0][0]
        key, _ = calls.pop(next(at for at, (_, each) in enumerate(calls) if each.tool == tool))
        size -= sizes.get(key, 0)
        by_tool[tool] -= 1
        surplus.append(key)
    return surplus


def has_room_for(entries: Entries, tools: Iterable[str]) -> bool:
    """Returns whether the history can name these tools too. A tool is never forgotten to make room."""
    return len(tools_in(entries, "call", "used", "proposed").union(tools)) <= MAX_TOOLS
