"""What a model's call may use and cost before it is sent, and what it did afterwards."""

from adapters import json_text
from proxy.call import Call, Choice, ModelExchange
from proxy.limits.claims import Amounts, Bill, Totals
from proxy.limits.quotas import Quota, Who
from proxy.pricing.tariffs import Tariff
from proxy.refusals import Refusal
from proxy.routing import prompt, rules
from proxy.stages import observing

ASSUMED_OUTPUT = 1024
"""Tokens that are held for a call that states no maximum."""
TOKENS_PER_FILE = 2000
TOKENS_FOR_TOOLS = 1024
"""A provider explains tools to its model in words of its own, and bills them."""
_SEARCHED_FOR_FILES_FROM = 4096
_TYPICAL = (3, 1)
"""Of input to output, for comparing two prices."""


def who(call: Call) -> Who:
    user = call.user
    return call.agent, user.tenant, user.trusted_tenant, user.id


def may_downgrade(model: ModelExchange) -> bool:
    return model.format.purpose == "generate" and not (model.plan and model.plan.is_confined)


def cheaper_model_known_for(call: Call) -> str | None:
    quotas = call.runtime.quotas
    wallet = quotas.wallet(quotas.calendar.day(call.runtime.meter.now()), who(call))
    return next((gate.cheaper for gate in wallet.budgets if gate.key in quotas.near), None)


def tariff_of(call: Call, choice: Choice, now: float) -> Tariff | None:
    return call.runtime.prices.tariff(choice.name, choice.upstream.name, choice.id, now)


async def is_cheaper(call: Call, one: Choice, other: Choice) -> bool:
    await call.runtime.prices.load()
    own, others = (tariff_of(call, each, call.runtime.meter.now()) for each in (one, other))
    return own is not None and others is not None and own.most(*_TYPICAL) < others.most(*_TYPICAL)


def amounts(call: Call, model: ModelExchange, quota: Quota) -> tuple[Amounts, Amounts]:
    """What must be free for the call to be admitted, and what it then holds."""
    choice, size, extra = model.choice, len(model.source), 0
    if size >= _SEARCHED_FOR_FILES_FROM:
        files = prompt.files_in(model.body)
        size, extra = max(0, size - sum(files)), len(files) * TOKENS_PER_FILE
    stated = assumed = 0
    if model.format.purpose == "generate":
        output = model.format.output(model.body)
        stated = model.most_output = (rules.lowest(output.max_tokens, choice.cap) or 0) * output.answers
        assumed = stated or ASSUMED_OUTPUT * output.answers
    likely_input, cost, held_cost = prompt.tokens_in(size) + extra, 0, 0
    if quota.wallet.budgets and model.tariff is None:
        if not call.is_observed:
            raise _unpriced(choice)
        observing.note_refusal(call, "refuse", None, _unpriced(choice))
    elif quota.wallet.budgets and (tariff := model.tariff):
        # No tokenizer makes more than a token of a byte, so for text this is a bound and not a guess.
        most_input = size + extra + (TOKENS_FOR_TOOLS if model.offers else 0)
        for_1h = tariff.is_dearer_for_1h and b'"1h"' in model.source
        cost = tariff.most(most_input, stated, may_cache_for_1h=for_1h)
        held_cost = cost if stated == assumed else tariff.most(most_input, assumed, may_cache_for_1h=for_1h)
    return (1, 1, 1, likely_input + stated, cost), (1, 1, 1, likely_input + assumed, held_cost)


def _unpriced(choice: Choice) -> Refusal:
    message = (
        f"A budget applies to this call, and the model {json_text.quote(choice.name)} has no known price. "
        "An operator can give it a `price` under `models`."
    )
    return Refusal.denied("limit", "MODEL_UNPRICED", message)


def bill(call: Call, model: ModelExchange) -> Bill | None:
    usage, quota = model.usage, call.quota
    if usage is None or quota is None or model.format.purpose not in ("generate", "embed", "fetch"):
        return None
    model.cost = cost = model.tariff.cost(usage) if model.tariff else None
    calls, label = int(model.format.purpose != "fetch"), call.runtime.quotas.label
    totals = Totals(calls, calls if cost is None else 0, usage.input, usage.cached, usage.output, cost or 0)
    line = call.day, quota.wallet.payer, label(model.choice.name), label(call.stated.task)
    return Bill(line, totals, quota.spending)
