"""Carries what a conversation has held to the calls that come of it.

The request's own history comes first. Trails add what it cannot show: the rest of a session, a
conversation that the provider stores, and the answer that proposed a tool's call.
"""

from adapters.formats.contract import MAX_NAME_LENGTH
from proxy.call import Call, ModelExchange, Taint
from proxy.stages.data import flag_sources, links, proposers, screen, stored_values, trails
from proxy.storage.ownership_store import RETENTION


async def follow(call: Call) -> None:
    """Before policy is asked."""
    if model := call.model:
        if call.protection.has_untrusted_tools and (name := _first_untrusted(call, model)):
            call.taint |= flag_sources.untrusted(call, name)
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
    of_session = await trails.read(call, [trails.session_key(call)])
    proposers.take_taint(call, close=of_session, distant=[], is_linked=True)
    if call.action.details and call.action.details["descriptor"]["permission"] != "read_only":
        trails.require_known(call)


def _first_untrusted(call: Call, model: ModelExchange) -> str | None:
    """Returns the name of the first `untrusted` tool that the request has read from.

    A tool that the provider runs counts when it is offered: its result comes inside the answer.
    """
    catalog, results = call.runtime.catalog, model.format.results_in(model.body)
    used = (*model.request.history.tools_used, *model.hosted_tools, *(each.name for each in results))
    names = dict.fromkeys(used)
    return next((name for name in names if catalog.is_untrusted(catalog.named(name[:MAX_NAME_LENGTH]))), None)


async def _follow_conversation(call: Call, model: ModelExchange) -> None:
    keys = [trails.session_key(call)] if _is_of_a_session(call, model) else []
    found = await trails.read(call, keys + [_stored_key(each) for each in model.request.stored])
    call.in_session = trails.taint_in(*found[: len(keys)])
    if keys:  # Users whom only the body names share a session of one name.
        proposers.take_taint(call, close=found[:1], distant=[], is_linked=True)
    call.taint |= trails.taint_in(*found[len(keys) :])
    await stored_values.recall(call, model, found[len(keys) :])


def _is_of_a_session(call: Call, model: ModelExchange) -> bool:
    return bool(call.stated.session) and model.format.purpose in ("generate", "conversation", "fetch")


async def note(call: Call) -> None:
    """Once policy has allowed the call. What was refused is no part of the session."""
    if call.model and _is_of_a_session(call, call.model):
        await _add_to_session(call, call.taint)
    elif call.use and call.use.tool.settings.untrusted:
        await _add_to_session(call, flag_sources.untrusted(call, call.use.tool.name))


async def note_result(call: Call, taint: Taint) -> None:
    call.result_taint |= taint
    if call.stated.session:
        await _add_to_session(call, taint)


async def _add_to_session(call: Call, taint: Taint) -> None:
    if not call.in_session.includes(taint):
        whole = call.in_session | taint  # A flag keeps its first source.
        trail = trails.trail_of(whole) | proposers.flag_fields(call, whole.flags - call.in_session.flags)
        await trails.add(call, {trails.session_key(call): trail}, trails.SESSION_KEPT_FOR)
        call.in_session = whole


async def note_stored(call: Call, model: ModelExchange, conversations: list[str], items: list[str]) -> None:
    """For ids by which a later request can go on without its history."""
    # That request will bring the result, and nothing in it will say which tool gave it.
    proposed = (each.action.tool for each in model.proposals if each.decision.allow and each.action.tool)
    awaited = next((tool.name for tool in proposed if call.runtime.catalog.is_untrusted(tool)), None)
    if not (model.format.has_body or awaited):
        return
    trail = trails.trail_of(call.taint | flag_sources.awaited(call, awaited) if awaited else call.taint)
    whole = trail | stored_values.sealed(call)
    noted = dict.fromkeys(map(_stored_key, items), trail) | dict.fromkeys(
        map(_stored_key, conversations), whole
    )
    await trails.add(call, {key: each for key, each in noted.items() if each}, RETENTION)


def _stored_key(stored_id: str) -> str:
    return f"stored:{trails.digest(stored_id)}"
