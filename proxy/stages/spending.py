"""What a model's call may use and cost before it is sent."""

from adapters import json_text
from adapters.translation.messages_requests import DEFAULT_MAX_TOKENS
from proxy.call import Call, Choice, ModelExchange
from proxy.errors import ProxyError
from proxy.features.quotas.pricing.prices import ModelPrice
from proxy.features.quotas.reservations import QuotaCounter, Reservation
from proxy.features.quotas.rules import Quota, Who
from proxy.routing import prompt, rules, token_estimates
from proxy.stages import observing

ASSUMED_OUTPUT = 1024
"""Tokens that a limit on tokens holds for a call that states no maximum."""
TOKENS_PER_FILE = 2000
MOST_TOKENS_PER_IMAGE = 50_000
"""Providers scale an image down. The dearest count is gpt-4o-mini's, of 48,169."""
TOKENS_FOR_TOOLS = 1024
"""A provider explains tools to its model in words of its own, and bills them."""
_SEARCHED_FOR_FILES_FROM = 4096
_COUNTED_BY_THE_BYTE = 512
"""An estimate is least reliable for a short text, and its bound is too small to matter."""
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


def tariff_of(call: Call, choice: Choice, now: float) -> ModelPrice | None:
    return call.runtime.prices.tariff(choice.name, choice.upstream.name, choice.id, now)


async def is_cheaper(call: Call, one: Choice, other: Choice) -> bool:
    await call.runtime.prices.load()
    own, others = (tariff_of(call, each, call.runtime.meter.now()) for each in (one, other))
    return own is not None and others is not None and own.most(*_TYPICAL) < others.most(*_TYPICAL)


def measure(model: ModelExchange) -> None:
    """Notes the size of the request, and how much it lets the chosen model write."""
    size, files = len(model.source), []
    if size >= _SEARCHED_FOR_FILES_FROM:
        files = prompt.files_in(model.body)
    model.text_bytes, model.file_tokens = max(0, size - sum(files)), len(files) * TOKENS_PER_FILE
    if model.format.purpose == "generate":
        output = model.format.output(model.body)
        most = rules.lowest(output.max_tokens, model.choice.cap) or 0
        model.most_output, model.answers = most * output.answers, output.answers


def likely_input(model: ModelExchange) -> int:
    return prompt.tokens_in(model.text_bytes) + model.file_tokens


def output_bound(call: Call, model: ModelExchange) -> int:
    """Returns the most that the chosen model can write for this call, whatever the request says."""
    if model.format.purpose != "generate":
        return 0
    if not model.most_output and model.translator and model.choice.format.name == "anthropic.messages":
        return DEFAULT_MAX_TOKENS
    return call.runtime.prices.output_bound(*model.choice.key) * model.answers


def most_input(call: Call, model: ModelExchange) -> int:
    """Returns a token for each byte of text. What is neither text nor an image may fill the context."""
    of_text = model.text_bytes + (TOKENS_FOR_TOOLS if model.offers else 0)
    images, other_files = token_estimates.count_files(model.body)
    is_unbounded = other_files or model.request.is_bound or (model.offers and model.hosted_tools)
    if not (images or is_unbounded):
        return of_text
    context = max(of_text, call.runtime.prices.input_bound(*model.choice.key))
    return context if is_unbounded else min(context, of_text + images * MOST_TOKENS_PER_IMAGE)


def claim_of(call: Call, model: ModelExchange, quota: Quota, gates: tuple[QuotaCounter, ...]) -> Reservation:
    """Returns a claim that holds the most that the call can cost, and needs as much until `need_least`."""
    tokens_in, stated, cost, margin = likely_input(model), model.most_output, 0, 0
    assumed = stated or ASSUMED_OUTPUT * model.answers
    if quota.wallet.budgets and model.tariff is None:
        if not call.is_observed:
            raise _unpriced(model.choice)
        observing.note_refusal(call, "refuse", None, _unpriced(model.choice))
    elif quota.wallet.budgets and (tariff := model.tariff):
        for_1h = tariff.is_dearer_for_1h and b'"1h"' in model.source
        cost = tariff.most(
            most_input(call, model), stated or output_bound(call, model), may_cache_for_1h=for_1h
        )
        likely_cost = tariff.plain(max(tokens_in, _least_by_the_byte(model)), stated)
        margin = cost - likely_cost if 4 * cost > 5 * likely_cost else 0
    needs, holds = (1, 1, 1, tokens_in + stated, cost), (1, 1, 1, tokens_in + assumed, cost)
    return Reservation(gates + quota.spending, needs, holds, margin=margin)


def need_least(model: ModelExchange, claim: Reservation) -> None:
    """Lowers what a budget must have free to what the prompt and the stated output will surely cost.

    The claim holds its whole bound all the same, so only one call at a time may exceed the budget.
    """
    if model.least_input is None:
        of_text = max(_least_by_the_byte(model), token_estimates.fewest_tokens(model.body))
        model.least_input = of_text + model.file_tokens
    if model.tariff:
        claim.needs = (*claim.needs[:-1], model.tariff.plain(model.least_input, model.most_output))


def _least_by_the_byte(model: ModelExchange) -> int:
    """Returns the tokens that a prompt counts at least, so that short prompts never exceed a budget."""
    return min(model.text_bytes, _COUNTED_BY_THE_BYTE)


def _unpriced(choice: Choice) -> ProxyError:
    message = (
        f"A budget applies to this call, and the model {json_text.quote(choice.name)} has no known price. "
        "An operator can give it a `price` under `models`."
    )
    return ProxyError.denied("limit", "MODEL_UNPRICED", message)
