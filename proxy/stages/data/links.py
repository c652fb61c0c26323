"""Links a tool's execution to the model's answer that proposed it, since a door sees no history."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from adapters import json_schema, json_text
from adapters.mcp.messages import TRACEPARENT
from proxy.call import Call, Taint, ToolUse
from proxy.stages.caller import caller_digest
from proxy.stages.data import trails
from proxy.state.trails import Trail
from proxy.tools.catalog import Tool

PROPOSAL_KEPT_FOR = 3600.0
"""Beyond the time for an approval, so that waiting one out does not wash a call clean."""
_VALUES_COMPARED = 32
_TELLING_LENGTH = 4
_END_LENGTH = 16
_MAX_PLACES = 64
_PLACE = "value:"
_RAISED_FOR = "caller:"
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|https?://[\w./%~-]*\w", re.ASCII)
_SOUGHT_IN_THE_FIRST = 4096


async def note(call: Call, use: ToolUse) -> None:
    """Before the product has the proposal, and so before it can reach a door."""
    for tool in (use.tool,) if use.tool.server else set(call.runtime.catalog.behind_a_prefix(use.tool)):
        if tool.server:
            await _note_for(call, tool, use.arguments)


async def _note_for(call: Call, tool: Tool, arguments: dict[str, Any]) -> None:
    by = f"{call.id} {call.traceparent if TRACEPARENT.fullmatch(call.traceparent) else ''}"
    keys, trail = _Keys(call, tool, arguments), trails.trail_of(call.taint)
    noted = {keys.proposed: {"by": by} | _places_in(call, keys.values) | ({} if call.taint.flags else trail)}
    if call.taint.flags:  # Apart, or clean proposals of the same call would keep the taint alive.
        whose = dict.fromkeys((_RAISED_FOR + flag for flag in call.taint.flags), " ".join(_caller_of(call)))
        noted |= dict.fromkeys([keys.tainted, keys.any_tainted, *keys.telling()], trail | whose)
    await trails.add(call, noted, PROPOSAL_KEPT_FOR + call.runtime.config.approvals.expires)
    if call.stated.session:
        await trails.add(call, {trails.session_key(call): {f"by:{tool.name}": by}}, trails.SESSION_KEPT_FOR)


async def follow(call: Call, use: ToolUse) -> None:
    keys, session = (
        _Keys(call, use.tool, use.arguments),
        [trails.session_key(call)] * bool(call.stated.session),
    )
    proposed, tainted, any_tainted, *rest = await trails.read(
        call, [keys.proposed, keys.tainted, keys.any_tainted, *session]
    )
    of_session = rest[0] if session else {}
    call.in_session = trails.taint_in(of_session)
    call.taint |= call.in_session
    if not (proposer := of_session.get(f"by:{use.tool.name}")):
        # A product may add to the arguments or reword some, which must not cut the link.
        alike = await trails.read(call, keys.resembling()) if any_tainted and not proposed else []
        call.taint |= trails.taint_in(proposed)
        _take_taint(call, tainted, alike)
        proposer = proposed.get("by")
    if proposer:
        call.proposed_by, _, traceparent = proposer.partition(" ")
        call.traceparent = call.traceparent or traceparent
    _learn_values(call, keys.values, proposed)
    trails.require_known_for(call, use.tool)


def _caller_of(call: Call) -> tuple[str, str, str]:
    """Returns digests of the caller and of what its headers say of it, and whether it names anybody."""
    is_named = call.user.id or call.user.tenant
    return (
        caller_digest(call)[:32],
        caller_digest(call, as_stated=True)[:32],
        "named" if is_named else "nobody",
    )


def _take_taint(call: Call, identical: Trail, alike: list[Trail]) -> None:
    """Adds the taint of these proposals to the call, without the sources that are another caller's.

    A product may name its user in the model's request alone, or at the door alone. Then a proposal
    is taken for the caller's own only if it is of the identical call.
    """
    caller, as_stated, _ = _caller_of(call)
    withheld = []
    for trail in (identical, *alike):
        taint = trails.taint_in(trail)
        own = []
        for source in taint.sources:
            match trail.get(_RAISED_FOR + source.flag, "").split():
                case [whose, _, _] if whose == caller:
                    own.append(source)
                case [_, stated, who] if trail is identical and (stated == as_stated or who == "nobody"):
                    own.append(source)
                case _:
                    withheld.append(source)
        call.taint |= taint._replace(sources=tuple(own))
    for source in withheld:
        if all(each.flag != source.flag for each in call.taint.sources):
            call.taint |= Taint.raised_by(source.withheld())
            call.withheld_sources += (source,)


async def recall_values(call: Call, use: ToolUse) -> None:
    """For a call that was held, whose snapshot has the rest."""
    keys = _Keys(call, use.tool, use.arguments)
    _learn_values(call, keys.values, *await trails.read(call, [keys.proposed]))


def _places_in(call: Call, values: list[str]) -> Trail:
    """Where values stand that only their context gave away. The door could not tell, and none is stored."""
    scanner = call.protection.scanner
    standing = (
        (f"{_PLACE}{index} {start} {start + len(known)}", kind)
        for known, kind in (call.model.values.items() if call.model else ())
        for index, value in enumerate(values[:_MAX_PLACES])
        if (start := value.find(known)) >= 0 and not scanner.spans(known)
    )
    return dict(islice(standing, _MAX_PLACES))


def _learn_values(call: Call, values: list[str], proposed: Trail) -> None:
    for field, kind in proposed.items():
        if field.startswith(_PLACE):
            index, start, end = map(int, field.removeprefix(_PLACE).split())
            call.names = {**call.names, values[index][start:end]: kind}


class _Keys:
    """Of a call, by its values alone: a path turns numbers into text, and a door fills in defaults."""

    def __init__(self, call: Call, tool: Tool, arguments: dict[str, Any]) -> None:
        given = {name: each for name, each in arguments.items() if name not in tool.settings.bind}
        written = _values_in(json_schema.with_defaults(given, tool.parameters, tool.parameters))
        by_plain = {each.casefold().removesuffix(".0"): each for each in written}
        self._whose, self._plain = (call.agent, tool.name), sorted(by_plain)
        self.values = [by_plain[each] for each in self._plain]
        whole = trails.digest(*self._whose, self._plain)
        self.proposed, self.tainted = f"proposed:{whole}", f"tainted:{whole}"
        self.any_tainted = f"tainted:{trails.digest(*self._whose)}"
        """While there is none, no call need be compared by its parts."""

    def telling(self) -> list[str]:
        """A short value is in many calls, so a proposal is known by those only if it has no other."""
        long = [each for each in self._plain if len(each) >= _TELLING_LENGTH and each != "true"]
        return self._of(sorted(long or self._plain, key=len)[-_VALUES_COMPARED:] or [""])

    def resembling(self) -> list[str]:
        by_length = sorted(self._plain, key=len)
        return self._of(["", *by_length[:_VALUES_COMPARED], *by_length[-_VALUES_COMPARED:]])

    def _of(self, values: list[str]) -> list[str]:
        """A product may put a value into a template, or split a list of recipients."""
        ends = [
            end
            for each in values
            for end in (each[:_END_LENGTH], each[-_END_LENGTH:])
            if " " in each or not each.isascii()
        ]
        addresses = [found for each in values for found in _ADDRESS.findall(each, 0, _SOUGHT_IN_THE_FIRST)]
        pieces = {*values, *ends, *addresses[:_VALUES_COMPARED]}
        return [f"tainted:{trails.digest(*self._whose, each)}" for each in pieces]


def _values_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _values_in(member)
    elif value is not None and value is not False and value != "":
        yield (value if isinstance(value, str) else json_text.dump_plain(value).decode()).strip()
