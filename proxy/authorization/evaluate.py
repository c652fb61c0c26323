"""Asks policy about one action of a request."""

from collections.abc import Awaitable
from dataclasses import replace
from functools import partial

from adapters import json_text
from adapters.formats.contract import History
from adapters.json_text import JsonObject
from proxy.authorization.data_labels import with_labels
from proxy.core import observe
from proxy.core.decisions import Evaluation, Purpose, Query
from proxy.core.feature import Decide
from proxy.core.flow import Flow
from proxy.core.request import Request
from proxy.errors import ProxyError
from proxy.policy import enforcement, inputs
from proxy.policy.decision import Decision, Engine, unavailable
from proxy.policy.inputs import Action
from proxy.tools import output_tools
from proxy.tools.catalog import Tool


def subject_of(flow: Flow, history: History | None = None) -> JsonObject:
    """Returns the policy input without its action, from the caller and the facts found so far."""
    plan, facts, (agent, user, context, _) = flow.plan, flow.facts, flow.caller
    findings, has_approver = sorted(facts.taint.findings), plan.approvals.has_admin()
    return plan.inputs.subject(
        agent,
        user,
        context,
        history,
        facts.flags,
        findings,
        has_approver=has_approver,
        data_labels=facts.taint.label_names,
    )


def evaluate(
    flow: Flow,
    action: Action,
    subject: JsonObject | None = None,
    *,
    purpose: Purpose = "preview",
    stored_id: str = "",
) -> Awaitable[Evaluation]:
    """Returns policy's decision, as it holds for this caller's mode.

    A `subject` is given for a request that has waited, and is then put to the policy in force now.
    """
    if not flow.hooks.around_decision:
        return _decide(flow, subject, Query(action))
    proceed: Decide = partial(_decide, flow, subject)
    for around_decision in reversed(flow.hooks.around_decision):
        proceed = partial(around_decision, flow, proceed=proceed)
    return proceed(Query(action, purpose, stored_id=stored_id))


def evaluate_response(flow: Flow, allowed: Evaluation, flags: list[str]) -> Awaitable[Evaluation]:
    """Returns policy's decision about the response to an allowed action, given the flags that it raised.

    The rest of the input is what allowed the action, so that only these flags can change the decision.
    """
    action, context = allowed.action, {**flow.decisions.subject["context"], **allowed.context}
    action = replace(action, details={**(action.details or {}), "response_flags": flags})
    joined = list(dict.fromkeys([*context["flags"], *flags]))
    return _decide(flow, None, Query(action, context={**allowed.context, "flags": joined}))


async def may_read_documents(flow: Flow, allowed: Evaluation, documents: JsonObject) -> bool:
    """Returns whether an allowed search may look in a set of documents, which is all that its input adds."""
    action = replace(allowed.action, details={**(allowed.action.details or {}), "documents": documents})
    return (await _decide(flow, None, Query(action, context=allowed.context))).decision.allow


async def _decide(flow: Flow, subject: JsonObject | None, query: Query) -> Evaluation:
    plan, action, context = flow.plan if subject is None else flow.plan.latest, query.action, query.context
    engine, subject = plan.engine, subject or flow.decisions.subject
    if action.tool and plan.definitions:
        action = plan.definitions.with_pin(flow, action)
    if flow.hooks.policy_context:
        context = {**_context_for(flow, action), **context}
    if context:
        subject = inputs.with_context(subject, context)
    document = inputs.document(subject, action, with_arguments=engine.reads_arguments)
    decision = await engine.decide(document, is_one_of_many=flow.line is not None)
    if decision.unenforced:
        enforcement.require_for_call(decision, subject, action)
    if decision.own_kinds and (unknown := decision.own_kinds - plan.redactor.kinds):
        why = f"a rule redacts the kind {min(unknown)[:32]!r}, which no `redaction` section defines"
        raise unavailable(why, retryable=False)
    if decision.confirm and not action.tool:
        decision = decision.unconfirmable()
    if flow.facts.taint.flags and not decision.allow:
        decision = await with_flag_sources(flow, engine, subject, action, decision)
    if flow.facts.has_labels:
        decision = await with_labels(flow, engine, subject, action, decision)
    evaluation = Evaluation(
        action, decision, b"" if action.tool else json_text.compact(document), None, context
    )
    return observe.to_dry_run(evaluation) if flow.caller.is_observed else evaluation


