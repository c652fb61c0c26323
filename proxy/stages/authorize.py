"""Asks policy about the call and about each tool that it offers. Rego decides; this enforces."""

from adapters.errors import TooLarge
from proxy.call import Call, Judged, ModelExchange
from proxy.errors import ProxyError
from proxy.policy import inputs
from proxy.policy.decision import strongest
from proxy.policy.inputs import MAX_TOOLS, Action
from proxy.stages import approvers, observing
from proxy.stages.attempts import action_of, aim, note_skipped
from proxy.stages.hidden_tools import report_hidden
from proxy.stages.judging import fields_of, judge, naming_flags, treatments_of

__all__ = ["adopt", "authorize", "report_hidden", "unrouted"]

MAX_MODELS = 16


async def authorize(call: Call) -> None:
    model, use = call.model, call.use
    if call.runtime.registered is None and (model is None or model.request.tools):
        raise ProxyError(
            "STATE_UNAVAILABLE", "The fleet's store has not yet said which tools were changed or retired."
        )
    history = model.request.history if model else None
    findings, has_approver = sorted(call.taint.findings), approvers.has_admin(call.runtime)
    call.subject = call.runtime.inputs.subject(
        call.agent, call.user, call.stated, history, call.flags, findings, has_approver=has_approver
    )
    if call.action.kind == "request" and call.upstream_name:
        call.action.barred = call.upstream.settings.barred
        call.action.findings = model.findings if model else call.action.findings
    if use and use.fault:  # Rules never see invalid arguments, and only who may use a tool learns its schema.
        adopt(call, await judge(call, Action.of_tool(use.tool, "offer")))
        raise use.fault
    judged = await judge(call, call.action)
    if model and not judged.decision.allow:
        judged = await _first_granted(call, model, judged)
    adopt(call, judged)
    for action in call.mcp.items if call.mcp else ():
        _enforce(call, await judge(call, action))
    if model:
        model.choice.judged = call.judged
        if others := model.request.models[call.action.kind == "model" :]:
            await _authorize_other_models(call, others)
        if len(model.choices) > 1:
            await _authorize_fallbacks(call, model)
        if model.request.tools or model.request.pinned_tools:
            await _authorize_offers(call, model)


def adopt(call: Call, judged: Judged) -> None:
    """Makes this the call's decision, and refuses the call if it says so."""
    call.judged, call.treatments = judged, treatments_of(call, judged.decision)
    call.fields = fields_of(judged)
    _enforce(call, judged)


def _also_guard_by(call: Call, judged: Judged) -> None:
    """The answer may come from another model."""
    if (treatments := treatments_of(call, judged.decision)) != call.treatments:
        call.treatments = strongest(call.treatments, treatments)


def _enforce(call: Call, judged: Judged) -> None:
    if not judged.decision.allow:
        call.judged = judged  # The record shows the decision that refused.
        raise judged.decision.refusal()
    if judged.waived:
        observing.note_verdict(call, judged, "refuse")


async def _first_granted(call: Call, model: ModelExchange, denial: Judged) -> Judged:
    """A model that a route chose may be passed over. One that the caller asked for is refused."""
    if len(model.choices) < 2 or model.choice.name == model.request.models[0]:
        return denial
    denials = [denial]
    for choice in model.choices[1:]:
        judged = await judge(call, action_of(model, choice))
        if judged.decision.allow:
            for each in denials:
                note_skipped(model, model.choices.pop(0), each.decision.explanation())
            aim(call, model, choice)
            return judged
        denials.append(judged)
    return denial


async def _authorize_other_models(call: Call, names: list[str]) -> None:
    if len(names) >= MAX_MODELS:
        raise TooLarge(f"it names more than {MAX_MODELS} models")
    for name in names:
        judged = await judge(call, unrouted(call, name))
        _enforce(call, judged)
        _also_guard_by(call, judged)


def unrouted(call: Call, name: str) -> Action:
    """For a model that the provider is asked for by this very name."""
    return Action("model", name, call.upstream.name, {"id": name, "requested": name})


async def _authorize_fallbacks(call: Call, model: ModelExchange) -> None:
    for choice in model.choices[1:]:
        choice.judged = await judge(call, action_of(model, choice))
        if choice.judged.decision.allow:
            _also_guard_by(call, choice.judged)
        else:
            model.choices.remove(choice)
            note_skipped(model, choice, choice.judged.decision.explanation())


async def _authorize_offers(call: Call, model: ModelExchange) -> None:
    request, runtime = model.request, call.runtime
    names = list(dict.fromkeys(request.tools + request.pinned_tools))
    if len(names) > MAX_TOOLS:
        raise TooLarge(f"it offers more than {MAX_TOOLS} tools")
    actions = [Action.of_tool(call.tool_named(name), "offer") for name in names]
    decisions = await runtime.engine.decide_all(inputs.document(call.subject, action) for action in actions)
    model.offers = dict(zip(names, map(Judged, actions, decisions), strict=True))
    if any(decision.confirm for decision in decisions):
        # The provider runs its own tools before anybody could be asked.
        for name in [name for name in model.hosted_tools if model.offers[name].decision.confirm]:
            model.offers[name] = Judged(
                model.offers[name].action, model.offers[name].decision.unconfirmable()
            )
    for judged in model.offers.values() if call.taint.flags else ():
        if not judged.decision.allow:
            judged.decision = await naming_flags(call, judged.action, judged.decision)
    if call.is_observed:
        model.offers = {name: observing.eased(runtime, each) for name, each in model.offers.items()}
        for name in dict.fromkeys(request.tools):
            observing.note_verdict(call, model.offers[name], "hide")
    for name in request.pinned_tools:
        _enforce(call, model.offers[name])
    call.hidden = {name: judged for name, judged in model.offers.items() if not judged.decision.allow}
    for judged in call.hidden.values():
        report_hidden(call, judged.action, judged.decision)
