"""Asks policy about one action of a call, and reads what its decision says to redact."""

from dataclasses import replace

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.call import Call, Judged
from proxy.detection.fields import FieldRule
from proxy.policy import inputs
from proxy.policy.decision import ByDirection, Decision, unavailable
from proxy.policy.inputs import Action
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
    if decision.own_kinds and (unknown := decision.own_kinds - runtime.protection_of(call.agent).kinds):
        why = f"a rule redacts the kind {min(unknown)[:32]!r}, which no `redaction` section defines"
        raise unavailable(why, retryable=False)
    if decision.confirm and not action.tool:
        decision = decision.unconfirmable()
    if call.taint.flags and not decision.allow:
        decision = await naming_flags(call, action, decision, subject)
    judged = Judged(action, decision, b"" if action.tool else json_text.compact(document))
    return observing.eased(runtime, judged, call.agent) if call.is_observed else judged


async def naming_flags(
    call: Call, action: Action, denial: Decision, subject: JsonObject | None = None
) -> Decision:
    """Returns the denial, with the sources of the call's flags added to a reason that is due to them.

    Any rule may read a flag, so policy is asked again without them, and a reason that goes was theirs.
    """
    engine, given = (call.runtime.latest.engine, subject) if subject else (call.runtime.engine, call.subject)
    others = [each for each in given["context"]["flags"] if each not in call.taint.flags]
    unflagged = given | {"context": given["context"] | {"flags": others}}
    anyway = await engine.decide(inputs.document(unflagged, action, with_arguments=engine.reads_arguments))
    standing = anyway.unconfirmable().reasons if anyway.confirm else anyway.reasons
    due = next((each for each in reversed(denial.reasons) if each not in standing), None)
    if due is None:
        return denial
    named = due | {"message": f"{due['message']} {call.taint.explanation(call.id)}"}
    return replace(denial, reasons=[named if each is due else each for each in denial.reasons])


def treatments_of(call: Call, decision: Decision) -> ByDirection:
    return decision.treatments_beside(call.protection.treatments)


def fields_of(judged: Judged) -> tuple[FieldRule, ...]:
    if judged.decision.fields is not None:
        return judged.decision.fields
    described = (judged.action.details or {}).get("descriptor", {}).get("result_fields", ())
    return tuple(FieldRule(each["path"], each["action"]) for each in described)
