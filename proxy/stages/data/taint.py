"""Carries what a conversation has held to the calls that come of it.

The request's own history comes first. Trails add what it cannot show: the rest of a session, a
conversation that the provider stores, and the answer that proposed a tool's call.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from adapters import json_schema, json_text
from adapters.formats.contract import MAX_NAME_LENGTH
from proxy.call import UNTRUSTED, Call, ModelExchange, Taint, ToolUse
from proxy.refusals import Refusal
from proxy.stages.caller import caller_digest
from proxy.stages.data import screen, stored_values
from proxy.state.owners import RETENTION
from proxy.state.trails import Trail
from proxy.tools.catalog import Tool

SESSION_KEPT_FOR = 7 * 86400.0
PROPOSAL_KEPT_FOR = 3600.0
"""Beyond the time for an approval, so that waiting one out does not wash a call clean."""
_VALUES_COMPARED = 32
_TELLING_LENGTH = 4
_TRACEPARENT = re.compile(r"[0-9a-f-]{55}")
_FLAG, _KIND = "flag:", "kind:"
_READ_UNTRUSTED = Taint(frozenset({UNTRUSTED}))


async def follow(call: Call) -> None:
    """Before policy is asked."""
    if model := call.model:
        if call.runtime.protection.has_untrusted_tools and any(
            each.settings.untrusted for each in _read_from(call, model)
        ):
            call.taint |= _READ_UNTRUSTED
        if call.stated.session or model.request.stored:
            await _follow_conversation(call, model)
        return
    if (use := call.use) and (use.fault or use.asked_about or use.page):
        return
    await screen.screen_arguments(call, use)
    if call.runtime.trails.is_surely_empty:
        return
    if use:
        await _follow_proposal(call, use)
    elif call.stated.session and call.action.name.endswith(".passthrough"):
        call.taint = _taint_in(*await _read(call, [_session_key(call)]))
        if call.action.details and call.action.details["descriptor"]["permission"] != "read_only":
            _require_known(call)


def _read_from(call: Call, model: ModelExchange) -> Iterator[Tool]:
    """A tool that the provider runs counts when it is offered: its result comes inside the answer."""
    request, wire = model.request, model.format
    hosted = Counter(request.tools + request.pinned_tools) - Counter(wire.run_by_product(model.body))
    names = {*request.history.tools_used, *hosted, *(each.name for each in wire.results_in(model.body))}
    return (call.runtime.catalog.named(name[:MAX_NAME_LENGTH]) for name in names)


async def _follow_conversation(call: Call, model: ModelExchange) -> None:
    keys = [_session_key(call)] if _is_of_a_session(call, model) else []
    trails = await _read(call, keys + [_stored_key(each) for each in model.request.stored])
    call.in_session = _taint_in(*trails[: len(keys)])
    call.taint |= _taint_in(*trails)
    await stored_values.recall(call, model, trails[len(keys) :])


def _is_of_a_session(call: Call, model: ModelExchange) -> bool:
    return bool(call.stated.session) and model.format.purpose in ("generate", "conversation", "fetch")


async def _follow_proposal(call: Call, use: ToolUse) -> None:
    keys, session = _Keys(call, use), [_session_key(call)] if call.stated.session else []
    proposed, tainted, *rest = await _read(call, [keys.proposed, keys.tainted, *session, *keys.resembling])
    of_session = rest.pop(0) if session else {}
    call.taint = call.in_session = _taint_in(of_session)
    if not (proposer := of_session.get(f"by:{use.tool.name}")):
        # A product may add to the arguments or reword some, which must not cut the link.
        call.taint |= _taint_in(proposed, tainted) if proposed else _taint_in(tainted, *rest)
        proposer = proposed.get("by")
    if proposer:
        call.proposed_by, _, traceparent = proposer.partition(" ")
        call.traceparent = call.traceparent or traceparent
    require_known_for(call, use.tool)


def require_known_for(call: Call, tool: Tool) -> None:
    if tool.settings.outbound or tool.settings.permission != "read_only":
        _require_known(call)


def _require_known(call: Call) -> None:
    if call.is_taint_unknown:
        raise Refusal("STATE_UNAVAILABLE", "Sidegate cannot tell what this conversation has read.")


async def note(call: Call) -> None:
    """Once policy has allowed the call. What was refused is no part of the session."""
    if call.model and _is_of_a_session(call, call.model):
        await _add_to_session(call, call.taint)
    elif call.use and call.use.tool.settings.untrusted:
        await _add_to_session(call, _READ_UNTRUSTED)


async def note_result(call: Call, taint: Taint) -> None:
    call.result_flags = sorted({*call.result_flags, *taint.flags})
    if call.stated.session:
        await _add_to_session(call, taint)


async def _add_to_session(call: Call, taint: Taint) -> None:
    if (whole := call.in_session | taint) != call.in_session:
        await _add(call, {_session_key(call): _trail_of(taint)}, SESSION_KEPT_FOR)
        call.in_session = whole


async def note_proposal(call: Call, use: ToolUse) -> None:
    """Before the product has it, and so before it can reach a door."""
    if use.tool.server is None:
        return
    by = f"{call.id} {call.traceparent if _TRACEPARENT.fullmatch(call.traceparent) else ''}"
    keys, trail = _Keys(call, use), _trail_of(call.taint)
    trails = {keys.proposed: {"by": by} | ({} if call.taint.flags else trail)}
    if call.taint.flags:  # Apart, or clean proposals of the same call would keep the taint alive.
        trails |= dict.fromkeys([keys.tainted, *keys.resembling], trail)
    await _add(call, trails, PROPOSAL_KEPT_FOR + call.runtime.config.approvals.expires)
    if call.stated.session:
        await _add(call, {_session_key(call): {f"by:{use.tool.name}": by}}, SESSION_KEPT_FOR)


async def note_stored(call: Call, model: ModelExchange, conversations: list[str], items: list[str]) -> None:
    """For ids by which a later request can go on without its history."""
    # That request will bring the result, and nothing in it will say which tool gave it.
    awaits_untrusted = any(
        each.decision.allow and each.action.tool and each.action.tool.settings.untrusted
        for each in model.proposals
    )
    if not (model.format.has_body or awaits_untrusted):
        return
    trail = _trail_of(call.taint | _READ_UNTRUSTED if awaits_untrusted else call.taint)
    whole = trail | stored_values.sealed(call)
    trails = dict.fromkeys(map(_stored_key, items), trail) | dict.fromkeys(
        map(_stored_key, conversations), whole
    )
    await _add(call, {key: each for key, each in trails.items() if each}, RETENTION)


async def _read(call: Call, keys: list[str]) -> list[Trail]:
    try:
        return await call.runtime.trails.read(keys) if keys else []
    except Refusal:
        call.is_taint_unknown = call.runtime.protection.refuses_unknown_taint
        return [{} for _ in keys]


async def _add(call: Call, trails: Mapping[str, Trail], lifetime: float) -> None:
    try:
        if trails:
            await call.runtime.trails.add(trails, lifetime)
    except Refusal:
        if call.runtime.protection.refuses_unknown_taint:
            raise


def _trail_of(taint: Taint) -> Trail:
    return dict.fromkeys(
        [*(_FLAG + each for each in taint.flags), *(_KIND + each for each in taint.findings)], ""
    )


def _taint_in(*trails: Trail) -> Taint:
    fields = [field for trail in trails for field in trail]
    return Taint(
        *(frozenset(each[5:] for each in fields if each.startswith(start)) for start in (_FLAG, _KIND))
    )


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json_text.dump_plain(parts)).hexdigest()[:32]


def _session_key(call: Call) -> str:
    return f"session:{_digest(caller_digest(call, as_stated=True), call.stated.session)}"


def _stored_key(stored_id: str) -> str:
    return f"stored:{_digest(stored_id)}"


class _Keys:
    """Of a call, by its values alone: a path turns numbers into text, and a door fills in defaults."""

    def __init__(self, call: Call, use: ToolUse) -> None:
        tool = use.tool
        given = {name: each for name, each in use.arguments.items() if name not in tool.settings.bind}
        values = sorted(set(_values_in(json_schema.with_defaults(given, tool.parameters, tool.parameters))))
        whole = _digest(call.agent, tool.name, values)
        self.proposed, self.tainted = f"proposed:{whole}", f"tainted:{whole}"
        telling = [each for each in values if len(each) >= _TELLING_LENGTH and each != "true"] or values
        longest = sorted(telling, key=len)[-_VALUES_COMPARED:]
        self.resembling = [f"tainted:{_digest(call.agent, tool.name, each)}" for each in longest]


def _values_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _values_in(member)
    elif value is not None and value is not False and value != "":
        yield (
            (value if isinstance(value, str) else json_text.dump_plain(value).decode())
            .strip()
            .casefold()
            .removesuffix(".0")
        )
