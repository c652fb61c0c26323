"""What an attempt is charged when the provider may bill it and its own count never came."""

import time

from adapters.formats.contract import Usage
from proxy.call import Call, ModelExchange
from proxy.routing import prompt
from proxy.stages import spending

UNSEEN_OUTPUT = 4096
"""Tokens that a model is taken to have written, at least, when nothing shows how much it wrote."""
TOKENS_PER_SECOND = 200
"""Few models write faster."""
_USUAL_SILENCE = 2.0
"""A model that takes longer for its first word is taken to have reasoned meanwhile."""
_GATEWAY_TIMEOUTS = (504, 524)
"""The model behind the gateway may have gone on."""


def estimated_usage(call: Call, model: ModelExchange) -> Usage | None:
    """Returns None for an attempt that was never sent, or that the provider rejected."""
    status = call.exchange.status if call.exchange else None
    if status is None or (status >= 300 and status not in _GATEWAY_TIMEOUTS):
        return None
    if model.has_reported_error and not (model.usage or model.output_bytes):
        return None
    usage = model.usage or Usage(_input(model), 0, estimated=True)
    if model.format.purpose == "generate":
        seen = max(usage.output, prompt.tokens_in(model.output_bytes))
        usage.output = min(
            _output(call, model, seen), model.most_output or spending.output_bound(call, model)
        )
    return usage


def usage_if_lost(call: Call, model: ModelExchange) -> Usage:
    """Returns what an attempt is charged if the sidecar dies before it ends."""
    output = min(model.most_output or UNSEEN_OUTPUT * model.answers, spending.output_bound(call, model))
    return Usage(spending.likely_input(model), output, estimated=True)


def goes_on_unwatched(model: ModelExchange) -> bool:
    return model.format.name == "openai.responses" and bool(model.body.get("background"))


def _input(model: ModelExchange) -> int:
    if model.format.has_token_ids(model.body):
        return spending.likely_input(model)
    return prompt.tokens_in(prompt.text_size(model.body)) + model.file_tokens


def _output(call: Call, model: ModelExchange, seen: int) -> int:
    now, stream = time.monotonic(), model.stream
    unseen = max(seen, max(UNSEEN_OUTPUT, round((now - call.sent_at) * TOKENS_PER_SECOND)) * model.answers)
    whole_answer = model.most_output or unseen
    if model.has_reported_error:
        return seen
    if goes_on_unwatched(model):  # Nothing else keeps it within a budget. A fetch gives back the rest.
        is_budgeted = call.quota is not None and bool(call.quota.wallet.budgets)
        return model.most_output or (spending.output_bound(call, model) if is_budgeted else unseen)
    if model.tariff and stream and stream.is_cut:  # The model may have reasoned, or written on.
        return unseen
    if call.outcome == "ok" or model.is_answer_whole:  # This server reports no usage.
        return seen
    if not model.request.stream:  # A provider need not notice that the connection is gone.
        assert call.exchange is not None
        has_hung_up = not call.exchange.status and call.outcome != "abandoned" and not model.has_timed_out
        return seen or (unseen if has_hung_up else whole_answer)
    if not model.output_bytes or (stream and (stream.is_finished or (model.tariff and stream.is_silent))):
        return unseen  # It may have reasoned.
    silence = (model.first_token_at or now) - call.sent_at
    return seen + round(max(0.0, silence - _USUAL_SILENCE) * TOKENS_PER_SECOND)
