"""Carries what a conversation has held to the calls that come of it.

The request's own history comes first. Trails add what it cannot show: the rest of a session, a
conversation that the provider stores, and the answer that proposed a tool's call.
"""

from collections.abc import Iterator

from adapters.formats.contract import MAX_NAME_LENGTH
from proxy.call import UNTRUSTED, Call, ModelExchange, Taint
from proxy.stages.data import links, screen, stored_values, trails
from proxy.state.owners import RETENTION
from proxy.tools.catalog import Tool

_READ_UNTRUSTED = Taint(frozenset({UNTRUSTED}))


async def follow(call: Call) -> None:
    """Before policy is asked."""
    if model := call.model:
        if call.protection.has_untrusted_tools and any(
            call.runtime.catalog.is_untrusted(each) for each in _read_from(call, model)
        ):
            call.taint |= _READ_UNTRUSTED
        if call.stated.session or model.request.stored:
            await _follow_conversation(call, model)
        return
    if (use := call.use) and (use.fault or use.asked_about or use.page):
        return
    if not call.runtime.trails.is_surely_empty:
        if use:
            await links.follow(call, use)
        elif call.stated.session and call.action.name.endswith(".passthrough"):
            await _follow_passthrough(call)
    await screen.screen_arguments(call, use)


async def _follow_passthrough(call: Call) -> None:
    call.taint = trails.taint_in(*await trails.read(call, [trails.session_key(call)]))
    if call.action.details and call.action.details["descriptor"]["permission"] != "read_only":
        trails.require_known(call)


def _read_from(call: Call, model: ModelExchange) -> Iterator[Tool]:
    """A tool that the provider runs counts when it is offered: its result comes inside the answer."""
    request, wire = model.request, model.format
    names = {
        *request.history.tools_used,
        *model.hosted_tools,
        *(each.name for each in wire.results_in(model.body)),
    }
    return (call.runtime.catalog.named(name[:MAX_NAME_LENGTH]) for name in names)


async def _follow_conversation(call: Call, model: ModelExchange) -> None:
    keys = [trails.session_key(call)] if _is_of_a_session(call, model) else []
    found = await trails.read(call, keys + [_stored_key(each) for each in model.request.stored])
    call.in_session = trails.taint_in(*found[: len(keys)])
    call.taint |= trails.taint_in(*found)
    await stored_values.recall(call, model, found[len(keys) :])


def _is_of_a_session(call: Call, model: ModelExchange) -> bool:
    return bool(call.stated.session) and model.format.purpose in ("generate", "conversation", "fetch")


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
        await trails.add(call, {trails.session_key(call): trails.trail_of(taint)}, trails.SESSION_KEPT_FOR)
        call.in_session = whole


async def note_stored(call: Call, model: ModelExchange, conversations: list[str], items: list[str]) -> None:
    """For ids by which a later request can go on without its history."""
    # That request will bring the result, and nothing in it will say which tool gave it.
    proposed = (each.action.tool for each in model.proposals if each.decision.allow and each.action.tool)
    awaits_untrusted = any(call.runtime.catalog.is_untrusted(tool) for tool in proposed)
    if not (model.format.has_body or awaits_untrusted):
        return
    trail = trails.trail_of(call.taint | _READ_UNTRUSTED if awaits_untrusted else call.taint)
    whole = trail | stored_values.sealed(call)
    noted = dict.fromkeys(map(_stored_key, items), trail) | dict.fromkeys(
        map(_stored_key, conversations), whole
    )
    await trails.add(call, {key: each for key, each in noted.items() if each}, RETENTION)


def _stored_key(stored_id: str) -> str:
    return f"stored:{trails.digest(stored_id)}"
