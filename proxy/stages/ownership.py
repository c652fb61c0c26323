"""What a provider holds belongs to the caller that made it."""

from adapters.formats.contract import OWN_MARK
from adapters.json_text import JsonObject
from proxy.call import Call, ModelExchange
from proxy.errors import ProxyError
from proxy.stages.caller import caller_digest
from proxy.stages.data import taint
from proxy.storage.ownership_store import UNCLAIMED, Ownership

_NAMING_NO_USER = ("fetch", "conversation")
_NOT_YOURS = "The request names a stored id that this caller did not make through this sidecar."
_NEVER_STORED = (
    "That response was translated from another API, so nobody stores it. Send the history instead."
)


async def check(call: Call, model: ModelExchange) -> Ownership | None:
    """The holding that says where the request must go, if it names any."""
    request, caller = model.request, caller_digest(call)
    if any(OWN_MARK in each for each in request.stored):
        raise ProxyError("BAD_REQUEST", _NEVER_STORED)
    used = request.mentioned + request.stored
    found = await call.runtime.owners.look_up(
        [*used, request.compared] if request.compared else used, call.agent
    )
    is_anothers = not all(_may_use(call, model, caller, each) for each in found.values())
    is_unknown = any(each not in found for each in request.stored)
    if is_anothers or (is_unknown and call.door.settings.unknown_ids == "refuse"):
        raise ProxyError.denied("user", "NOT_OWNER", _NOT_YOURS)
    if request.compared not in used:
        found.pop(request.compared, None)
    model.owed = [item for each in found.values() for item in each.owed]
    return [*found.values()][-1] if found else None


def _may_use(call: Call, model: ModelExchange, caller: str, holding: Ownership) -> bool:
    if holding.owner == UNCLAIMED:
        return holding.reader == caller_digest(call, as_stated=True)
    return caller == holding.owner or (model.format.purpose in _NAMING_NO_USER and caller == holding.reader)


async def keep_all(call: Call, model: ModelExchange) -> None:
    """Before the caller sees them."""
    unkept, model.unkept = model.unkept, ()
    # Responses keeps each item too, and only a whole response or conversation is owed anything.
    items = [each for each, owed in unkept if owed is None and model.format.name == "openai.responses"]
    wholes = (
        [model.place.stored_id]
        if model.place.stored_id
        else [each for each, _ in unkept if each not in items]
    )
    await taint.note_stored(call, model, wholes, items)
    for stored_id, owed in unkept:
        await _keep(call, model, stored_id, owed)


async def _keep(call: Call, model: ModelExchange, stored_id: str, owed: list[JsonObject] | None) -> None:
    if model.place.stored_id:
        if model.origin and (owed is None or stored_id == model.place.stored_id):
            await call.runtime.owners.keep(stored_id, model.origin, owed)
        return
    # A product that names its users in the body may not do so until the conversation's first response.
    is_unclaimed = model.format.purpose == "conversation" and not call.user.id
    owner, reader = UNCLAIMED if is_unclaimed else caller_digest(call), caller_digest(call, as_stated=True)
    await call.runtime.owners.keep(
        stored_id, Ownership(owner, reader, call.upstream.name, model.choice.name, agent=call.agent), owed
    )
