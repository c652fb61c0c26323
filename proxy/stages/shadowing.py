"""Hands an ended call to the shadow, in the shape of its record but with nothing redacted."""

from adapters.json_text import JsonObject
from proxy.call import Call, Judged

_LARGEST = 256 * 1024
"""Bytes of a tool's request. The queue holds on to its arguments."""


def offer(call: Call) -> None:
    runtime, judged, user = call.runtime, call.judged, call.user
    if judged is None:
        return
    if runtime.for_shadow.full() or (call.use and len(call.body) > _LARGEST):
        runtime.metrics.shadowed[call.agent, "skipped"] += 1
        return
    record: JsonObject = {
        "request_id": call.id,
        "agent": call.agent,
        "user": user.id,
        "tenant": user.tenant,
        "verified": user.verified,
        "token_roles": user.token_roles,
        "upstream": call.upstream_name,
        "method": call.method,
        "path": call.target.decoded_path,
        "door": call.door_name,
        "aliases": call.aliases or {},
        "tools_offered": call.listed,
        "kind": judged.action.kind,
        "name": judged.action.name,
        "outcome": call.outcome,
        "session": call.stated.session,
        "proposed_by": call.proposed_by,
        "policy_revision": runtime.engine.revision,
        "policy": _verdict(judged) | {"input": call.subject | {"action": judged.action.as_input()}},
    }
    if call.use and (request := call.use.tool.settings.request):
        record["path"] = request.path
    if call.argument_types is not None:
        record["argument_types"] = call.argument_types
    if model := call.model:
        record |= {"format": model.format.name, "usage": model.usage and {"input": model.usage.input}}
        record |= {"mount": call.door.name, "route": {"attempts": model.attempts}}
        record["tools_offered"] = [each.action.name for each in model.offers.values()]
        record["proposals"] = [
            _verdict(each) | {"action": each.action.as_input()} for each in model.proposals
        ]
    runtime.for_shadow.put_nowait(record)


def _verdict(judged: Judged) -> JsonObject:
    return {"allow": judged.said.allow, "confirm": judged.said.confirm, "reasons": judged.said.reasons}
