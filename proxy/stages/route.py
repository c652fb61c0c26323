"""Chooses the models that may serve the call, best first. A tool's call has one way to go."""

from adapters import json_text
from adapters.formats import FORMATS
from adapters.translation.translator import CALLERS
from proxy.call import Call, Choice, ModelExchange
from proxy.config.schema import AUTO
from proxy.errors import ProxyError
from proxy.routing import prompt, rules
from proxy.stages import ownership, spending
from proxy.stages.attempts import aim, cannot_carry, note_skipped
from proxy.stages.tools.prepare import prepare


async def route(call: Call) -> None:
    model = call.model
    if model is None:
        await prepare(call)
        return
    request, purpose = model.request, model.format.purpose
    if model.is_body_spent:  # It is routed a second time.
        model.body, model.is_body_spent, model.translator = json_text.parse_object(model.source), False, None
        model.attempts, model.dropped = [], set()
    if request.stored or request.mentioned or request.compared:
        model.origin = await ownership.check(call, model)
    if purpose == "conversation":
        model.choices = [_where_it_is_held(call, model)]
    elif purpose in ("list", "fetch"):
        model.choices = [_at_origin(call, model) or Choice("*", "*", call.door, model.format)]
    elif purpose != "describe" and (call.runtime.routes_calls or request.models[0] == AUTO):
        _follow_rules(call, model)
    else:
        model.choices = [_choice(call, model, request.models[0])]
    if request.is_bound and purpose not in ("fetch", "conversation"):
        _pin(call, model)
    if model.cheaper or (call.runtime.quotas.near and not call.is_observed):
        await _put_cheaper_first(call, model)
    if len(model.choices) > 1 or model.choices[0].format is not model.format:
        _drop_untranslatable(model)
    aim(call, model, model.choices[0])


async def _put_cheaper_first(call: Call, model: ModelExchange) -> None:
    """For a budget near its limit. The usual models stay behind it, for a call that it cannot serve."""
    if not spending.may_downgrade(model):
        return
    model.cheaper = name = model.cheaper or spending.cheaper_model_known_for(call)
    if name is None or name == model.choices[0].name:
        return
    config = call.runtime.config
    model.plan = plan = model.plan or rules.ModelRoute([model.choices[0].name], config.failover)
    cheaper = _choice(call, model, name, plan.cap)
    if model.request.is_bound and cheaper.upstream is not model.choices[0].upstream:
        return
    if await spending.is_cheaper(call, cheaper, model.choices[0]):
        model.choices = [cheaper, *(each for each in model.choices if each.name != name)]
        model.plan = plan._replace(downgraded_to=name)


def _facts(call: Call, model: ModelExchange, name: str) -> rules.RouteInput:
    user = call.user
    return rules.RouteInput(
        agent=call.agent,
        model=name,
        api="embed" if model.format.purpose == "embed" else "generate",
        tenant=user.trusted_tenant,
        task=call.stated.task,
        intent=call.stated.intent,
        split_key=user.id or call.stated.session or call.id,
        findings=model.findings,
        count_tokens=lambda: prompt.tokens_in(prompt.text_size(model.body)),
    )


def _follow_rules(call: Call, model: ModelExchange) -> None:
    facts = _facts(call, model, model.request.models[0])
    model.plan = plan = rules.choose(call.runtime.config, facts)
    model.choices = [_choice(call, model, name, plan.cap) for name in plan.models]
    is_uncountable = model.format.purpose == "count" and all(
        choice.format is not model.format for choice in model.choices
    )
    if is_uncountable and not plan.is_confined and facts.model != AUTO:
        # A count is not translated. That of the model asked for is a better answer than none.
        model.choices.append(_choice(call, model, facts.model))
    if facts.api == "embed" and not plan.is_confined:
        model.choices = _trusted_with_its_text(call, facts, model.choices)


def _where_it_is_held(call: Call, model: ModelExchange) -> Choice:
    origin = _at_origin(call, model)
    choice = Choice("*", "*", origin.upstream if origin else call.door, model.format)
    return _trusted_with_its_text(call, _facts(call, model, "*"), [choice])[0]


def _trusted_with_its_text(call: Call, facts: rules.RouteInput, choices: list[Choice]) -> list[Choice]:
    """What is not routed like a prompt must not be a way to send the same text out."""
    config = call.runtime.config
    if rule := rules.confining_rule(config, facts):
        trusted = {config.models[name].upstream for name in rule.models()}
        choices = [choice for choice in choices if choice.upstream.name in trusted]
        if not choices:
            raise _confined()
    return choices


def _choice(call: Call, model: ModelExchange, name: str, cap: int | None = None) -> Choice:
    listed = call.runtime.config.models.get(name)
    if listed is None:
        choice = Choice(name, name, call.door, model.format, cap)
    else:
        upstream = call.runtime.upstreams[listed.upstream]
        choice = Choice(
            name, listed.id or name, upstream, model.format, rules.lowest(cap, listed.max_tokens), listed
        )
    kind = choice.upstream.settings.kind
    if kind != call.door.settings.kind or (
        model.format.name == "openai.responses" and choice.lacks_responses
    ):
        choice.format = FORMATS[kind][0]
    return choice


def _at_origin(call: Call, model: ModelExchange) -> Choice | None:
    upstream = call.runtime.upstreams.get(model.origin.upstream) if model.origin else None
    if model.origin is None or upstream is None or upstream.settings.kind != call.door.settings.kind:
        return None
    choice = _choice(call, model, model.origin.model, model.plan.cap if model.plan else None)
    choice.upstream, choice.format = upstream, model.format
    return choice


def _pin(call: Call, model: ModelExchange) -> None:
    """State that one upstream holds or has encrypted means nothing to another."""
    home = model.origin.upstream if model.origin else model.choices[0].upstream.name
    for choice in [choice for choice in model.choices if choice.upstream.name != home]:
        model.choices.remove(choice)
        note_skipped(model, choice, f"The request depends on state that the upstream '{home}' holds.")
    if model.choices:
        return
    if model.plan and model.plan.is_confined:
        raise _confined()
    origin = _at_origin(call, model)
    if origin is None or origin.name == "*":
        why = "which is gone" if origin is None else "and the model is routed elsewhere"
        raise ProxyError("BAD_REQUEST", f"The request depends on state in the upstream '{home}', {why}.")
    model.choices = [origin]


def _drop_untranslatable(model: ModelExchange) -> None:
    for choice in [choice for choice in model.choices if choice.format is not model.format]:
        if model.format.name not in CALLERS or model.request.is_bound:
            what = (
                "state that a provider holds or has encrypted" if model.format.name in CALLERS else "this API"
            )
            refusal = cannot_carry(model, choice, what)
            model.choices.remove(choice)
            note_skipped(model, choice, refusal.message)
            if not model.choices:
                raise refusal


def _confined() -> ProxyError:
    message = "The request holds sensitive values, which a route keeps from the upstream that it needs."
    return ProxyError.denied("action", "SENSITIVE_CONTENT", message)
