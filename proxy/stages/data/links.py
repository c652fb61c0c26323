"""Links a tool's execution to the model's answer that proposed it, since a door sees no history."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from adapters import json_schema, json_text
from proxy.call import Call, ToolUse
from proxy.stages.data import proposers, trails
from proxy.stages.data.proposers import Scope
from proxy.storage.hash_store import HashFields
from proxy.threads.offload import run_in_thread
from proxy.tools.catalog import Tool

PROPOSAL_KEPT_FOR = 3600.0
"""Beyond the time for an approval, so that waiting one out does not wash a call clean."""
_VALUES_COMPARED = 32
_TELLING_LENGTH = 4
_END_LENGTH = 16
_MAX_PLACES = 64
_PLACE = "value:"
_WAS_PROPOSED = {"proposed": ""}
"""A trail without fields is not stored."""
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|https?://[\w./%~-]*\w", re.ASCII)
_SOUGHT_IN_THE_FIRST = 4096


async def note(call: Call, use: ToolUse) -> None:
    """Before the product has the proposal, and so before it can reach a door."""
    for tool in (use.tool,) if use.tool.server else set(call.runtime.catalog.behind_a_prefix(use.tool)):
        if tool.server:
            await _note_for(call, tool, use.arguments)


async def _note_for(call: Call, tool: Tool, arguments: dict[str, Any]) -> None:
    keys, trail = await _keys_of(call, tool, arguments), trails.trail_of(call.taint)
    size = sum(map(len, keys.values)) if call.model and call.model.values else 0
    places = await run_in_thread(size, partial(_places_in, call, keys.values))
    proposed = places | ({} if call.taint.flags else trail) | _WAS_PROPOSED
    noted: dict[str, HashFields] = {}
    for scope in proposers.scopes_written(call):
        noted[keys.proposed(scope)] = proposed | proposers.link_fields(call, scope)
        if call.taint.flags:  # Apart, or clean proposals of the same call would keep the taint alive.
            tainted = [keys.tainted(scope), keys.any_tainted(scope), *keys.telling(scope)]
            noted |= dict.fromkeys(tainted, trail | proposers.flag_fields(call, call.taint.flags))
    await trails.add(call, noted, PROPOSAL_KEPT_FOR + call.runtime.config.approvals.expires)
    if call.stated.session and (link := proposers.session_link_fields(call, tool.name)):
        await trails.add(call, {trails.session_key(call): link}, trails.SESSION_KEPT_FOR)


async def follow(call: Call, use: ToolUse) -> None:
    """Gives the call its own caller's link, and the taint of every proposal that may be that caller's."""
    keys, scopes = await _keys_of(call, use.tool, use.arguments), proposers.scopes_read(call)
    wanted = [key(scope) for key in (keys.proposed, keys.tainted, keys.any_tainted) for scope in scopes]
    wanted += [trails.session_key(call)] if call.stated.session else []
    found = dict(zip(wanted, await trails.read(call, wanted), strict=True))
    of_session = found[wanted[-1]] if call.stated.session else {}
    call.in_session = trails.taint_in(of_session)
    proposers.take_taint(call, close=[of_session], distant=[], is_linked=True)
    if not (link := proposers.link_in(call, of_session, use.tool.name)):
        own = proposers.own_scope(call)
        link = proposers.link_in(call, found[keys.proposed(own)])
        # A user whose own model proposed this very call did not get it from anybody else's.
        await _take_taint(call, keys, [own] if link and call.user.id else scopes, found, is_linked=bool(link))
    if link:
        call.proposed_by, _, traceparent = link.partition(" ")
        call.traceparent = call.traceparent or traceparent
    _learn_values(call, keys.values, [found[keys.proposed(each)] for each in scopes])
    trails.require_known_for(call, use.tool)


async def _take_taint(
    call: Call, keys: "_Keys", scopes: list[Scope], found: dict[str, HashFields], *, is_linked: bool
) -> None:
    proposed = [found[keys.proposed(each)] for each in scopes]
    # A product may add to the arguments or reword some, which must not wash the call clean.
    suspect = [] if any(proposed) else [each for each in scopes if found[keys.any_tainted(each)]]
    alike = await trails.read(call, [key for each in suspect for key in keys.resembling(each)])
    call.taint |= trails.taint_in(*proposed)
    identical = [found[keys.tainted(each)] for each in scopes]
    proposers.take_taint(call, close=identical, distant=alike, is_linked=is_linked)


async def recall_values(call: Call, use: ToolUse) -> None:
    """For a call that was held, whose snapshot has the rest."""
    keys = await _keys_of(call, use.tool, use.arguments)
    _learn_values(
        call, keys.values, await trails.read(call, [*map(keys.proposed, proposers.scopes_read(call))])
    )


def _places_in(call: Call, values: list[str]) -> HashFields:
    """Where values stand that only their context gave away. The door could not tell, and none is stored."""
    scanner = call.protection.scanner
    standing = (
        (f"{_PLACE}{index} {start} {start + len(known)}", kind)
        for known, kind in (call.model.values.items() if call.model else ())
        for index, value in enumerate(values[:_MAX_PLACES])
        if (start := value.find(known)) >= 0 and not scanner.spans(known)
    )
    return dict(islice(standing, _MAX_PLACES))


def _learn_values(call: Call, values: list[str], proposed: list[HashFields]) -> None:
    for field, kind in (item for trail in proposed for item in trail.items()):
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
        self._whole = trails.digest(*self._whose, self._plain)

    def proposed(self, scope: Scope) -> str:
        return _key("proposed", self._whole, scope)

    def tainted(self, scope: Scope) -> str:
        return _key("tainted", self._whole, scope)

    def any_tainted(self, scope: Scope) -> str:
        """While this trail is empty, no call need be compared by its parts."""
        return _key("tainted", trails.digest(*self._whose), scope)

    def telling(self, scope: Scope) -> list[str]:
        """A short value is in many calls, so a proposal is known by those only if it has no other."""
        long = [each for each in self._plain if len(each) >= _TELLING_LENGTH and each != "true"]
        return self._of(sorted(long or self._plain, key=len)[-_VALUES_COMPARED:] or [""], scope)

    def resembling(self, scope: Scope) -> list[str]:
        by_length = sorted(self._plain, key=len)
        return self._of(["", *by_length[:_VALUES_COMPARED], *by_length[-_VALUES_COMPARED:]], scope)

    def _of(self, values: list[str], scope: Scope) -> list[str]:
        """A product may put a value into a template, or split a list of recipients."""
        ends = [
            end
            for each in values
            for end in (each[:_END_LENGTH], each[-_END_LENGTH:])
            if " " in each or not each.isascii()
        ]
        addresses = [found for each in values for found in _ADDRESS.findall(each, 0, _SOUGHT_IN_THE_FIRST)]
        pieces = {*values, *ends, *addresses[:_VALUES_COMPARED]}
        return [_key("tainted", trails.digest(*self._whose, each), scope) for each in pieces]


async def _keys_of(call: Call, tool: Tool, arguments: dict[str, Any]) -> _Keys:
    return await run_in_thread(len(json_text.dump(arguments)), partial(_Keys, call, tool, arguments))


def _key(kind: str, digest: str, scope: Scope) -> str:
    return f"{kind}:{digest if scope == proposers.UNNAMED else trails.digest(digest, *scope)}"


def _values_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _values_in(member)
    elif value is not None and value is not False and value != "":
        yield (value if isinstance(value, str) else json_text.dump_plain(value).decode()).strip()
