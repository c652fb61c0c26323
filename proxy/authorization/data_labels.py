"""Completes policy's decision about an action in a conversation that has data labels, or may have some."""

from dataclasses import replace

from adapters.json_text import JsonObject
from proxy.core.flow import Flow
from proxy.policy import inputs
from proxy.policy.decision import LABELS_UNKNOWN, Decision, Engine, OutdatedRules
from proxy.policy.inputs import Action

REFUSED = "DATA_LABEL_REFUSED"
_UNKNOWN = {
    "part": "context",
    "code": LABELS_UNKNOWN,
    "message": "Sidegate cannot tell which data labels this conversation has.",
}


async def with_labels(
    flow: Flow, engine: Engine, subject: JsonObject, action: Action, decision: Decision
) -> Decision:
    """Returns the decision with the sources of the labels that caused it, or a denial if it rests on a guess.

    Any rule may read a label, so policy is asked again with other labels to see what they change.
    """
    taint, possible = flow.facts.taint, flow.facts.possible_labels
    if "refuse_labels" in decision.unenforced and _refuses_any(
        subject, action, possible.union(taint.label_names)
    ):
        raise OutdatedRules.without("refuse_labels")

    async def decide_with(labels: list[str]) -> Decision:
        changed = inputs.with_context(subject, {"data_labels": labels})
        return await engine.decide(inputs.document(changed, action, with_arguments=engine.reads_arguments))

    if decision.allow and possible:
        at_worst = await decide_with(sorted(possible.union(taint.label_names)))
        if at_worst != decision:
            return replace(decision, allow=False, confirm=False, reasons=[_UNKNOWN], confirm_reasons=())
    if decision.allow or not taint.labels:
        return decision
    unlabelled = await decide_with([])
    others = (unlabelled.unconfirmable() if unlabelled.confirm else unlabelled).reasons
    # A reason may already end in the sources of flags.
    caused = [x for x in decision.reasons if not any(x["message"].startswith(y["message"]) for y in others)]
    caused = [each for each in caused if each["code"] == REFUSED] or caused[-1:]
    return replace(decision, reasons=[_explained(flow, x) if x in caused else x for x in decision.reasons])


def _refuses_any(subject: JsonObject, action: Action, labels: frozenset[str]) -> bool:
    of_upstream = subject.get("upstreams", {}).get(action.upstream, {}).get("refuse_labels", [])
    return not labels.isdisjoint(of_upstream + (action.tool.settings.refuse_labels if action.tool else []))


def _explained(flow: Flow, reason: JsonObject) -> JsonObject:
    """Returns the reason with the sources of the labels that it names, or else of all labels."""
    labels = flow.facts.taint.labels
    named = [each for each in labels if f"'{each.name}'." in reason["message"]]
    sentences = [each.explanation(flow.id) for each in named or labels]
    return reason | {"message": " ".join([reason["message"], *sentences])}


def is_for_labels_alone(denial: Decision) -> bool:
    """Returns whether only the conversation's labels keep the action from its upstream."""
    return bool(denial.reasons) and all(each["code"] in (REFUSED, LABELS_UNKNOWN) for each in denial.reasons)
