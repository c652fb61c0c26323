"""Asks policy about one action of a call, and reads what its decision says to redact."""

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.call import Call, Judged
from proxy.policy import inputs
from proxy.policy.decision import ByDirection, Decision, unavailable
from proxy.policy.inputs import Action
from proxy.redaction.fields import FieldRule
from proxy.stages import observing


async def judge(call: Call, action: Action, subject: JsonObject | None = None) -> Judged:
    runtime = call.runtime if subject is None else call.runtime.latest
    engine = runtime.engine
    document = inputs.document(subject or call.subject, action, with_arguments=engine.reads_arguments)
    decision = await engine.decide(document)
    if decision.fields is None and runtime.protection_of(call.agent).needs_stock_rules:
        why = (
            "it was built without this release's stock rules, which `untrusted`, `outbound` and `barred` need"
        )
        raise unavailable(why, retryable=False)
    if decision.confirm and not action.tool:
        decision = decision.unconfirmable()
    judged = Judged(action, decision, b"" if action.tool else json_text.compact(document))
    return observing.eased(runtime, judged, call.agent) if call.is_observed else judged


def treatments_of(call: Call, decision: Decision) -> ByDirection:
    return decision.treatments_beside(call.protection.treatments)


def fields_of(judged: Judged) -> tuple[FieldRule, ...]:
    if judged.decision.fields is not None:
        return judged.decision.fields
    described = (judged.action.details or {}).get("descriptor", {}).get("result_fields", ())
    return tuple(FieldRule(each["path"], each["action"]) for each in described)