async def evaluate_all(flow: Flow, actions: list[Action]) -> list[Evaluation]:
    """Returns policy's own decision about each action, in one round trip and whatever the caller's mode."""
    subject = flow.decisions.subject
    if definitions := flow.plan.definitions:
        actions = [definitions.with_pin(flow, each) for each in actions]
    if flow.hooks.policy_context:
        documents = (
            inputs.document(inputs.with_context(subject, _context_for(flow, each)), each) for each in actions
        )
    else:
        documents = (inputs.document(subject, each) for each in actions)
    evaluations = list(map(Evaluation, actions, await flow.plan.engine.decide_all(documents)))
    for each in evaluations:
        if each.decision.unenforced:
            enforcement.require_for_call(each.decision, subject, each.action)
    return evaluations


async def offer_with_labels(flow: Flow, offer: Evaluation) -> Evaluation:
    """Returns what `with_labels` makes of a decision of `evaluate_all`."""
    subject = inputs.with_context(flow.decisions.subject, _context_for(flow, offer.action))
    decision = await with_labels(flow, flow.plan.engine, subject, offer.action, offer.decision)
    return offer._replace(decision=decision)


def _context_for(flow: Flow, action: Action) -> JsonObject:
    return {name: each for hook in flow.hooks.policy_context for name, each in hook(flow, action).items()}


def enforce(flow: Flow, evaluation: Evaluation) -> None:
    """Refuses the request if this decision denies it. The record then shows this decision."""
    if not evaluation.decision.allow:
        flow.decisions.evaluation = evaluation
        raise evaluation.decision.refusal()
    if evaluation.waived:
        observe.note_waived(flow, evaluation, "refuse")


def enforce_in_any_mode(flow: Flow, evaluation: Evaluation) -> None:
    """Refuses the request if policy denied it and only observe mode let it go on."""
    if (waived := evaluation.waived) and not waived.allow:
        enforce(flow, evaluation._replace(decision=waived, waived=None))


async def with_flag_sources(
    flow: Flow, engine: Engine, subject: JsonObject, action: Action, denial: Decision
) -> Decision:
    """Returns the denial, with the sources of the request's flags added to a reason that they caused.

    Any rule may read a flag, so policy is asked again without the flags. A reason that disappears was caused
    by them.
    """
    taint = flow.facts.taint
    if action.stage == "offer":
        subject = inputs.with_context(subject, _context_for(flow, action))
    others = [each for each in subject["context"]["flags"] if each not in taint.flags]
    unflagged = subject | {"context": subject["context"] | {"flags": others}}
    unflagged_decision = await engine.decide(
        inputs.document(unflagged, action, with_arguments=engine.reads_arguments)
    )
    other_reasons = (
        unflagged_decision.unconfirmable().reasons
        if unflagged_decision.confirm
        else unflagged_decision.reasons
    )
    flag_reason = next((each for each in reversed(denial.reasons) if each not in other_reasons), None)
    if flag_reason is None:
        return denial
    explained = flag_reason | {"message": f"{flag_reason['message']} {taint.explanation(flow.id)}"}
    return replace(denial, reasons=[explained if each is flag_reason else each for each in denial.reasons])


def tool_named(flow: Flow, name: str) -> Tool:
    """Returns the tool as this agent uses it. An alias is noted, since the decision depends on it."""
    tool = flow.plan.catalog.named(name)
    if name in tool.settings.aliases:
        flow.decisions.aliases = {**(flow.decisions.aliases or {}), tool.name: name}
    agents, key = flow.plan.identities.agents, flow.caller.context.issued_key
    for name in key.chain[:-1] if key else ():  # An output tool needs no grant, so all must take it for one.
        if name not in agents or output_tools.as_used_by(agents[name], tool) is tool:
            return tool
    return output_tools.as_used_by(agents[flow.caller.agent], tool)


def require_registry(flow: Flow) -> None:
    """Refuses a request that involves tools while it is not known which of them were retired."""
    if not flow.plan.is_registry_known:
        raise ProxyError(
            "STATE_UNAVAILABLE", "The fleet's store has not yet said which tools were changed or retired."
        )


def with_findings(flow: Flow, request: Request) -> Action:
    """Returns the request's action, with the kinds of value that it would send and that its upstream bars."""
    action, upstream = request.action, request.upstream
    barred = upstream.settings.barred if upstream and action.kind == "request" else action.barred
    return Action(
        action.kind, action.name, action.upstream, action.details, action.tool, flow.facts.findings, barred
    )
